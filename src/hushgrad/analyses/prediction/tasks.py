"""The three tasks: classes, a number, and a time to an event. Each has its loss, scores and predictions."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from scipy.special import expit, logit, softmax
from torch import Tensor
from torch.nn import functional

from hushgrad.analyses.metrics import exact as scores
from hushgrad.analyses.metrics.results import Scores
from hushgrad.analyses.prediction.targets import NumberTarget, TimeTarget
from hushgrad.base.buffers import F64, Array
from hushgrad.data.preprocess.preprocessor import Recipe


class Objective(ABC):
    """A row's error is the norm of its loss's gradient by the model's outputs.

    Attributes:
        usual_error: What most rows' errors stay under, once the model is trained.
        largest_error: What hardly any row's error passes.
        curvature: About the most that an error grows as the outputs move by 1.
    """

    usual_error: ClassVar[float] = math.sqrt(0.5)
    largest_error: ClassVar[float] = math.sqrt(2)
    curvature: ClassVar[float] = 0.5

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The sum over rows."""

    @abstractmethod
    def scores(self, outputs: F64, labels: Array) -> Scores: ...

    @abstractmethod
    def predictions(self, outputs: F64) -> dict[str, Array]:
        """The columns that `predict` writes."""

    def start(self) -> F64 | None:
        """The outputs of a model that knows only how common each label is, if the recipe says."""
        return None

    def person_loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The mean over one person's rows."""
        return self.loss(outputs, labels) / len(labels)


@dataclass(frozen=True)
class Classes(Objective):
    names: tuple[str, ...]
    shares: tuple[float, ...]

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, labels, reduction="sum")

    def scores(self, outputs: F64, labels: Array) -> Scores:
        logs = torch.from_numpy(outputs).log_softmax(1).numpy()
        return {"accuracy": scores.accuracy(logs, labels), "auc": scores.auc(logs, labels)}

    def predictions(self, outputs: F64) -> dict[str, Array]:
        chances = softmax(outputs, axis=1).astype(np.float32)
        columns = {f"probability_{name}": each for name, each in zip(self.names, chances.T, strict=True)}
        return {"prediction": np.array(self.names, object)[chances.argmax(axis=1)], **columns}

    def start(self) -> F64 | None:
        return np.log(self.shares) - np.log(self.shares).mean() if self.shares else None


@dataclass(frozen=True)
class Number(Objective):
    """The labels are standardised."""

    target: NumberTarget
    usual_error = 1.0
    largest_error = 3.0
    curvature = 1.0

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs[:, 0] - labels).square().sum() / 2

    def scores(self, outputs: F64, labels: Array) -> Scores:
        return {"r2": scores.r2(outputs[:, 0], labels)}

    def predictions(self, outputs: F64) -> dict[str, Array]:
        return {"prediction": self.target.decode(outputs[:, 0].astype(np.float32))}


@dataclass(frozen=True)
class Time(Objective):
    """An output is the log odds of the event in one interval, for someone who has survived those before."""

    target: TimeTarget
    event_share: float | None
    usual_error = 1.0

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        intervals, survived, event = torch.arange(outputs.shape[1]), labels[:, :1], labels[:, 1:]
        at_risk, ended = intervals < survived + event, (intervals == survived) * event
        return (at_risk * functional.softplus(outputs) - ended * outputs).sum()

    def scores(self, outputs: F64, labels: Array) -> Scores:
        """`labels` holds a time, in any unit that keeps their order, and whether it ended in the event."""
        return {"concordance": scores.concordance(risks(outputs)[:, -1], labels[:, 0], labels[:, 1] == 1)}

    def predictions(self, outputs: F64) -> dict[str, Array]:
        by_end = zip(self.target.ends, risks(outputs).astype(np.float32).T, strict=True)
        return {f"risk_by_{end:.6g}": column for end, column in by_end}

    def start(self) -> F64 | None:
        if self.event_share is None:
            return None
        # The average person is followed for about half of the intervals.
        count = len(self.target.ends)
        return np.full(count, logit(self.event_share / (count / 2)))


def risks(outputs: F64) -> F64:
    """The probability of the event by the end of each interval."""
    survival: F64 = np.cumprod(expit(-outputs), axis=1)
    return 1 - survival


def objective_of(recipe: Recipe) -> Objective:
    if recipe.time:
        return Time(recipe.time, recipe.class_shares[1] if recipe.class_shares else None)
    return Number(recipe.number) if recipe.number else Classes(recipe.classes, recipe.class_shares)
