"""The analysis `regression`."""

from collections.abc import Callable, Sequence

import polars as pl

from hushgrad.analyses.analysis import Analysis, Context, LocalResults, Settings, Step
from hushgrad.analyses.query import own_rows
from hushgrad.analyses.regression import site_checks
from hushgrad.analyses.regression.coefficients import Results
from hushgrad.analyses.regression.fitting import Fitting, RegressionFindings
from hushgrad.analyses.regression.model import Model, RegressionSettings
from hushgrad.analyses.regression.noisy.forecast import forecast
from hushgrad.analyses.regression.write_up import WriteUp, in_words
from hushgrad.analyses.sections import Block, Paragraph
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema
from hushgrad.data.site_data import SiteData


class Regression(Analysis[RegressionSettings, RegressionFindings]):
    """Odds, rate or hazard ratios, or differences in the mean, each with its 95% confidence interval."""

    settings_type = RegressionSettings
    findings_type = RegressionFindings

    def __init__(self, settings: RegressionSettings, context: Context) -> None:
        super().__init__(settings, context)
        self.model = Model(settings, context.schema)
        self.follow_up = self.model.follow_up
        if settings.family == "cox" and not (settings.adjust_for_site or context.private):
            raise ValueError(
                "without an epsilon, Cox's model compares people only within their own site, so it cannot "
                "have adjust_for_site = false"
            )
        self._fitting = Fitting(self.model, context)

    @classmethod
    def drafted(cls, schema: Schema, label: str | None, event: str | None) -> Settings:
        if label is None:
            raise ValueError("a regression needs its outcome as the `label`")
        terms = tuple(name for name in schema.columns if name not in (label, event))
        if not terms:
            raise ValueError("a regression needs a column besides its outcome")
        if event is not None:
            return RegressionSettings(family="cox", time=label, event=event, terms=terms)
        number = schema.column(label, "the outcome").kind == "number"
        return RegressionSettings(family="linear" if number else "logistic", outcome=label, terms=terms)

    def purpose(self) -> str:
        return f"It fits {in_words(self.model)}."

    def steps(self) -> Sequence[Step[RegressionFindings]]:
        return self._fitting.steps()

    def table(self, findings: RegressionFindings) -> pl.DataFrame:
        return Results(self._fitting, findings).frame()

    def section(self, findings: RegressionFindings) -> Sequence[Block]:
        return WriteUp(Results(self._fitting, findings)).section()

    def methods(self, findings: RegressionFindings) -> str:
        return WriteUp(Results(self._fitting, findings)).methods()

    def summary(self, findings: RegressionFindings) -> Sequence[str]:
        return WriteUp(Results(self._fitting, findings)).summary()

    def forecast(self, people: int, deviation: Callable[[Step[RegressionFindings]], float]) -> Sequence[str]:
        return forecast(self.model, people, len(self.context.sites), self._fitting.noise(deviation))

    def column_statistics(self, findings: RegressionFindings) -> Statistics | None:
        return findings.columns.statistics

    def check_rows(self, rows: Rows) -> Sequence[str]:
        return site_checks.left_out(self.model, rows, self.name)

    def at_site(self, findings: RegressionFindings, data: SiteData) -> LocalResults:
        results, rows = Results(self._fitting, findings), own_rows(data.rows, 0, data.rows_of(0, "all"))
        warnings = site_checks.disagreements(results, rows, self.name)
        return LocalResults(warnings=warnings, section=[Paragraph(each, warning=True) for each in warnings])
