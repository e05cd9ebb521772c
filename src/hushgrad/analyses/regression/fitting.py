"""The steps of a regression, with an epsilon and without."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from msgspec import structs

from hushgrad.analyses.analysis import Context, Findings, Step, Total
from hushgrad.analyses.column_statistics.steps import ColumnFindings, check_statistics, column_steps
from hushgrad.analyses.query import Query
from hushgrad.analyses.regression.conclusion import Conclusion
from hushgrad.analyses.regression.exact import newton as exact
from hushgrad.analyses.regression.exact.queries import CountsQuery
from hushgrad.analyses.regression.model import Model
from hushgrad.analyses.regression.noisy import inference
from hushgrad.analyses.regression.noisy import newton as noisy
from hushgrad.analyses.regression.noisy.census import CensusQuery
from hushgrad.analyses.regression.noisy.findings import NoisyFit
from hushgrad.analyses.regression.noisy.score_query import ResidualsQuery, ScoresQuery
from hushgrad.data.preprocess.statistics import Statistics

_COLUMNS_SPEND, _CENSUS_SPEND, _RESIDUALS_SPEND = 10, 4, 4
# The part of the scores' budget that counts in the end, since the first steps are far from the estimate.
_COUNTED_SPEND = 0.85 * sum(noisy.SCORE_SPENDS)


class RegressionFindings(Findings, frozen=True, kw_only=True):
    """The columns' statistics, then an exact fit or a noisy one, and at last its conclusion."""

    columns: ColumnFindings = ColumnFindings()
    exact_fit: exact.ExactFit | None = None
    noisy_fit: NoisyFit | None = None
    conclusion: Conclusion | None = None

    def for_sites(self) -> "RegressionFindings":
        return RegressionFindings(
            columns=self.columns.for_sites(),
            exact_fit=self.exact_fit and exact.ExactFit(trials=self.exact_fit.trials),
            noisy_fit=self.noisy_fit and structs.replace(self.noisy_fit, releases=()),
            conclusion=self.conclusion,
        )


class Fitting:
    """Asks for the sums that fit a model, and draws the conclusion from them."""

    def __init__(self, model: Model, context: Context) -> None:
        self.model, self.context, self._columns = model, context, model.columns(context.private)

    def steps(self) -> list[Step[RegressionFindings]]:
        private = self.context.private
        first = column_steps(self.model.schema, self._columns, spend=_COLUMNS_SPEND, private=private)
        rest = self._noisy_steps() if private else self._exact_steps()
        return [*(step.within("columns") for step in first), *rest]

    def noise(self, deviation: Callable[[Step[RegressionFindings]], float]) -> float:
        """That of all the scores together, given each step's for a norm of 1."""
        last = self.steps()[-1]
        return deviation(last) * math.sqrt(last.spend / _COUNTED_SPEND)

    def statistics(self, findings: RegressionFindings) -> Statistics:
        check_statistics(findings.columns.statistics, self.model.schema, self._columns)
        assert findings.columns.statistics is not None
        return findings.columns.statistics

    def _exact(self, findings: RegressionFindings) -> exact.ExactFit:
        if findings.exact_fit is None:
            raise ValueError("the findings lack the regression's coefficients")
        return findings.exact_fit

    def _noisy(self, findings: RegressionFindings) -> NoisyFit:
        if findings.noisy_fit is None:
            raise ValueError("the findings lack the regression's coefficients")
        findings.noisy_fit.check(self.model, len(self.context.sites))
        return findings.noisy_fit

    def _exact_steps(self) -> Sequence[Step[RegressionFindings]]:
        model, counts = self.model, CountsQuery(self.model)

        def with_fit(findings: RegressionFindings, fit: exact.ExactFit) -> RegressionFindings:
            conclusion = exact.conclusion(model, self.statistics(findings), fit)
            return structs.replace(findings, exact_fit=fit, conclusion=conclusion)

        def start(findings: RegressionFindings, total: Total) -> RegressionFindings:
            return with_fit(findings, exact.started(model, counts.counts(total.values)))

        def ask(findings: RegressionFindings) -> Query | None:
            return exact.next_query(model, self.statistics(findings), self._exact(findings))

        def advance(findings: RegressionFindings, total: Total) -> RegressionFindings:
            fit = exact.advanced(model, self.statistics(findings), self._exact(findings), total.values)
            return with_fit(findings, fit)

        counting = "How many rows are complete, and how many people have the outcome and each term's levels"
        fitting = "The regression's log-likelihood and its first two derivatives, at a few trial coefficients"
        fitting += ", and the products of each person's scores" * model.clustered
        return [
            Step(leaves=counting, ask=lambda _: counts, conclude=start),
            *[Step(leaves=fitting, ask=ask, conclude=advance)] * exact.STEPS,
        ]

    def _noisy_steps(self) -> Sequence[Step[RegressionFindings]]:
        model = self.model

        def census(findings: RegressionFindings) -> CensusQuery:
            return CensusQuery(model, self.statistics(findings), len(self.context.sites))

        def scores(findings: RegressionFindings) -> ScoresQuery:
            return ScoresQuery(model, self.statistics(findings), self._noisy(findings))

        def residuals(findings: RegressionFindings) -> ResidualsQuery:
            return ResidualsQuery(model, self.statistics(findings), self._noisy(findings))

        def start(findings: RegressionFindings, total: Total) -> RegressionFindings:
            query = census(findings)
            noise = total.deviation / query.norm * math.sqrt(_CENSUS_SPEND / _COUNTED_SPEND)
            fit = noisy.started(model, query.statistics, *query.census(total), noise)
            return structs.replace(findings, noisy_fit=fit)

        def advance(findings: RegressionFindings, total: Total) -> RegressionFindings:
            query = scores(findings)
            fit = noisy.advanced(model, query.fit, query.release(total))
            return structs.replace(findings, noisy_fit=fit)

        def finish(findings: RegressionFindings, total: Total) -> RegressionFindings:
            findings = advance(findings, total)
            estimates = inference.estimates(model, self.statistics(findings), self._noisy(findings))
            return structs.replace(findings, conclusion=Conclusion(estimates=estimates))

        def bound(findings: RegressionFindings, total: Total) -> RegressionFindings:
            query = residuals(findings)
            fit = noisy.with_residual_bound(model, query.fit, query.bound(total))
            return structs.replace(findings, noisy_fit=fit)

        counting = "How many people have complete rows"
        counting += " at each site" * model.settings.adjust_for_site
        counting += ", and how many rows each has" * model.clustered
        counting += {
            "linear": "",
            "cox": "; their events, when those came, and their time at risk",
        }.get(model.family, "; the sum of their outcomes" + " and exposures" * bool(model.settings.exposure))
        fitting = (
            "The regression's weighted score, its derivative and its square, at the present coefficients"
        )
        step = Step(leaves=fitting, ask=scores, conclude=advance)
        steps = [replace(step, spend=spend) for spend in noisy.SCORE_SPENDS]
        steps[-1] = replace(steps[-1], conclude=finish)
        if model.family in ("linear", "poisson"):
            sizes = "How many people's residuals are of each size"
            histogram = Step(leaves=sizes, ask=residuals, conclude=bound, spend=_RESIDUALS_SPEND)
            steps.insert(noisy.STEPS_BEFORE_RESIDUALS, histogram)
        return [Step(leaves=counting, ask=census, conclude=start, spend=_CENSUS_SPEND), *steps]
