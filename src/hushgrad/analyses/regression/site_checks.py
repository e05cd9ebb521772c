"""What a site can tell from its own rows: before the study, whom it leaves out; after it, if it disagrees."""

from collections.abc import Iterator

import numpy as np

from hushgrad.analyses.regression.coefficients import Results
from hushgrad.analyses.regression.exact import newton
from hushgrad.analyses.regression.exact.queries import CountsQuery, LikelihoodQuery
from hushgrad.analyses.regression.model import Model, Observed
from hushgrad.base.buffers import Array
from hushgrad.data.rows import Rows
from hushgrad.errors import DataError

# A refusal needs so many people on its side, so that it never tells on one or two.
_ENOUGH_PEOPLE = 10
# In standard errors. Chance takes a coefficient of 0 this far to a given side once in 4,000 times.
_PLAINLY = 3.5


def left_out(model: Model, rows: Rows, name: str) -> list[str]:
    """Raises DataError where the rows plainly mean something else than the model reads in them."""
    observed = model.observed(rows)
    for fault in _faults(model, rows, observed):
        raise DataError(f"the table does not fit the analysis {name!r}: {fault}")
    notes = []
    if count := int((~observed.complete).sum()):
        reasons = [f"{gap.sum():,} with {reason}" for reason, gap in observed.gaps.items() if gap.any()]
        notes.append(f"{count:,} of {len(rows):,} rows are left out as incomplete: {', '.join(reasons)}.")
    outcome = observed.outcome[observed.complete]
    if len(rows) and not len(outcome):
        notes.append("So this site adds nothing to the regression. Drop the term, or supply the column.")
    elif len(outcome) and model.family == "linear" and np.mean(outcome == np.median(outcome)) > 0.9:
        notes.append(
            f"Over 90% of {model.outcome!r} is one value, which a linear model suits badly. Under an epsilon "
            "it may take the rest for outliers. Consider a logistic or Poisson regression."
        )
    return notes


def _faults(model: Model, rows: Rows, observed: Observed) -> Iterator[str]:
    def most(faulty: Array, among: Array, share: float) -> bool:
        people = len(np.unique(rows.persons[faulty & among]))
        return people >= _ENOUGH_PEOPLE and bool(faulty[among].mean() > share)

    settings = model.settings
    if (follow_up := model.follow_up) is not None:
        time, levels = rows.numbers[follow_up.time], rows.levels(follow_up.event, follow_up.values)
        for level, value in enumerate(follow_up.values):
            if most(np.isnan(time), levels == level, 0.9) and most(~np.isnan(time), levels != level, 0.5):
                yield (
                    f"{follow_up.time!r} is empty where {follow_up.event!r} is {value!r}. Everyone needs a "
                    "time: for the censored, it is when they were last seen"
                )
        if most(time < 0, ~np.isnan(time), 0.5):
            yield f"{follow_up.time!r} is mostly negative. Are its two dates the wrong way round?"
        if settings.entry is not None and most(time < rows.numbers[settings.entry], ~np.isnan(time), 0.5):
            yield (
                f"{follow_up.time!r} is mostly less than {settings.entry!r}. It must be the time of exit, on "
                "the same scale, and not the length of follow-up"
            )
    if model.family == "poisson":
        counts = rows.numbers[model.outcome]
        if most(counts < 0, ~np.isnan(counts), 0.2):
            yield f"{model.outcome!r} is often negative, so it is no count"
        if settings.exposure is not None:
            exposed = rows.numbers[settings.exposure] > 0
            if most(~exposed, counts == 0, 0.9) and most(exposed, counts > 0, 0.5):
                yield f"{settings.exposure!r} is empty or 0 where {model.outcome!r} is 0. Everyone needs one"


def disagreements(joint: Results, rows: Rows, name: str) -> list[str]:
    """A warning for each coefficient whose sign in this site's own fit is plainly not the joint one."""
    model, statistics, counting = joint.model, joint.statistics, CountsQuery(joint.model)
    fit = newton.started(model, counting.counts(counting.total(rows, 0)))
    while (alone := newton.conclusion(model, statistics, fit)) is None:
        fit = newton.advanced(
            model, statistics, fit, LikelihoodQuery(model, statistics, fit.trials).total(rows, 0)
        )
    fits = zip(model.terms.coefficients, alone.estimates, joint.conclusion.estimates, strict=True)
    return [
        f"In {name!r}, this site's own estimate for {model.terms.name(coefficient)!r} is {own.value:.3g} "
        f"(standard error {own.error:.2g}), and the joint one is {shared.value:.3g}. Check that the site "
        "codes that column and the outcome as the study does."
        for coefficient, own, shared in fits
        if coefficient and own.value * shared.value < 0 and abs(own.value) > _PLAINLY * own.error
    ]
