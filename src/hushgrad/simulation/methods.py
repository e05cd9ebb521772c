"""A simulation's agreement for one method, from the settings and the shapes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from msgspec import structs

from hushgrad.analyses.analysis import Context
from hushgrad.analyses.prediction.analysis import Prediction
from hushgrad.analyses.prediction.settings import PredictionSettings, TrainOptions
from hushgrad.analyses.sgd.descent import Descent
from hushgrad.analyses.sgd.networks.network import CNN_PIXELS
from hushgrad.analyses.sgd.trainer import SgdSettings
from hushgrad.analyses.trees.forest import TREES
from hushgrad.codecs.registry import METHODS
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.preprocess.columns import CategoryColumn
from hushgrad.data.preprocess.statistics import Statistics, declared
from hushgrad.data.schema.schema import Schema
from hushgrad.federation.agreement import Agreement
from hushgrad.federation.exchanges import Exchange
from hushgrad.privacy.composition import total_epsilon
from hushgrad.protocol.round import Round
from hushgrad.simulation.clients import simulated_key
from hushgrad.simulation.inputs import Inputs
from hushgrad.simulation.settings import Settings, shown_name
from hushgrad.tools.schedule import Schedule, ScheduleSettings, schedule_for
from hushgrad.transport.group import Group

MAX_RESIDUAL_BYTES = 8 << 30
# Under shared noise, a network on images takes many small steps, on samples that hold each image so often.
_SAMPLED_ROUNDS, _PASSES = 600, 15
# The accountant for sampled noise goes no further.
_MOST_SAMPLED_EPSILON = 100


class MethodRun:
    """One method on one set of inputs. It refuses what the method cannot serve, so no run stops halfway.

    Attributes:
        architecture: Where the columns' statistics are yet to be found, it has only about the right shape.
        layout: That of its updates, if gradient descent trains it.
    """

    def __init__(
        self, method: str, inputs: Inputs, settings: Settings, kind: type[Prediction] = Prediction
    ) -> None:
        self.method, self.name = method, shown_name(method)
        self.inputs, self.settings, self._kind = inputs, settings, kind
        self._private, self._grouped = METHODS[method].private, METHODS[method].grouped
        self._known = inputs.free if self._private else inputs.exact
        self.on_images = inputs.data.rows.images is not None
        if self._private and self._grouped and not self.on_images:
            # A group's noise is so small that it always pays to measure a table's columns.
            self._known = None
        self._schema = _naming_subgroups(inputs, settings.subgroups or (), self._private)
        self._model = settings.model or self._usual_model()
        if self._model == TREES and self.on_images:
            raise ValueError("`model=trees` is for tables, and this data is images")
        clients, on_network = len(inputs.data.training), self.on_images and self._model != "linear"
        accountable = (settings.epsilon or 0) <= _MOST_SAMPLED_EPSILON
        self._sampled = method == "secure-dp" and on_network and accountable
        # The schedule depends on the model's size, which a prediction of any length can tell.
        draft = self._prediction(Schedule(clients, 1, 1, budget=1.0 if self._private else None))
        model = draft.model_for(self._known or _likely_statistics(inputs))
        self.architecture, learner = model.architecture, draft.learner_type()
        self.layout = model.network.layout if issubclass(learner, Descent) else None
        # Outside a group, the rounds of descent follow from the method, the model's size and the budget.
        usual = None if self.layout and not self._grouped else learner.usual_rounds
        rounds = settings.rounds or (_SAMPLED_ROUNDS if self._sampled else usual)
        asked: ScheduleSettings = replace(
            settings, rounds=rounds and learner.useful_rounds(rounds, draft.context)
        )
        if self._model == TREES:
            asked = ScheduleSettings(rounds=asked.rounds, cohort=clients, epsilon=asked.epsilon)
        fewest = 1 + (0 if self._known else len(draft.measuring_steps()))
        self.schedule = schedule_for(method, asked, clients, self.layout.size if self.layout else 1, fewest)
        self._check()

    def agreement(self, secret: bytes, digest: str = "simulation") -> Agreement:
        """All keys follow from `secret`."""
        schedule = self.schedule
        members = [simulated_key(secret, at).public_key for at in range(schedule.clients) if self._grouped]
        return Agreement(
            digest=digest,
            coordinator=simulated_key(secret, "coordinator").public_key,
            group=Group(members) if members else None,
            analyses=[self._prediction(schedule)],
            method=self.method,
            schedule=schedule,
            settings=self.settings,
            mask=self.settings.mask,
            download=self.settings.download_method(self.method),
            sampling=min(_PASSES / schedule.rounds, 1.0) if self._sampled else 1.0,
            simulated=True,
        )

    def epsilon_after(self, rounds: int, schedule: Schedule) -> float | None:
        """The largest total on any ledger. Under shared noise, a site reserves all of it at the start."""
        if schedule.epsilon is None or schedule.budget is None or self._grouped:
            return schedule.budget
        spent = total_epsilon(schedule.epsilon, math.ceil(rounds / schedule.cohorts), self.settings.delta)
        return schedule.budget if math.isclose(spent, schedule.budget, rel_tol=1e-12) else spent

    def _prediction(self, schedule: Schedule) -> Prediction:
        inputs, settings = self.inputs, self.settings
        context = Context(
            schema=self._schema,
            sites=inputs.data.names or ("",) * schedule.clients,
            epsilon=self.epsilon_after(schedule.rounds, schedule),
            delta=settings.delta_of(self.method),
            local=self._private and not self._grouped,
            per_row=settings.per_row,
            compressed=settings.compress_download or (settings.bits is not None and self.method == "secure"),
        )
        sampled = self._sampled and schedule.rounds > _PASSES
        sgd = SgdSettings(settings.seed, settings.local_steps, settings.step_scale, sampled)
        options = TrainOptions(method=self.name, sgd=sgd, known=self._known, reading=inputs.reading)
        model: Any = self._model  # `train` runs the user's own code too
        lines = PredictionSettings(
            label=inputs.label,
            event=inputs.event,
            event_value=inputs.event and inputs.schema.columns[inputs.event].values[1],
            entry=inputs.entry,
            times=settings.times or (),
            subgroups=settings.subgroups or (),
            leave_one_site_out=settings.leave_one_site_out,
            model=model,
            rounds=schedule.rounds,
        )
        return self._kind(lines, context, options)

    def _usual_model(self) -> str:
        if self.inputs.schema.pictures:
            return "linear"
        if self.method == "secure-dp":
            images = self.inputs.data.rows.images
            return "cnn" if images is not None and min(images.shape[2:]) >= CNN_PIXELS else "linear"
        if self.settings.leave_one_site_out:
            return "linear"
        # One row, or a tight budget, carries too little signal for a hidden layer.
        return "linear" if self.settings.per_row or self.settings.epsilon is not None else "mlp"

    def _check(self) -> None:
        if (layout := self.layout) is None:
            return
        schedule, agreement = self.schedule, self.agreement(b"")
        if self.settings.per_row and layout.exact:
            raise ValueError(
                f"{layout.exact[0].name!r} is a statistic over a batch, as in BatchNorm, and a client of "
                "`clients=per-row` has one row; use GroupNorm or LayerNorm for that layer"
            )
        codec = agreement.codec(first_round(agreement), norm=1.0, size=layout.size, spend=1)
        Round.open(codec, layout, group=agreement.group)
        returning_cohorts = min(schedule.cohorts, max(schedule.rounds - schedule.cohorts, 0))
        needed = 4 * layout.size * returning_cohorts * len(schedule.cohort(0))
        if codec.residual_kind is not None and needed > MAX_RESIDUAL_BYTES:
            raise ValueError(
                f"under {codec.name} the clients' residuals would take {needed / 2**30:.0f} GiB, past the "
                f"limit of {MAX_RESIDUAL_BYTES >> 30} GiB; use fewer clients or a smaller model"
            )


def first_round(agreement: Agreement) -> Exchange:
    """The first exchange after those that measure the columns."""
    closing = [each for each in agreement.exchanges if each.closes]
    return closing[len(cast(Prediction, agreement.analyses[0]).measuring)]


def _naming_subgroups(inputs: Inputs, subgroups: Sequence[str], private: bool) -> Schema:
    """Without an epsilon, the rows may name the categories of a subgroup's column."""
    columns = dict(inputs.schema.columns)
    for name in subgroups:
        if (column := columns.get(name)) is None:
            raise ValueError(f"`subgroup={name}` is none of the columns in use: {quoted(columns)}")
        if column.kind == "number":
            raise ValueError(f"`subgroup={name}` holds numbers; if they are codes, add `category={name}`")
        if private and not column.values:
            raise ValueError(
                f"under an epsilon, `subgroup={name}` needs the names of its categories: list them in a "
                "`schema`, or give a `public` table"
            )
        if inputs.exact and isinstance(found := inputs.exact.columns[name], CategoryColumn):
            columns[name] = structs.replace(column, values=column.values or tuple(found.categories))
    return structs.replace(inputs.schema, columns=columns)


def _likely_statistics(inputs: Inputs) -> Statistics:
    columns = {
        name: structs.replace(each, range=(0, 1))
        if each.kind == "number"
        else structs.replace(each, values=each.values or ("0", "1"))
        for name, each in inputs.schema.columns.items()
    }
    statistics = declared(structs.replace(inputs.schema, columns=columns))
    assert statistics is not None  # everything is now declared
    return statistics
