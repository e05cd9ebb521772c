"""One method's codecs and step sizes, chosen before training from the settings and the shapes."""

import math
from dataclasses import dataclass

from hushgrad.codecs.base import Codec, PrivateCodec
from hushgrad.codecs.local.private import Private
from hushgrad.codecs.local.sqsgd import SqSGD
from hushgrad.codecs.registry import codec_named
from hushgrad.protocol.round import Round
from hushgrad.training.schedule import Schedule, plan_schedule
from hushgrad.training.task import Task

MAX_RESIDUAL_BYTES = 8 << 30
BITS, LEAST_PAYLOAD_BITS = 0.25, 1024
# How far the noise of a whole run, taken at the first round's step, may move one unit's output.
TOLERATED_NOISE = 2.0


@dataclass(frozen=True, kw_only=True)
class Plan:
    """With a `server_step`, clients send directions of norm at most 1; without, their change in weights."""

    method: str
    codec: Codec
    download_codec: Codec
    schedule: Schedule
    local_steps: int
    batch_size: int
    local_rate: float
    server_step: float | None

    @property
    def private(self) -> bool:
        return isinstance(self.codec, PrivateCodec)

    def rates(self, round_index: int) -> tuple[float, float]:
        """The clients' rate and the server's. Whichever sets the length of the step falls to zero."""
        remaining = 1 - round_index / self.schedule.rounds
        if self.server_step is None:
            return self.local_rate * remaining, 1.0
        return self.local_rate, self.server_step * remaining


def plan_method(method: str, task: Task) -> Plan:
    """Refuses what the method cannot serve, so that no run stops halfway."""
    settings, size = task.settings, task.layout.size
    schedule = plan_schedule(method, settings, len(task.clients), size)
    bits = min(max(BITS, LEAST_PAYLOAD_BITS / size), 8) if settings.bits is None else settings.bits
    private = schedule.epsilon is not None
    if private:
        codec = codec_named(method, epsilon=schedule.epsilon, clip=1.0)
    else:
        codec = codec_named(method, **({"bits": bits} if method == "multilevel" else {}))
    Round.open(codec, task.layout)
    _check_residuals(codec, schedule, size)
    directions = private or settings.per_row
    return Plan(
        method=method,
        codec=codec,
        download_codec=_download_codec(codec, bits) if settings.compress_download else codec_named("plain"),
        schedule=schedule,
        local_steps=settings.local_steps or _local_steps(task, schedule),
        batch_size=32 if private else 64,
        local_rate=0.1 if directions else 0.3 * settings.step_scale,
        server_step=settings.step_scale * _server_step(codec, schedule, task) if directions else None,
    )


def _download_codec(codec: Codec, bits: float) -> Codec:
    # The model is public, so it needs no noise.
    return codec_named("multilevel", bits=bits) if isinstance(codec, PrivateCodec) else codec


def _local_steps(task: Task, schedule: Schedule) -> int:
    if schedule.epsilon is not None:
        # Only a direction is sent. The fewer the rounds, the more work each one deserves.
        return min(max(600 // schedule.rounds, 1), 50)
    return min(max(len(task.data.train) // (64 * schedule.clients), 5), 20)


def _server_step(codec: Codec, schedule: Schedule, task: Task) -> float:
    """The longest step that the noise allows, for directions of norm 1."""
    variance = _report_variance(codec, task.layout.size) / len(schedule.cohort(0))
    drift = math.sqrt(variance * schedule.rounds)
    # Single rows' directions mostly cancel out, so their mean can take a longer step than that of sites.
    longest = 100.0 if task.settings.per_row else 12.0
    return (min(TOLERATED_NOISE / drift, longest) if drift else longest) / task.input_norm


def _report_variance(codec: Codec, size: int) -> float:
    """What one report's noise adds to each value of the sum."""
    if isinstance(codec, SqSGD):
        # Its stated error scales the sampled values up to stand for all. The receiver does not.
        return codec.expected_error(size) * codec.space(size).size / size**2
    return codec.expected_error(size) / size if isinstance(codec, Private) else 0.0


def _check_residuals(codec: Codec, schedule: Schedule, size: int) -> None:
    returning_cohorts = min(schedule.cohorts, max(schedule.rounds - schedule.cohorts, 0))
    needed = 4 * size * returning_cohorts * len(schedule.cohort(0))
    if codec.residual_kind is not None and needed > MAX_RESIDUAL_BYTES:
        raise ValueError(
            f"under {codec.name} the clients' residuals would take {needed / 2**30:.0f} GiB, past the "
            f"limit of {MAX_RESIDUAL_BYTES >> 30} GiB; use fewer clients or a smaller model"
        )
