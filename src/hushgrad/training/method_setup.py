"""One method's codecs and step sizes, chosen before training from the settings and the shapes."""

import math
from dataclasses import dataclass

from hushgrad.codecs.base import Codec
from hushgrad.protocol.round import Round
from hushgrad.tools.schedule import Schedule, schedule_for
from hushgrad.training.task import Task

MAX_RESIDUAL_BYTES = 8 << 30
# The rest were found by trial. How far a run's noise, at its first step size, may move a unit's output.
TOLERATED_NOISE = 2.0
_BATCH, _PRIVATE_BATCH = 64, 32
# A client's SGD rate when it sends its change in weights, and when it sends only that change's direction.
_RATE, _DIRECTION_RATE = 0.3, 0.1
# Single rows' directions mostly cancel out, so their mean can take a longer step than that of larger clients.
_LONGEST_STEP, _LONGEST_ROW_STEP = 12.0, 100.0


@dataclass(frozen=True, kw_only=True)
class MethodSetup:
    """With a `server_step`, clients send directions of norm at most 1; without, their change in weights."""

    codec: Codec
    download_codec: Codec
    schedule: Schedule
    local_steps: int
    batch_size: int
    local_rate: float
    server_step: float | None

    def rates(self, round_index: int) -> tuple[float, float]:
        """The clients' rate and the server's. Whichever sets the length of the step falls to zero."""
        remaining = 1 - round_index / self.schedule.rounds
        if self.server_step is None:
            return self.local_rate * remaining, 1.0
        return self.local_rate, self.server_step * remaining


def set_up_method(method: str, task: Task) -> MethodSetup:
    """Refuses what the method cannot serve, so that no run stops halfway."""
    settings, size = task.settings, task.layout.size
    schedule = schedule_for(method, settings, len(task.clients), size)
    codec = settings.codec(method, size, schedule.epsilon)
    Round.open(codec, task.layout)
    _check_residuals(codec, schedule, size)
    # The model is public, so its download needs no noise.
    compressor = "multilevel" if codec.private else method
    directions = codec.private or settings.per_row
    return MethodSetup(
        codec=codec,
        download_codec=settings.codec(compressor if settings.compress_download else "plain", size),
        schedule=schedule,
        local_steps=settings.local_steps or _local_steps(task, schedule),
        batch_size=_PRIVATE_BATCH if codec.private else _BATCH,
        local_rate=_DIRECTION_RATE if directions else _RATE * settings.step_scale,
        server_step=settings.step_scale * _server_step(codec, schedule, task) if directions else None,
    )


def _local_steps(task: Task, schedule: Schedule) -> int:
    if schedule.epsilon is not None:
        # Only a direction is sent. The rounds share 600 steps, and past 50 a direction gains little.
        return min(max(600 // schedule.rounds, 1), 50)
    # One pass over an average client's rows: enough steps to move, too few to drift from the others.
    return min(max(len(task.data.train) // (_BATCH * schedule.clients), 5), 20)


def _server_step(codec: Codec, schedule: Schedule, task: Task) -> float:
    """The longest step that the noise allows, for directions of norm 1."""
    variance = codec.noise_variance(task.layout.size) / len(schedule.cohort(0))
    drift = math.sqrt(variance * schedule.rounds)
    longest = _LONGEST_ROW_STEP if task.settings.per_row else _LONGEST_STEP
    return (min(TOLERATED_NOISE / drift, longest) if drift else longest) / task.input_norm


def _check_residuals(codec: Codec, schedule: Schedule, size: int) -> None:
    returning_cohorts = min(schedule.cohorts, max(schedule.rounds - schedule.cohorts, 0))
    needed = 4 * size * returning_cohorts * len(schedule.cohort(0))
    if codec.residual_kind is not None and needed > MAX_RESIDUAL_BYTES:
        raise ValueError(
            f"under {codec.name} the clients' residuals would take {needed / 2**30:.0f} GiB, past the "
            f"limit of {MAX_RESIDUAL_BYTES >> 30} GiB; use fewer clients or a smaller model"
        )
