"""A finished regression's figures: each coefficient with its interval and p-value."""

from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtr, stdtrit

from hushgrad.analyses.regression.exact.newton import residual_freedom
from hushgrad.analyses.regression.fitting import Fitting, RegressionFindings
from hushgrad.analyses.regression.terms import Coefficient

_FIGURES = "estimate", "std_error", "low", "high", "p_value"


class Line(NamedTuple):
    """One coefficient, on the link's scale. Its figures are NaN if there is a `note`."""

    term: str
    estimate: float
    std_error: float
    low: float
    high: float
    p_value: float
    note: str | None


class Results:
    """The `lines` leave out the intercept, unless the sites share one."""

    def __init__(self, fitting: Fitting, findings: RegressionFindings) -> None:
        self.model, self.findings, self.statistics = fitting.model, findings, fitting.statistics(findings)
        model, exact = self.model, findings.exact_fit
        freedom = np.inf
        if model.family == "linear" and exact is not None and exact.counts is not None:
            freedom = max(exact.counts.people - 1 if model.clustered else residual_freedom(model, exact), 1)
        reach = float(stdtrit(freedom, 0.975))
        self.lines: dict[Coefficient, Line] = {}
        for coefficient, found in zip(model.terms.coefficients, fitting.estimates(findings), strict=True):
            if coefficient or model.has_intercept:
                value, error, note = found
                p_value = 2 * float(stdtr(freedom, -abs(value) / max(error, 1e-300)))
                interval = value - reach * error, value + reach * error
                self.lines[coefficient] = Line(
                    model.terms.name(coefficient), value, error, *interval, p_value, note
                )

    def frame(self) -> pl.DataFrame:
        columns = {"term": pl.String, **dict.fromkeys(_FIGURES, pl.Float64), "note": pl.String}
        return pl.DataFrame(list(self.lines.values()), columns, orient="row").fill_nan(None)
