"""What a prediction is asked for, and what it has found so far."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, structs

from hushgrad.analyses.analysis import (
    Context,
    ModelFindings,
    Settings,
)
from hushgrad.analyses.column_statistics.steps import ColumnFindings
from hushgrad.analyses.counting.grouping import Groups, subgroups_of
from hushgrad.analyses.follow_up import FollowUp
from hushgrad.analyses.linear.findings import LinearFit
from hushgrad.analyses.metrics.grid import Grid
from hushgrad.analyses.metrics.scores import Metrics
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.horizons import checked_horizons
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.analyses.sgd.trainer import SgdSettings
from hushgrad.analyses.trees.findings import TreeFindings
from hushgrad.data.options import Reading
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.schema.schema import Schema


class PredictionSettings(Settings, frozen=True, kw_only=True, tag="prediction"):
    """With an `event`, the label is a time. The model is a name: a site runs no code that it was sent."""

    label: str
    event: str | None = None
    event_value: str | None = None
    entry: str | None = None
    times: tuple[float, ...] = ()
    model: Literal["linear", "trees", "mlp"] = "linear"
    features: tuple[str, ...] | None = None
    subgroups: tuple[str, ...] = ()
    rounds: Annotated[int, Meta(ge=1, le=100_000)] | None = None
    leave_one_site_out: bool = False

    @property
    def outcomes(self) -> Sequence[str]:
        return [name for name in (self.label, self.event, self.entry) if name is not None]

    def task(self, schema: Schema) -> Task:
        label = self.label
        if self.event is not None:
            follow_up = FollowUp.of(schema, label, self.event, self.event_value, self.entry)
            return Time(label, follow_up, horizons=checked_horizons(self.times, schema.columns[label].range))
        if self.times:
            raise ValueError("`times` go with an `event`")
        if (self.event_value, self.entry) != (None, None):
            raise ValueError("event_value and entry go with an event")
        if schema.column(label, "the label").kind == "number":
            return Number(label)
        return Classes(label, schema.levels(label, "the label"))

    def groups(self, schema: Schema) -> list[Groups]:
        """Those by which the scores are broken down."""
        if chosen := [name for name in self.subgroups if name in self.outcomes]:
            raise ValueError(f"a subgroup's column is {chosen[0]!r}, which is the label or its event")
        return subgroups_of(schema, self.subgroups)

    def inputs(self, context: Context) -> list[str]:
        """The `features`, or by default every column that is no analysis's outcome. Pictures go alone."""
        if context.schema.pictures:
            return []
        if self.features is None:
            outcomes = {*context.outcomes, *self.outcomes}
            return [name for name in context.schema.columns if name not in outcomes]
        for index, name in enumerate(self.features):
            context.schema.column(name, "a feature")
            if name in (*self.outcomes, *self.features[:index]):
                raise ValueError(f"the feature {name!r} is named twice, or is the label or its event")
        return list(self.features)


class PredictionFindings(ModelFindings, frozen=True, kw_only=True):
    """Only the coordinator has the learner's `memory`. `outputs` and `line` come of a number's refit."""

    columns: ColumnFindings = ColumnFindings()
    memory: dict[str, np.ndarray] = {}  # noqa: RUF012
    linear: LinearFit = LinearFit()
    outputs: tuple[float, float] = (0.0, 1.0)
    line: tuple[float, float] | None = None
    grid: Grid | None = None
    metrics: Metrics | None = None
    trees: TreeFindings = TreeFindings()
    left_out: "tuple[PredictionFindings, ...]" = ()

    def for_sites(self) -> "PredictionFindings":
        left_out = tuple(each.for_sites() for each in self.left_out)
        return structs.replace(self, memory={}, trees=self.trees.for_sites(), left_out=left_out)


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """What only `train` can add. `known` statistics need no step, and `reading` is saved with the model."""

    method: str = "secure"
    sgd: SgdSettings = field(default_factory=SgdSettings)
    known: Statistics | None = None
    reading: Reading | None = None

    @property
    def on_images(self) -> bool:
        return bool(self.known and self.known.pixels)
