"""What each client has to say in each kind of step."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hushgrad.base.buffers import I64
from hushgrad.codecs.base import Codec
from hushgrad.data.contributions import Stage
from hushgrad.errors import MessageError, UpdateError
from hushgrad.model.gradients.per_person import PerPerson
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.modules import statistics
from hushgrad.protocol.round import Round
from hushgrad.tools.private_rule import PrivateRule
from hushgrad.training.agenda import Agenda, Step, recipe_in
from hushgrad.training.agreement import Agreement, Findings
from hushgrad.training.holding import Holding, Predicted
from hushgrad.training.learners import Learner, draws, pace_of
from hushgrad.training.network import Network, Weights

# A client, its update, and the update's weight in the mean.
Said = Iterator[tuple[int, Any, float]]


class Updates:
    """A site's rows, as they look under one state of the findings."""

    def __init__(self, agreement: Agreement, agenda: Agenda, holding: Holding, findings: Findings) -> None:
        self._agreement, self._agenda, self._holding, self._findings = agreement, agenda, holding, findings
        self._gradients: dict[int, PerPerson] = {}

    @cached_property
    def learner(self) -> Learner:
        recipe, train = recipe_in(self._findings), self._holding.train
        network = Network.of(self._agreement.model, recipe, self._agreement.settings.seed)
        return Learner(network, train.features(recipe), train.labels(recipe), train.persons)

    def agreed_codec(self, step: Step, round_: Round, weights: Weights) -> Codec:
        """This step's codec by the agreement. A round with another, or for other tensors, is refused."""
        if step.kind == "train":
            layout = self.learner.network.layout
            codec = self._agenda.training_codec(self._findings, layout.size)
        elif step.kind == "statistics":
            layout = Layout.of(statistics(self.learner.network.module))
            codec = self._agenda.summing_codec(step.kind, np.inf)
        else:
            stage = self._agenda.stage(step.kind, self._findings)
            layout = Layout.of({"sums": np.zeros(stage.size)})
            codec = self._agenda.summing_codec(step.kind, stage.norm)
        round_.frame_for(codec)
        if {e.name: e.shape for e in round_.layout.sent} != {e.name: e.shape for e in layout.sent}:
            raise MessageError("the round asks for other tensors than the agreed ones")
        if step.kind == "train":
            _check_weights(round_, weights)
        # The round's own equal copy spares each sender the comparison.
        return round_.codec

    def of(self, step: Step, index: int, clients: Sequence[int], weights: Weights) -> Said:
        if step.kind == "train":
            return self._trained(index - self._agenda.training.start, clients, weights)
        if step.kind == "statistics":
            return self._statistics(clients, weights)
        return self._sums(step, clients, weights)

    def _trained(self, turn: int, clients: Sequence[int], weights: Weights) -> Said:
        agreement, learner, rows_of = self._agreement, self.learner, self._holding.clients.rows_of
        seed, private = agreement.settings.seed, agreement.private
        if agreement.shares_noise:
            learner.network.load(weights)
            learner.network.module.train()
            for client in clients:
                if client not in self._gradients:
                    self._gradients[client] = learner.gradients(rows_of(client))
                yield client, self._gradients[client], 1.0
        elif agreement.settings.per_row:
            rows, random = [rows_of(client) for client in clients], draws(seed, turn, clients[0])
            for client, direction in zip(
                clients, learner.directions(weights, rows, private, random), strict=True
            ):
                yield client, direction, 1.0
        else:
            pace = pace_of(agreement, self._findings.people or 0, 1 - turn / len(self._agenda.training))
            rule = PrivateRule(learner.network.layout, 1.0, 0.0, 1)
            for client in clients:
                change = learner.change(weights, rows_of(client), pace, draws(seed, turn, client))
                if private:
                    yield client, rule.direction(change), 1.0
                else:
                    yield client, change, self._weight(client)

    def _weight(self, client: int) -> float:
        return float(max(len(self._holding.clients.rows_of(client)), 1e-3))

    def _statistics(self, clients: Sequence[int], weights: Weights) -> Said:
        for client in clients:
            rows = self._holding.clients.rows_of(client)
            yield client, self.learner.statistics(weights, rows), self._weight(client)

    def _sums(self, step: Step, clients: Sequence[int], weights: Weights) -> Said:
        agreement, holding = self._agreement, self._holding
        stage = self._agenda.stage(step.kind, self._findings)
        partition = holding.test_clients if step.purpose == "test" else holding.clients
        if agreement.settings.per_row and len(clients):
            # The people's vectors come in the order of their rows.
            ordered = sorted(clients, key=lambda client: partition.rows_of(client)[0])
            rows = np.concatenate([partition.rows_of(client) for client in ordered])
            vectors = (each for batch in stage.batches(self._subject(step, rows, weights)) for each in batch)
            yield from (
                (client, {"sums": vector}, 1.0) for client, vector in zip(ordered, vectors, strict=True)
            )
            return
        for client in clients:
            yield client, self._summed(stage, self._subject(step, partition.rows_of(client), weights)), 1.0

    def _summed(self, stage: Stage[Any], rows: Any) -> Any:
        if self._agreement.shares_noise:
            return PerPerson({"sums": batch} for batch in stage.batches(rows))
        # Local privacy bounds a client's whole report, so it sends its people's mean.
        people = rows.persons.max(initial=0) + 1 if self._agreement.private else 1
        return {"sums": stage.total(rows) / people}

    def _subject(self, step: Step, rows: I64, weights: Weights) -> Any:
        """What a stage reads: the rows themselves, or the model's predictions for them."""
        records = (self._holding.test if step.purpose == "test" else self._holding.train).take(rows)
        if step.kind in ("ranges", "moments"):
            return records
        network = self.learner.network
        outputs = network.outputs(weights, records.features(network.recipe))
        # Weights that overflow on one person's row must not make the site stop, which would tell on them.
        return Predicted(
            np.nan_to_num(outputs, posinf=1e30, neginf=-1e30), records.labels(network.recipe), records.persons
        )


def _check_weights(round_: Round, weights: Weights) -> None:
    try:
        if round_.model is None:
            raise UpdateError("the round names no weights")
        round_.check_weights(weights)
    except UpdateError as error:
        raise MessageError(f"the request's model does not fit its round: {error}") from None
