"""The steps that score the final model on the test people."""

from msgspec import structs

from hushgrad.analyses.analysis import Step, Total
from hushgrad.analyses.metrics.from_sums import MetricSums
from hushgrad.analyses.prediction.learner import Learner, Steps
from hushgrad.analyses.prediction.settings import PredictionFindings


def scoring_steps(learner: Learner, spend: int) -> Steps:
    """The test people have paid nothing so far, so they can `spend` all that the others have."""
    counted = not learner.context.local or learner.context.per_row

    def sums(findings: PredictionFindings) -> MetricSums:
        return learner.model(findings).task.metric_sums(learner.predict(findings))

    def score(findings: PredictionFindings, total: Total) -> PredictionFindings:
        metrics = sums(findings).metrics(total.values, total.deviation, counted)
        return structs.replace(findings, metrics=metrics)

    sent = "Counts of how the final model does on the test people"
    return [Step(leaves=sent, ask=sums, conclude=score, spend=spend, people="test")]
