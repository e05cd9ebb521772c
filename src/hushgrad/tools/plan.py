"""What each method would cost, and how noisy it would be, before any training."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from hushgrad.base.checks import number_in
from hushgrad.codecs.base import Codec, MessageCodec, PrivateCodec
from hushgrad.codecs.registry import METHODS
from hushgrad.codecs.secure.allocation import LEAST_PAYLOAD
from hushgrad.codecs.secure.base import GroupCodec, GroupFrame
from hushgrad.codecs.secure.dp import SecureDP
from hushgrad.codecs.secure.secure import Secure
from hushgrad.model.weights.layout import MAX_SENT_VALUES, Entry, Layout
from hushgrad.privacy.composition import total_epsilon
from hushgrad.protocol.formats.round_format import SEED_BYTES
from hushgrad.protocol.round import CHECK_LANE, Round
from hushgrad.tools.schedule import (
    CROWD,
    MAX_TOTAL_EPSILON,
    ROUNDS,
    Overheads,
    Schedule,
    ScheduleSettings,
    schedule_for,
)
from hushgrad.transport.envelope import MAX_OVERHEAD, OVERHEAD
from hushgrad.transport.payload import LENGTH_BYTES

# Noise against signal over a whole run. Up to the first, a model learns nearly as well as without noise.
WORKABLE, SWAMPED = 0.3, 1.0
# Enough Gaussian values to measure a compressor's loss to two digits.
_SAMPLE_VALUES = 1 << 16
# A remedy is worth naming if it leaves less than this share of the noise.
_WORTHWHILE = 0.9
# A round's budget is cut into so many, so that the run's is a whole number of them.
_UNITS = 1000


@dataclass(frozen=True, kw_only=True)
class Sums:
    """The secure sums of a model that is not trained by gradient descent.

    Attributes:
        exact: The values in each round without an epsilon, at most.
        noisy: The like under one.
        gradients: How many of the latter rounds send a gradient.
        share: Their share of the budget.
    """

    exact: Sequence[int]
    noisy: Sequence[int]
    gradients: int
    share: float


@dataclass(frozen=True)
class Run:
    """A training run to forecast. `people` is how many all the clients hold together, if that is known.

    A model of a `table` spends some of its budget on the columns' statistics and on calibration.
    """

    layout: Layout
    clients: int
    settings: ScheduleSettings
    people: int | None = None
    table: bool = False
    sums: Sums | None = None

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
    delta: float | None = None


def flat_layout(size: int) -> Layout:
    number_in("`size`", size, 1, MAX_SENT_VALUES)
    return Layout("array", (Entry("values", (size,), "float32"),))


def forecast(run: Run, method: str) -> Forecast:
    if METHODS[method].grouped:
        return _sums_forecast(run, method, run.sums) if run.sums else _group_forecast(run, method)
    schedule = run.schedule(method)
    codec = run.settings.codec(method, run.layout.size, schedule)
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
        delta=run.settings.delta,
        epsilon=min(
            total_epsilon(schedule.epsilon, schedule.rounds_per_client, run.settings.delta), schedule.budget
        ),
    )


def _group_forecast(run: Run, method: str) -> Forecast:
    row = Forecast(method, run.settings.rounds or ROUNDS, run.clients)
    try:
        schedule = run.schedule(method)
        codec = run.settings.codec(method, run.layout.size, schedule)
        if run.table and isinstance(codec, SecureDP):
            codec = replace(codec, rounds=schedule.rounds + sum(Overheads.beside(schedule.rounds)))
        first, later = _group_payloads(codec, run)
    except ValueError as refusal:
        return replace(row, refusal=str(refusal))
    upload = run.clients * (first + (schedule.rounds - 1) * later)
    row = replace(row, message_bytes=later if schedule.rounds > 1 else first, upload_bytes=upload)
    return _with_shared_noise(row, codec, run, schedule.rounds)


def _sums_forecast(run: Run, method: str, sums: Sums) -> Forecast:
    private = METHODS[method].private
    sizes = sums.noisy if private else sums.exact
    row, bytes_of = Forecast(method, len(sizes), run.clients), {}
    try:
        codec = run.settings.codec(method, 1, run.schedule(method))
        if isinstance(codec, SecureDP):
            codec = replace(codec, rounds=round(_UNITS * sums.gradients / sums.share), spend=_UNITS)
        for size in set(sizes):
            layout = Layout("array", (Entry("sums", (size,), "float64", "coded" if private else "exact"),))
            bytes_of[size] = max(_group_payloads(codec, replace(run, layout=layout)))
    except ValueError as refusal:
        return replace(row, refusal=str(refusal))
    upload = run.clients * sum(map(bytes_of.__getitem__, sizes))
    row = replace(row, message_bytes=max(bytes_of.values()), upload_bytes=upload)
    return _with_shared_noise(row, codec, run, sums.gradients)


def _with_shared_noise(row: Forecast, codec: Codec, run: Run, gradients: int) -> Forecast:
    """`codec` is that of one of the rounds that send `gradients`."""
    if not isinstance(codec, SecureDP):
        return row
    row = replace(row, epsilon=codec.epsilon, delta=codec.delta)
    if run.people is None:
        return row
    noise = codec.noise_deviation(run.clients) * math.sqrt(run.layout.size) / run.people
    return replace(row, noise_per_round=noise, noise_per_run=noise / math.sqrt(gradients))


def _group_payloads(codec: Codec, run: Run) -> tuple[int, int]:
    """The most bytes of a first round's message, whose words are wide, and of a later one's."""
    assert isinstance(codec, GroupCodec)
    frame = GroupFrame(run.layout, bytes(SEED_BYTES), b"", run.clients, run.clients)
    first = later = sum(lane.nbytes for lane in codec.scheme(frame).lanes)
    if isinstance(codec, Secure):
        later = min(first, max(int(codec.bits * run.layout.size / 8), LEAST_PAYLOAD))
    around = MAX_OVERHEAD + LENGTH_BYTES + CHECK_LANE.nbytes
    return around + first, around + later


def swamping(run: Run, method: str) -> str | None:
    """A warning, if the method's noise will leave the model little to learn."""
    noise = forecast(run, method).noise_per_run
    # People's gradients agree far less than clients' whole updates do, so the same ratio is worse for them.
    if noise is None or noise < (WORKABLE if METHODS[method].grouped else SWAMPED):
        return None
    remedy = "more people" if METHODS[method].grouped else "more clients or `method=secure`"
    return f"{_verdict(noise, method)} It takes a smaller model, a larger `epsilon`, or {remedy}."


