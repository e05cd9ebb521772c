"""A finished regression's figures: each coefficient with its interval and p-value."""

from typing import NamedTuple

import polars as pl

from hushgrad.analyses.regression.conclusion import CAUSES
from hushgrad.analyses.regression.fitting import Fitting, RegressionFindings
from hushgrad.analyses.regression.terms import Coefficient
from hushgrad.base.lazy_scipy import stdtr, stdtrit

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
        if findings.conclusion is None:
            raise ValueError("the findings lack the regression's estimates")
        model, self.conclusion = self.model, findings.conclusion
        freedom = self.conclusion.freedom
        reach = float(stdtrit(freedom, 0.975))
        self.lines: dict[Coefficient, Line] = {}
        for coefficient, found in zip(model.terms.coefficients, self.conclusion.estimates, strict=True):
            if coefficient or model.has_intercept:
                value, error, withheld = found
                p_value = 2 * float(stdtr(freedom, -abs(value) / max(error, 1e-300)))
                figures = value, error, value - reach * error, value + reach * error, p_value
                self.lines[coefficient] = Line(
                    model.terms.name(coefficient), *figures, withheld and CAUSES[withheld]
                )

    def frame(self) -> pl.DataFrame:
        columns = {"term": pl.String, **dict.fromkeys(_FIGURES, pl.Float64), "note": pl.String}
        return pl.DataFrame(list(self.lines.values()), columns, orient="row").fill_nan(None)
