"""What each method would cost, and how noisy it would be, before any training."""

import math
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from hushgrad.base.checks import number_in
from hushgrad.codecs.base import Codec, MessageCodec, PrivateCodec
from hushgrad.model.layout import MAX_SENT_VALUES, Entry, Layout
from hushgrad.privacy.composition import total_epsilon
from hushgrad.protocol.round import Round
from hushgrad.tools.schedule import MAX_TOTAL_EPSILON, Schedule, ScheduleSettings, schedule_for
from hushgrad.transport.envelope import OVERHEAD

# Noise against signal over a whole run. Up to the first, a model learns nearly as well as without noise.
WORKABLE, SWAMPED = 0.3, 1.0
# Up to this many, clients are likely to be institutions that each hold many people's records.
FEW_CLIENTS = 100
# Enough Gaussian values to measure a compressor's loss to two digits.
_SAMPLE_VALUES = 1 << 16
# A remedy is worth naming if it leaves less than this share of the noise.
_WORTHWHILE = 0.9


@dataclass(frozen=True)
class Run:
    """A training run to forecast."""

    layout: Layout
    clients: int
    settings: ScheduleSettings

    def schedule(self, method: str = "private") -> Schedule:
        return schedule_for(method, self.settings, self.clients, self.layout.size)


@dataclass(frozen=True)
class Forecast:
    """One method's figures. Noise is the root of the squared error, over the norm of the signal."""

    method: str
    rounds: int
    cohort: int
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


def forecast(run: Run, method: str) -> Forecast:
    schedule = run.schedule(method)
    codec = run.settings.codec(method, run.layout.size, schedule.epsilon)
    row = Forecast(method, schedule.rounds, len(schedule.cohort(0)))
    try:
        message_bytes = Round.open(codec, like=run.layout).max_payload + OVERHEAD
    except ValueError as refusal:
        return replace(row, refusal=str(refusal))
    row = replace(row, message_bytes=message_bytes, upload_bytes=message_bytes * schedule.updates)
    if schedule.epsilon is None or schedule.budget is None:
        return replace(row, noise_per_round=_compression_noise(codec))
    error = cast(PrivateCodec, codec).expected_error(run.layout.size)
    return replace(
        row,
        noise_per_round=math.sqrt(error / row.cohort),
        noise_per_run=math.sqrt(error / schedule.updates),
        epsilon_per_report=schedule.epsilon,
        epsilon=min(
            total_epsilon(schedule.epsilon, schedule.rounds_per_client, run.settings.delta), schedule.budget
        ),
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
    assert isinstance(codec, MessageCodec)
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
    cohort = max(run.clients // run.schedule().rounds, 1)
    if (quieter := _noise_with(run, replace(run.settings, cohort=cohort))) < _WORTHWHILE * noise:
        remedies.append(
            f"Fewer reports from each client would help: with `cohort={cohort}` the noise falls to "
            f"{rough(quieter)} times the signal."
        )
    remedies.append(f"More clients would help: about {rough(run.clients * excess)}, with cohorts to match.")
    if (size := run.layout.size / excess) >= 1:
        remedies.append(f"A smaller model would help: train about {rough(size)} values, and freeze the rest.")
    if (epsilon := _workable_epsilon(run)) is not None:
        remedies.append(f"A total epsilon of about {rough(epsilon)} would help, but it protects less.")
    return remedies


def _noise_with(run: Run, settings: ScheduleSettings) -> float:
    return forecast(replace(run, settings=settings), "private").noise_per_run or 0.0


def _workable_epsilon(run: Run) -> float | None:
    """The least budget that is workable, to within a factor of two."""
    total = run.schedule().budget or math.inf
    while (total := 2 * total) <= MAX_TOTAL_EPSILON:
        if _noise_with(run, replace(run.settings, epsilon=total)) <= WORKABLE:
            return total
    return None
