"""The steps of a run and each one's codec. Both sides work them out, so neither need trust the other's."""

import math
from typing import Any, Literal, NamedTuple

from hushgrad.codecs.base import MAX_EPSILON, Codec
from hushgrad.codecs.registry import codec_named
from hushgrad.data.contributions import Stage
from hushgrad.data.description import Description
from hushgrad.data.moments import Moments
from hushgrad.data.ranges import Ranges, first_stage
from hushgrad.data.recipe import Recipe
from hushgrad.errors import MessageError
from hushgrad.training.agreement import Agreement, Findings
from hushgrad.training.calibration import Miscalibration
from hushgrad.training.objectives import objective_of
from hushgrad.training.scorecard import tallies_for

Kind = Literal["ranges", "moments", "train", "calibrate", "statistics", "score", "finish"]
Purpose = Literal["training", "test"]

# Under shared noise, what each step spends beside the training's 1. Results are flat around these.
_SPEND: dict[Kind, float] = {"ranges": 0.2, "moments": 0.13, "calibrate": 0.05}
# Under local noise, each step's share of the rounds, and so of the reports.
_SHARE: dict[Kind, float] = {"ranges": 0.06, "moments": 0.14}
# Where people times the run's Gaussian `mu` passes this, there is signal to spare for a wider clip, which
# cuts less off the gradients of a rare class. Found by trial, like the widest factor.
_AMPLE_SIGNAL, _WIDEST_CLIP = 400, 1.7


class Step(NamedTuple):
    """One round. Several may feed one sum, and the last of them `closes` it."""

    kind: Kind
    closes: bool = True

    @property
    def purpose(self) -> Purpose:
        """Whose budget it spends."""
        return "test" if self.kind == "score" else "training"


def surveys(description: Description | None, known: Findings) -> list[Kind]:
    """The sums that are needed to find a recipe."""
    if known.recipe or description is None:
        return []
    return ["ranges", "moments"] if isinstance(first_stage(description), Ranges) else ["moments"]


class Agenda:
    """A step's index is its round's number."""

    def __init__(self, agreement: Agreement) -> None:
        self._agreement = agreement
        before = surveys(agreement.description, agreement.known)
        steps = self._local(before) if agreement.locally_private else self._summed(before)
        after: dict[Kind, bool] = {
            "statistics": agreement.statistics,
            "score": agreement.private or agreement.group is not None,
            "finish": True,
        }
        self.steps = [*steps, *(Step(kind) for kind, needed in after.items() if needed)]
        training = [index for index, step in enumerate(steps) if step.kind == "train"]
        self.training = range(training[0], training[-1] + 1)

    def rounds_done(self, index: int) -> int:
        """How many of the schedule's rounds come before a step."""
        skipped = 0 if self._agreement.locally_private else self.training.start
        return min(max(index - skipped, 0), self._agreement.schedule.rounds)

    def stage(self, kind: Kind, findings: Findings) -> Stage[Any]:
        """What each person adds to the sum of a step that is neither training nor statistics."""
        description = self._agreement.description
        if kind == "calibrate":
            return Miscalibration(recipe_in(findings).outputs)
        if kind == "score" or description is None:
            return tallies_for(recipe_in(findings))
        if kind == "moments" and findings.ranges is not None:
            return Moments(description, findings.ranges)
        return first_stage(description)

    def training_codec(self, findings: Findings, size: int) -> Codec:
        agreement = self._agreement
        if agreement.shares_noise:
            return self._shared("train", self._clip(findings))
        return agreement.settings.codec(agreement.method, size, agreement.schedule)

    def summing_codec(self, kind: Kind, norm: float) -> Codec:
        """For a sum of vectors up to this norm. Without privacy, the round sends them exactly."""
        agreement, schedule = self._agreement, self._agreement.schedule
        if not agreement.private:
            return agreement.settings.codec(agreement.method, 1, schedule)
        if agreement.shares_noise:
            return self._shared(kind, norm)
        epsilon = min(schedule.budget or 0, MAX_EPSILON) if kind == "score" else schedule.epsilon
        return codec_named("private", epsilon=epsilon, clip=norm)

    def _summed(self, before: list[Kind]) -> list[Step]:
        agreement, description = self._agreement, self._agreement.description
        # Clipping cuts most off the gradients of a rare class, so the model would predict too few of it.
        calibrates = agreement.private and description is not None and description.task == "classes"
        training = [Step("train")] * agreement.schedule.rounds
        return [*map(Step, before), *training, *[Step("calibrate")] * calibrates]

    def _local(self, before: list[Kind]) -> list[Step]:
        """Every round is one report from each client of a cohort, so all steps share the schedule."""
        rounds = self._agreement.schedule.rounds
        steps: list[Step] = []
        for kind in before:
            steps += [Step(kind, closes=False)] * (int(_SHARE[kind] * rounds) - 1) + [Step(kind)]
        return [*steps, *[Step("train")] * (rounds - len(steps))]

    def _spend(self, kind: Kind) -> int:
        return math.ceil(_SPEND[kind] * len(self.training)) if kind in _SPEND else 1

    def _shared(self, kind: Kind, clip: float) -> Codec:
        agreement = self._agreement
        terms = {"epsilon": agreement.schedule.budget, "delta": agreement.delta, "clip": clip}
        if kind == "score":
            return codec_named("secure-dp", rounds=1, **terms)
        rounds = len(self.training) + sum(self._spend(s.kind) for s in self.steps if s.kind in _SPEND)
        spending = {"rounds": rounds, "spend": self._spend(kind), "sampling": agreement.sampling}
        return codec_named("secure-dp", **spending, **terms)

    def _clip(self, findings: Findings) -> float:
        """A linear model's gradient is its error times its input, and a column adds about 1 to its square."""
        recipe = recipe_in(findings)
        if self._agreement.sampling < 1:
            # A network's gradients are longer, so all that still have something to say count alike.
            return 1.0
        usual = objective_of(recipe).usual_error * math.sqrt((len(recipe.columns) or recipe.width) + 1)
        multiplier: float = self._shared("train", 1.0).noise_multiplier  # type: ignore[attr-defined]
        signal = (findings.people or 0) * math.sqrt(len(self.training)) / multiplier
        # Rounded, so that every machine gets the same.
        return float(f"{usual * min(math.sqrt(max(signal / _AMPLE_SIGNAL, 1)), _WIDEST_CLIP):.2g}")


def recipe_in(findings: Findings) -> Recipe:
    if findings.recipe is None:
        raise MessageError("the request comes without the recipe that makes features of rows")
    return findings.recipe
