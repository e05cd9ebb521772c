"""A regression's settings, and how they turn a site's rows into a model's inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from hushgrad.analyses.analysis import Settings
from hushgrad.analyses.follow_up import EVENT, UNUSABLE, FollowUp
from hushgrad.analyses.regression.conclusion import WaldEstimate
from hushgrad.analyses.regression.terms import Factor, Terms, centre_and_scale, standardised
from hushgrad.base.buffers import F64, Array
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema

# For each family, the settings that it needs and those that it may have.
_SETTINGS = {
    "logistic": (("outcome",), ()),
    "linear": (("outcome",), ()),
    "poisson": (("outcome",), ("exposure",)),
    "cox": (("time", "event"), ("event_value", "entry")),
}
_LARGEST_COUNT = 1e12
_LARGEST_LOG = 50.0


class RegressionSettings(Settings, frozen=True, kw_only=True, tag="regression"):
    """The lines of a `regression` in a study file.

    Attributes:
        family: The model. Cox's takes `time` and `event`, and the others an `outcome`.
        outcome: A category of two values, of which the second is modelled; a number; or a count.
        exposure: For Poisson's, the time or size that each count is a rate of.
        time: The time of the event or of censoring.
        event: A category whose first value means censored.
        event_value: Which of its values is the event. By default the second.
        entry: The time at which a row comes to be at risk.
        terms: Columns, and interactions such as `age:sex`.
        adjust_for_site: Whether each site has its own intercept or baseline hazard.
    """

    family: Literal["logistic", "linear", "poisson", "cox"]
    outcome: str | None = None
    exposure: str | None = None
    time: str | None = None
    event: str | None = None
    event_value: str | None = None
    entry: str | None = None
    terms: Annotated[tuple[str, ...], Meta(min_length=1, max_length=200)]
    adjust_for_site: bool = True

    @property
    def outcomes(self) -> Sequence[str]:
        return [name for name in (self.outcome, self.time, self.event) if name is not None]


@dataclass(frozen=True)
class Observed:
    """What a model reads of each row. Only a `complete` row's values mean anything, but all are finite.

    Attributes:
        values: The terms' columns, with their gaps.
        outcome: A number, a count, or 1 for an event.
        positive: Whether a row has an event or a count, be it complete or not.
        exposure: 1 where the model has none. For Cox's model, the time at risk.
        entry: For Cox's model, when the row's time at risk starts.
        time: And when it ends.
        gaps: For each reason to leave a row out, the rows that have it.
        complete: The rows that have none.
    """

    values: dict[str, Array]
    outcome: F64
    positive: Array
    exposure: F64
    entry: F64
    time: F64
    gaps: dict[str, Array]
    complete: Array


class Model:
    """A regression's settings, checked against the schema. Raises ValueError if they do not fit."""

    def __init__(self, settings: RegressionSettings, schema: Schema) -> None:
        self.settings, self.schema, self.family = settings, schema, settings.family
        needed, optional = _SETTINGS[self.family]
        for name in ("outcome", "exposure", "time", "event", "event_value", "entry"):
            if getattr(settings, name) is None and name in needed:
                raise ValueError(f'a {self.family} regression needs the line {name} = "COLUMN"')
            if getattr(settings, name) is not None and name not in needed + optional:
                raise ValueError(f"a {self.family} regression has no {name}; it takes {' and '.join(needed)}")
        self.terms = Terms(settings.terms, schema)
        if both := [name for name in settings.outcomes if name in self.terms.columns]:
            raise ValueError(f"{both[0]!r} is what the model explains, so it cannot be a term too")
        self.outcome = settings.outcome or ""
        self.follow_up = None
        if settings.time is not None and settings.event is not None:
            self.follow_up = FollowUp.of(
                schema, settings.time, settings.event, settings.event_value, settings.entry
            )
        elif self.family != "logistic":
            schema.column(self.outcome, f"the outcome of a {self.family} regression", "number")
        elif len(values := schema.levels(self.outcome, "the outcome of a logistic regression")) != 2:
            raise ValueError(f"a logistic regression needs two values of {self.outcome!r}, not {len(values)}")
        if settings.exposure is not None:
            schema.column(settings.exposure, "the exposure", "number")

    @property
    def clustered(self) -> bool:
        return self.schema.person is not None

    @property
    def has_intercept(self) -> bool:
        """Whether one is reported."""
        return not self.settings.adjust_for_site and self.family != "cox"

    def columns(self, private: bool) -> list[str]:
        """Those whose statistics the fit needs."""
        more = [self.outcome] * (self.family == "linear")
        if private and self.family in ("poisson", "cox"):
            more += filter(None, [self.outcome, self.settings.exposure, self.settings.time])
        return list(dict.fromkeys([*self.terms.columns, *more]))

    def observed(self, rows: Rows) -> Observed:
        values = self.terms.values(rows)
        gaps = {f"no usable {name!r}": gap for name, gap in self.terms.gaps(values).items()}
        exposure, entry, time = np.ones(len(rows)), np.zeros(len(rows)), np.zeros(len(rows))
        if self.follow_up is not None:
            entry, time, status = self.follow_up.spells(rows)
            outcome, exposure = status == EVENT, time - entry
            gaps[f"no usable {self.follow_up.time!r} and {self.follow_up.event!r}"] = status == UNUSABLE
        elif self.family == "logistic":
            outcome = rows.levels(self.outcome, self.schema.columns[self.outcome].values)
            gaps[f"no usable {self.outcome!r}"] = outcome < 0
        else:
            outcome = rows.numbers[self.outcome]
            gaps[f"no usable {self.outcome!r}"] = np.isnan(outcome)
        if self.family == "poisson":
            gaps[f"a negative {self.outcome!r}"], outcome = outcome < 0, outcome.clip(0, _LARGEST_COUNT)
        if self.settings.exposure is not None:
            exposure = rows.numbers[self.settings.exposure]
            gaps[f"no {self.settings.exposure!r} above 0"] = ~(exposure > 0)
        complete = ~np.logical_or.reduce(list(gaps.values()))
        positive = outcome > 0
        outcome, exposure = np.where(complete, outcome, 0.0), np.where(complete, exposure, 1.0)
        return Observed(values, outcome, positive, exposure, entry, time, gaps, complete)

    def response(self, observed: Observed, statistics: Statistics) -> F64:
        """The outcome as it is fitted: a linear model's is standardised."""
        if self.family != "linear":
            return observed.outcome
        return standardised(observed.outcome, *self.outcome_moments(statistics))

    def outcome_moments(self, statistics: Statistics) -> tuple[float, float]:
        return centre_and_scale(statistics, Factor(self.outcome)) if self.family == "linear" else (0.0, 1.0)

    def mean_and_variance(self, predictor: F64) -> tuple[F64, F64]:
        """The variance, apart from any dispersion, is also the mean's derivative by the linear predictor."""
        if self.family == "linear":
            return predictor, np.ones_like(predictor)
        if self.family == "logistic":
            # Past 700 either way, the chances are 0 and 1 to 300 places.
            odds = np.exp(-predictor.clip(-700, 700))
            mean = 1 / (1 + odds)
            return mean, mean * odds * mean
        mean = np.exp(predictor.clip(None, _LARGEST_LOG))
        return mean, mean

    def in_natural_units(self, point: F64, covariance: F64, statistics: Statistics) -> list[WaldEstimate]:
        """Every coefficient, the intercept first, from those of the standardised columns and outcome."""
        centre, scale = self.outcome_moments(statistics)
        natural = self.terms.to_natural(statistics) * scale
        values = natural @ point + centre * (np.arange(len(point)) == 0)
        errors = np.sqrt(variances_along(natural, covariance))
        return [WaldEstimate(*pair) for pair in zip(values.tolist(), errors.tolist(), strict=True)]


def variances_along(contrasts: F64, covariance: F64) -> F64:
    variances: F64 = (contrasts @ covariance * contrasts).sum(axis=1).clip(0)
    return variances


def check_numbers(values: object, shape: tuple[int, ...], what: str, least: float = -1e12) -> None:
    """Raise ValueError unless a finding has this shape, and only moderate numbers."""
    array = np.asarray(values)
    if array.shape != shape or array.dtype != np.float64 or not np.all((least <= array) & (array <= 1e12)):
        raise ValueError(f"the findings' {what} cannot belong to this model")
