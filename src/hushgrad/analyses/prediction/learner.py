"""The seam between a prediction and the ways to fit its model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from hushgrad.analyses.analysis import Context, Step
from hushgrad.analyses.metrics.from_sums import Predict
from hushgrad.analyses.prediction.predictor import Model
from hushgrad.analyses.prediction.settings import PredictionFindings, PredictionSettings, TrainOptions
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.analyses.sections import Block

Steps = list[Step[PredictionFindings]]
training_step: Callable[..., Step[PredictionFindings]] = partial(Step, people="training")


@dataclass
class Learner(ABC):
    """The steps between the columns' statistics and the scoring. They leave the model in `weights`.

    Attributes:
        task: It has not yet been fitted to the statistics.
        model: Gives the model that any findings imply.
        rounds: The most that may train it.
        spend: Gives the whole analysis's budget, once all steps are known.
    """

    usual_rounds: ClassVar[int]

    settings: PredictionSettings
    context: Context
    options: TrainOptions
    task: Task
    model: Callable[[PredictionFindings], Model]
    rounds: int
    spend: Callable[[], int]

    @classmethod
    @abstractmethod
    def statistics_spend(cls, rounds: int, context: Context) -> int:
        """What the columns' statistics get, in the units of its own steps' `spend`."""

    @classmethod
    def useful_rounds(cls, allowed: int, context: Context) -> int:
        """How many of the `allowed` rounds it may use."""
        return allowed

    @abstractmethod
    def steps(self) -> Steps:
        """The rounds, and then any corrections. All sum over the training people."""

    @abstractmethod
    def methods(self, findings: PredictionFindings) -> str:
        """The report's sentences on how the model was fitted, and on what was done to its columns."""

    def rounds_played(self, findings: PredictionFindings) -> int:
        """A learner that can stop early counts the rounds that it has needed so far."""
        return self.rounds

    def forecast(self, people: int, deviation: Callable[[Step[PredictionFindings]], float]) -> Sequence[str]:
        """As `Analysis.forecast`."""
        return ()

    def drivers(self, findings: PredictionFindings) -> Sequence[Block]:
        """The report's part on what drives the predictions."""
        return ()

    def predict(self, findings: PredictionFindings) -> Predict:
        model = self.model(findings)
        return partial(model.predicted, model.architecture.checked(findings.weights))
