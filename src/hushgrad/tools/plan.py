"""What each method would cost, and how noisy it would be, before any training."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hushgrad.base.checks import number_in
from hushgrad.codecs.base import MAX_EPSILON, MIN_EPSILON, Codec
from hushgrad.codecs.local.private import Private
from hushgrad.codecs.local.sqsgd import SqSGD
from hushgrad.codecs.registry import METHODS, codec_named
from hushgrad.model.layout import MAX_SENT_VALUES, Entry, Layout
from hushgrad.privacy.composition import epsilon_per_report, total_epsilon
from hushgrad.protocol.round import Round
from hushgrad.protocol.sender import MAX_BUDGET
from hushgrad.transport.envelope import OVERHEAD

MAX_CLIENTS, MAX_ROUNDS = 10**12, 10**6
# Noise against signal over a whole run. Up to the first, a model learns nearly as well as without noise.
WORKABLE, SWAMPED = 0.3, 1.0
FEW_CLIENTS = 100
_SAMPLE_VALUES = 1 << 16


@dataclass(frozen=True)
class Run:
    """A training run in which `cohort` of the clients take turns to answer each round.

    `epsilon` is each client's budget for the whole run.
    """

    layout: Layout
    clients: int
    rounds: int
    cohort: int
    epsilon: float
    delta: float = 0.0
    bits: float = 1.0

    def __post_init__(self) -> None:
        number_in("clients", self.clients, 1, MAX_CLIENTS)
        number_in("rounds", self.rounds, 1, MAX_ROUNDS)
        number_in("cohort", self.cohort, 1, self.clients)
        number_in("epsilon", self.epsilon, MIN_EPSILON, MAX_BUDGET)
        number_in("delta", self.delta, 0, 0.5)
        if self.report_epsilon < MIN_EPSILON:
            raise ValueError(
                f"epsilon {self.epsilon:g} leaves each of {self.reports_per_client:,} reports less than "
                f"the least that one can spend, {MIN_EPSILON:g}"
            )

    @property
    def reports(self) -> int:
        return self.rounds * self.cohort

    @property
    def reports_per_client(self) -> int:
        return -(-self.reports // self.clients)

    @cached_property
    def report_epsilon(self) -> float:
        return min(epsilon_per_report(self.epsilon, self.reports_per_client, self.delta), MAX_EPSILON)

    def codec(self, method: str) -> Codec:
        if method in ("sqsgd", "private"):
            return codec_named(method, epsilon=self.report_epsilon, clip=1.0)
        return codec_named(method, bits=self.bits) if method == "multilevel" else codec_named(method)


@dataclass(frozen=True)
class Forecast:
    """One method's figures. Noise is the root of the squared error, over the norm of the signal."""

    method: str
    message_bytes: int | None = None
    upload_bytes: int | None = None
    noise_per_round: float | None = None
    noise_per_run: float | None = None
    epsilon_per_report: float | None = None
    epsilon: float | None = None
    refusal: str | None = None


def flat_layout(size: int) -> Layout:
    number_in("size", size, 1, MAX_SENT_VALUES)
    return Layout("array", (Entry("values", (size,), "float32"),))


def forecasts(run: Run) -> list[Forecast]:
    return [forecast(run, method) for method in METHODS]


def forecast(run: Run, method: str) -> Forecast:
    codec = run.codec(method)
    try:
        message_bytes = Round.open(codec, like=run.layout).max_payload + OVERHEAD
    except ValueError as refusal:
        return Forecast(method, refusal=str(refusal))
    costs = Forecast(method, message_bytes, message_bytes * run.reports)
    if not isinstance(codec, Private | SqSGD):
        return replace(costs, noise_per_round=_compression_noise(codec))
    error = codec.expected_error(run.layout.size)
    return replace(
        costs,
        noise_per_round=math.sqrt(error / run.cohort),
        noise_per_run=math.sqrt(error / run.reports),
        epsilon_per_report=codec.epsilon,
        epsilon=min(total_epsilon(codec.epsilon, run.reports_per_client, run.delta), run.epsilon),
    )


def advice(run: Run) -> list[str]:
    """Plain sentences on whether local privacy can work for this run, and on what would help."""
    private = forecast(run, "private")
    if private.noise_per_run is None:
        sentences = [f"The private methods cannot take this model: {private.refusal}."]
    else:
        sentences = [_verdict(private.noise_per_run)]
        if private.noise_per_run > WORKABLE:
            sentences += _remedies(run, private.noise_per_run)
    if run.clients <= FEW_CLIENTS:
        sentences.append(
            "With only a few institutions, record-level privacy is the useful kind: train with Opacus "
            "(DP-SGD) at each one, then compress with Multilevel. Local privacy hides a client's whole data "
            "set, which takes thousands of clients, or an epsilon too large to mean much."
        )
    return sentences


def rough(number: float) -> str:
    """Two significant digits, written out in full."""
    rounded = float(f"{number:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:g}"


def _compression_noise(codec: Codec) -> float:
    """Measured on Gaussian values, since no real update exists yet."""
    sample = np.random.default_rng(0).standard_normal(_SAMPLE_VALUES, np.float32)
    round_ = Round.open(codec, like=sample)
    decoded = codec.decode(codec.encode(sample, round_), round_)
    return float(np.linalg.norm(decoded - sample) / np.linalg.norm(sample))


def _verdict(noise: float) -> str:
    finding = f"over the whole run the noise of private is {rough(noise)} times the signal"
    if noise >= SWAMPED:
        return f"The noise will swamp the signal: {finding}, so expect the model to learn little or nothing."
    if noise > WORKABLE:
        return f"The noise will cost accuracy: {finding}."
    return f"The signal should get through: {finding}."


def _remedies(run: Run, noise: float) -> list[str]:
    """Each change that would, alone, bring the noise down to a workable level or near it."""
    excess = (noise / WORKABLE) ** 2
    remedies = []
    once = replace(run, cohort=max(run.clients // run.rounds, 1))
    if once.cohort < run.cohort and (quieter := _private_noise(once)) < 0.9 * noise:
        remedies.append(
            f"Fewer reports from each client would help: with --cohort {once.cohort} the noise falls to "
            f"{rough(quieter)} times the signal."
        )
    remedies.append(f"More clients would help: about {rough(run.clients * excess)}, with cohorts to match.")
    if (size := run.layout.size / excess) >= 1:
        remedies.append(f"A smaller model would help: train about {rough(size)} values, and freeze the rest.")
    if (epsilon := _workable_epsilon(run)) is not None:
        remedies.append(f"A total epsilon of about {rough(epsilon)} would help, but it protects less.")
    return remedies


def _private_noise(run: Run) -> float:
    return math.sqrt(Private(run.report_epsilon, 1.0).expected_error(run.layout.size) / run.reports)


def _workable_epsilon(run: Run) -> float | None:
    """The least budget that is workable, to within a factor of two."""
    epsilon = run.report_epsilon
    while (epsilon := 2 * epsilon) <= MAX_EPSILON:
        if Private(epsilon, 1.0).expected_error(run.layout.size) <= WORKABLE**2 * run.reports:
            return total_epsilon(epsilon, run.reports_per_client, run.delta)
    return None
