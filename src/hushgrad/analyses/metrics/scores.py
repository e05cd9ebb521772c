"""A model's scores as plain data, and their names in words."""

from typing import TypeAlias

from msgspec import Struct

# By name. None where the rows cannot give one.
Scores: TypeAlias = dict[str, float | None]

SCORE_NAMES = {"auc": "AUC", "accuracy": "Accuracy", "r2": "R\u00b2", "concordance": "Concordance"}
_MEANINGS = {
    "auc": "the chance that the model ranks someone in a class above someone outside it; 0.5 is guessing",
    "accuracy": "the share of test rows whose likeliest class is the right one",
    "r2": "the share of the label's variance that the model explains; 0 is always saying the mean",
    "concordance": "the chance that, of two people, the one with the earlier event has the higher risk; "
    "0.5 is guessing",
}


class Estimate(Struct, frozen=True):
    """A figure with its 95% interval, which covers both the choice of test people and any noise."""

    value: float
    low: float
    high: float

    def shown(self, form: str) -> str:
        return f"{self.value:{form}} ({self.low:{form}} to {self.high:{form}})"


class Bin(Struct, frozen=True):
    """The test people with about the same prediction, and what was observed of them."""

    predicted: float
    observed: Estimate
    people: float


class Threshold(Struct, frozen=True):
    """What happens if everyone from this predicted probability up is called the second class."""

    probability: float
    sensitivity: Estimate
    specificity: Estimate


class Metrics(Struct, frozen=True, kw_only=True):
    """The final model on the test people, worked out from sums alone.

    Attributes:
        scores: By name. One that the noise hides is left out.
        people: How many test people there are. None where clients report only shares.
        noisy: Whether the sums carried noise.
        calibration: Of the second of two classes, the number, or the event by the last interval's end.
        thresholds: For two classes.
    """

    scores: dict[str, Estimate]
    people: float | None
    noisy: bool
    calibration: tuple[Bin, ...] = ()
    thresholds: tuple[Threshold, ...] = ()


def score_form(name: str) -> str:
    return ".1%" if name == "accuracy" else ".3f"


def shown_score(scores: Scores, name: str) -> str:
    return "-" if (value := scores.get(name)) is None else format(value, score_form(name))


def meanings(names: tuple[str, ...]) -> str:
    return " ".join(f"{SCORE_NAMES[name]} is {_MEANINGS[name]}." for name in names)
