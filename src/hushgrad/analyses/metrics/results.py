"""What a finished run has to show, as plain data."""

from typing import Any, TypeAlias

from msgspec import Struct

# By name: "accuracy" and "auc", or "r2", or "concordance". None where the rows cannot give one.
Scores: TypeAlias = dict[str, float | None]


class Estimate(Struct, frozen=True):
    """A figure with its 95% interval, which covers both the choice of test people and any noise."""

    value: float
    low: float
    high: float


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


class Scorecard(Struct, frozen=True, kw_only=True):
    """The final model on the test people, worked out from sums alone.

    Attributes:
        scores: "accuracy" and "auc", or "r2", or "concordance". One that the noise hides is left out.
        people: How many test people there are. None where clients report only shares.
        noisy: Whether the sums carried noise.
        calibration: The second of two classes, the number, or the event by the last interval's end.
        thresholds: For two classes.
    """

    scores: dict[str, Estimate]
    people: float | None
    noisy: bool
    calibration: tuple[Bin, ...] = ()
    thresholds: tuple[Threshold, ...] = ()


class Point(Struct, frozen=True, kw_only=True):
    """Totals after a round. Only a simulation without privacy has `scores` on the way."""

    round: int
    upload_bytes: int
    download_bytes: int
    epsilon: float | None = None
    scores: Scores = {}


class Comparison(Struct, frozen=True, kw_only=True):
    """Three models on one site's own test rows. These figures are exact, so no epsilon covers them."""

    name: str
    train_rows: int
    test_rows: int
    own: Scores
    joint: Scores
    tuned: Scores


class Result(Struct, frozen=True, kw_only=True):
    """One method's run. Under privacy, all of it may be published.

    Attributes:
        method: As the user names it: "secure" has an epsilon or not.
        codec: The settings of the training rounds' codec.
        values: How many of the model's values are sent.
        updates: How many messages were sent, not counting those that scored the model.
        epsilon: Each person's total under "secure"; else the largest of any client. None without privacy.
        digest: Of the agreement.
        sites: Each site's comparison, in a simulation without privacy.
        pooled: The scores of the same model trained on all rows in one place, likewise.
    """

    method: str
    model: str
    codec: dict[str, Any]
    values: int
    clients: int
    rounds: int
    updates: int
    upload_bytes: int
    download_bytes: int
    float32_bytes: int
    epsilon: float | None
    delta: float | None
    simulated: bool
    digest: str
    scorecard: Scorecard | None = None
    history: tuple[Point, ...] = ()
    sites: tuple[Comparison, ...] = ()
    pooled: Scores | None = None
