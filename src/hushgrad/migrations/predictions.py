"""A prediction that release 0.2 began: its steps, its coordinator's checkpoint, and its last request."""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from hushgrad.analyses.analysis import Step, Weights
from hushgrad.analyses.column_statistics.steps import ColumnFindings
from hushgrad.analyses.prediction.analysis import Prediction
from hushgrad.analyses.prediction.learner import Learner, Steps
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.analyses.sgd.descent import Descent
from hushgrad.errors import MessageError
from hushgrad.federation.agreement import Agreement
from hushgrad.federation.coordinator import CoordinatorState, checkpoint_of
from hushgrad.federation.link import Request, Totals, signed_content, write_findings
from hushgrad.federation.site import MALFORMED
from hushgrad.federation.state_file import part
from hushgrad.migrations.column_statistics import column_steps_then, findings_then
from hushgrad.migrations.recipes import statistics_then
from hushgrad.migrations.validation import metrics_then, scoring_steps_then, task_then
from hushgrad.protocol.broadcast import Replica

_COUNTERS = ("updates", "upload_bytes", "download_bytes", "float32_bytes")


class _DescentThen(Descent):
    def refit(self) -> Steps:
        return []


class PredictionThen(Prediction):
    """With that release's sums for the columns, and their shares of the budget. It refitted no number."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.task = task_then(self.task)

    def scoring_steps(self) -> Steps:
        return scoring_steps_then(self.learner, self._spend())

    def learner_type(self) -> type[Learner]:
        return _DescentThen

    def measuring_steps(self) -> Sequence[Step[ColumnFindings]]:
        rounds = self.rounds
        spends = [math.ceil(0.2 * rounds), math.ceil(0.13 * rounds)]
        if self.context.local:
            spends = [max(int(share * rounds), 1) for share in (0.06, 0.14)]
        steps = column_steps_then(self.context.schema, self.settings.label, self.settings.event)
        return [replace(step, spend=spend) for step, spend in zip(steps, spends[-len(steps) :], strict=True)]


def tally_in(checkpoint: Weights) -> dict[str, Any] | None:
    """The coordinator's record, if the checkpoint is of that release."""
    return json.loads(checkpoint["coordinator"].tobytes()) if "coordinator" in checkpoint else None


def upgraded_checkpoint(old: Weights, tally: dict[str, Any], agreement: Agreement) -> Weights:
    fields = {name: tally[name] for name in ("digest", "index", "round", "unlocking", "versions", "variance")}
    state = msgspec.convert(fields | {"start": tally["run"]}, CoordinatorState)
    state.totals, memory = _totals(tally, state.index, agreement), part("memory", old)
    gathered = {"sums": memory.pop("sums")} if "sums" in memory else {}
    found = _findings(
        msgspec.convert(tally["findings"], bytes), part("server", old), tally["scorecard"], agreement
    )
    return checkpoint_of(
        state, [msgspec.structs.replace(found, memory=memory)], part("clients", old), gathered
    )


def final_then(request: bytes, agreement: Agreement) -> Request:
    """The results that its coordinator signed. Its other requests are made again by today's coordinator."""
    try:
        fields, replica = msgspec.msgpack.decode(signed_content(request, agreement)), Replica()
        result = fields["result"]
        replica.apply(fields["download"])
        found = _findings(fields["findings"], replica.weights, result["scorecard"], agreement)
        totals = _totals(result, len(agreement.exchanges), agreement)
    except MALFORMED:
        raise MessageError("the request is from an earlier release of hushgrad") from None
    return Request(start="0", totals=totals, findings={0: write_findings(found)})


def _findings(stored: bytes, weights: Weights, metrics: Any, agreement: Agreement) -> PredictionFindings:
    ranges, recipe, people = json.loads(stored)
    columns: ColumnFindings = agreement.analyses[0].start().columns
    if columns.statistics is None:
        statistics = recipe and statistics_then(recipe, people, agreement.context.schema)
        columns = msgspec.structs.replace(findings_then(ranges), statistics=statistics)
    return PredictionFindings(columns=columns, weights=weights, metrics=metrics_then(metrics))


def _totals(counters: dict[str, Any], sums: int, agreement: Agreement) -> Totals:
    """Who took part was not recorded, so it is known only where every site was needed."""
    totals, group = msgspec.convert({name: counters[name] for name in _COUNTERS}, Totals), agreement.group
    if group and group.quorum == len(group.members):
        totals.sums, totals.attendance = sums, [sums] * group.quorum
    return totals
