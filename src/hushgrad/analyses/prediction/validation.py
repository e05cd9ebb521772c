"""The steps that score the final model on the test people."""

from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from hushgrad.analyses.analysis import Step, Total
from hushgrad.analyses.counting.grouping import Groups
from hushgrad.analyses.metrics.from_sums import MetricSums
from hushgrad.analyses.prediction.learner import Learner, Steps
from hushgrad.analyses.prediction.settings import PredictionFindings

# The rough histogram's part of the test people's budget.
ROUGH_SHARE = 0.15


def scoring_steps(learner: Learner, spend: int, subgroups: Sequence[Groups] = ()) -> Steps:
    """The test people have paid nothing so far, so they can `spend` all that the others have."""
    context = learner.context
    counted = not context.local or context.per_row

    def sums(findings: PredictionFindings) -> MetricSums:
        own = learner.model(findings).task.metric_sums(learner.predict(findings), findings.grid)
        return replace(own, noisy=context.private, subgroups=subgroups)

    def place(findings: PredictionFindings, total: Total) -> PredictionFindings:
        return structs.replace(findings, grid=sums(findings).placed(total))

    def score(findings: PredictionFindings, total: Total) -> PredictionFindings:
        metrics = sums(findings).metrics(total.values, total.deviation, counted)
        return structs.replace(findings, metrics=metrics)

    sent = "How many test people have each outcome, in narrow ranges of the final model's prediction"
    sent += ", and again in each subgroup" * bool(subgroups)
    scoring = Step(leaves=sent, ask=sums, conclude=score, spend=spend, people="test")
    if context.local or (context.private and spend == 1):
        # Under local noise each report takes a test client's whole budget.
        return [scoring]
    rough = max(round(ROUGH_SHARE * spend), 1)
    return [
        Step(
            leaves="Rough histograms of the test people's predictions, and of any times or errors",
            ask=lambda findings: sums(findings).rough(),
            conclude=place,
            spend=rough,
            people="test",
        ),
        replace(scoring, spend=max(spend - rough, 1)),
    ]
