"""A model's scores as plain data, and their names in words."""

from collections.abc import Callable, Iterable
from typing import TypeAlias

from msgspec import Struct

from hushgrad.analyses.counting.estimates import Estimate, writer

# By name. None where the rows cannot give one.
Scores: TypeAlias = dict[str, float | None]

# In the order in which they are shown.
_SCORES = {
    "concordance": (
        "Concordance",
        "the chance that, of two people, the one with the earlier event has the higher risk; 0.5 is guessing",
    ),
    "auc": ("AUC", "the chance that the model ranks a case above someone who is not one; 0.5 is guessing"),
    "average_precision": (
        "Average precision",
        "the positive predictive value, averaged over the cases' own thresholds; guessing gives the share of "
        "cases",
    ),
    "r2": (
        "R\u00b2",
        "the share of the label's variance that the model explains; 0 is always saying the mean",
    ),
    "rmse": ("Root mean squared error", "in the label's units"),
    "mae": ("Mean absolute error", ""),
    "prevalence": ("Prevalence", ""),
    "observed_risk": ("Observed risk", "Kaplan and Meier's, or Aalen and Johansen's if events compete"),
    "mean_predicted": ("Mean predicted risk", ""),
    "mean_label": ("Mean label", ""),
    "mean_prediction": ("Mean prediction", ""),
    "brier": ("Brier score", "the mean squared error of the predicted risk"),
    "calibration_slope": ("Calibration slope", "1 at best, and under 1 if the predictions are too extreme"),
    "calibration_intercept": ("Calibration intercept", "0 at best, and above 0 if they are too low"),
    "accuracy": ("Accuracy", "the share whose likeliest class is the right one"),
    "confidence": ("Mean confidence", "the accuracy that the model's probabilities promise"),
}
SCORE_NAMES = {name: title for name, (title, _) in _SCORES.items()}
_SHARES = ("prevalence", "observed_risk", "mean_predicted", "accuracy", "confidence")
_AMOUNTS = ("rmse", "mae", "mean_label", "mean_prediction")


class Bin(Struct, frozen=True):
    """The test people with about the same prediction, and what was observed of them."""

    predicted: float
    observed: Estimate


class Threshold(Struct, frozen=True):
    """What happens if everyone from this predicted probability up is `flagged` as a case."""

    probability: float
    sensitivity: Estimate
    specificity: Estimate
    predictive_value: Estimate = Estimate()
    flagged: Estimate = Estimate()


class Metrics(Struct, frozen=True, kw_only=True):
    """A model on some test people, worked out from sums alone.

    Attributes:
        scores: By name. One that rests on too few people, or that the noise hides, is left out.
        people: How many they are. None where that is withheld, or clients report only shares.
        noisy: Whether the sums carried noise.
        calibration: Of the second of two classes, the likeliest of more, a number, or a horizon's risk.
        thresholds: For two classes, or a horizon.
        subgroups: By names such as `sex=male`.
        classes: Where there are more than two, each against the rest.
        horizons: For a time to an event, the risk by each time.
        followed_until: If a horizon is plainly past follow-up, the last end of an interval that is not.
    """

    scores: dict[str, Estimate]
    people: float | None = None
    noisy: bool
    calibration: tuple[Bin, ...] = ()
    thresholds: tuple[Threshold, ...] = ()
    subgroups: dict[str, "Metrics"] = {}
    classes: dict[str, "Metrics"] = {}
    horizons: dict[float, "Metrics"] = {}
    followed_until: float | None = None

    def __post_init__(self) -> None:
        for name in [name for name, each in self.scores.items() if each.value is None]:
            del self.scores[name]


def percent(share: float) -> str:
    """With two digits of a small share."""
    return f"{share:.2%}" if 0 < share < 0.00995 else f"{share:.1%}"


def score_writer(name: str, estimate: Estimate | None = None) -> Callable[[float], str]:
    """An amount gets as many digits as its `estimate`'s interval bears."""
    if name in _AMOUNTS and estimate and estimate.low is not None and estimate.high is not None:
        return writer(10 * (estimate.high - estimate.low))
    places = 4 if name == "brier" else 2 if name.startswith("calibration") else 3
    return percent if name in _SHARES else lambda value: f"{round(value, places) + 0.0:.{places}f}"


def shown_score(scores: Scores, name: str) -> str:
    return "-" if (value := scores.get(name)) is None else score_writer(name)(value)


def shown_estimate(scores: dict[str, Estimate], name: str) -> str:
    """With its interval."""
    return scores.get(name, Estimate()).with_interval(score_writer(name, scores.get(name)))


def meanings(names: Iterable[str]) -> str:
    return " ".join(f"{title} is {meaning}." for title, meaning in map(_SCORES.__getitem__, names) if meaning)
