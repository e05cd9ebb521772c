"""Leave-one-site-out: for each site, a model that the other sites train, scored on all of that site's rows.

The models are trained side by side with the joint one, so they take no more rounds. A sum over all sites less
a sum without one is that site's own, so these steps do not hide a site's part from the coordinator.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Answers, Context, Question, Step, Total
from hushgrad.analyses.metrics.scores import Metrics
from hushgrad.analyses.prediction.learner import Learner, Steps
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.analyses.query import Query
from hushgrad.analyses.sgd.descent import Descent
from hushgrad.base.buffers import I64
from hushgrad.data.rows import Rows
from hushgrad.model.weights.layout import Layout

# Each site adds a model to every round.
MOST_SITES = 20
METHODS = (
    "For leave-one-site-out validation, the model was fitted again without each site in turn, and scored on "
    "all of that site's people. Only the columns' scales and categories came from all the sites."
)
# Stands for the joint model among the sites' indices.
_JOINT = -1

Findings = PredictionFindings


@dataclass
class _SideBySide(Question):
    """A query for each model. A site answers those that it `serves`, and sends zeros for the others."""

    queries: dict[int, Query]
    serves: Callable[[int, int], bool]
    norm: float = np.inf

    def __post_init__(self) -> None:
        self.layout = Layout.of({str(model): np.zeros(each.size) for model, each in self.queries.items()})

    def answers(self, rows: Rows, clients: Mapping[int, I64], context: Context) -> Answers:
        answering = {
            model: query.answers(
                rows, {at: own for at, own in clients.items() if self.serves(at, model)}, context
            )
            for model, query in self.queries.items()
        }
        for site in clients:
            sums = {
                str(model): next(each)[1]["sums"]
                if self.serves(site, model)
                else np.zeros(self.queries[model].size)
                for model, each in answering.items()
            }
            yield site, sums, 1.0


def check(context: Context, learner: type[Learner]) -> None:
    """Raises ValueError where no site can be left out."""
    if context.private:
        raise ValueError("`leave_one_site_out` shows each site's own sums, so it cannot go with an epsilon")
    if issubclass(learner, Descent):
        raise ValueError("`leave_one_site_out` is for trees, or a table's linear model under `method=secure`")
    if not 2 <= len(context.sites) <= MOST_SITES:
        raise ValueError(f"`leave_one_site_out` takes 2 to {MOST_SITES} sites, not {len(context.sites):,}")


def trained_beside(joint: Learner, without: Sequence[Learner]) -> Steps:
    """The `joint` model's steps, in each of which the model `without` each site takes its own."""
    if not without:
        return joint.steps()
    return [
        _together(dict(enumerate(own, _JOINT)), lambda site, model: site != model)
        for own in zip(*(each.steps() for each in (joint, *without)), strict=True)
    ]


def scored_at_own_sites(without: Sequence[Steps]) -> Steps:
    """From each model's scoring steps. None of a site's people were trained on, so all are scored."""
    sent = "Counts of how the model without this site does on its people"
    return [
        replace(_together(dict(enumerate(own)), lambda site, model: site == model), leaves=sent, people="all")
        for own in zip(*without, strict=True)
    ]


def metrics_by_site(findings: Findings, context: Context) -> dict[str, Metrics]:
    return {
        site: own.metrics for site, own in zip(context.sites, findings.left_out, strict=False) if own.metrics
    }


def _together(steps: dict[int, Step[Findings]], serves: Callable[[int, int], bool]) -> Step[Findings]:
    def of_model(findings: Findings, model: int) -> Findings:
        return findings if model == _JOINT else findings.left_out[model]

    def ask(findings: Findings) -> _SideBySide | None:
        asked = {model: step.ask(of_model(findings, model)) for model, step in steps.items()}
        queries = {model: cast(Query, each) for model, each in asked.items() if each}
        return _SideBySide(queries, serves) if queries else None

    def conclude(findings: Findings, total: Total) -> Findings:
        def concluded(model: int) -> Findings:
            if (sums := total.tensors.get(str(model))) is None:
                return of_model(findings, model)
            return steps[model].conclude(of_model(findings, model), replace(total, tensors={"sums": sums}))

        left_out = tuple(map(concluded, range(len(findings.left_out))))
        return structs.replace(concluded(_JOINT), left_out=left_out)

    return replace(steps[0], ask=ask, conclude=conclude, by_site=True)