def advice(run: Run) -> list[str]:
    """Plain sentences on which method fits this run, on whether it can work, and on what would help."""
    return [*_which_fits(run), *_local_advice(run)]


def _which_fits(run: Run) -> list[str]:
    shared = forecast(run, "secure-dp")
    if run.clients >= CROWD:
        return ["With this many clients, `method=private` fits: each adds its own noise."]
    if shared.refusal:
        return []
    fits = (
        f"For {run.clients:,} sites, `method=secure` with `epsilon` fits: it protects each person, and "
        "the sites share the noise. Local privacy hides a client's whole data set, which takes thousands of "
        "clients."
    )
    if shared.noise_per_run is None or run.people is None:
        return [f"{fits} Give `people` to see its noise."]
    sentences = [fits, _verdict(shared.noise_per_run, "secure-dp")]
    if shared.noise_per_run > WORKABLE:
        sentences.append(
            f"More people would help: about {rough(run.people * shared.noise_per_run / WORKABLE)}."
        )
    return sentences


def _local_advice(run: Run) -> list[str]:
    private = forecast(run, "private")
    if private.noise_per_run is None:
        return [f"The private methods cannot take this model: {private.refusal}."]
    remedies = _remedies(run, private.noise_per_run) if private.noise_per_run > WORKABLE else []
    return [_verdict(private.noise_per_run), *remedies]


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


def _verdict(noise: float, method: str = "private") -> str:
    finding = (
        f"over the whole run the noise of {method.removesuffix('-dp')} is {rough(noise)} times the signal"
    )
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
