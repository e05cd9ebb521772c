"""A site: it holds rows, and answers a coordinator's requests. It believes only its own agreement."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Self

import numpy as np

from hushgrad.analyses.metrics.results import Comparison, Result
from hushgrad.analyses.prediction.comparison import compare
from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.analyses.sgd.local_training import Learner
from hushgrad.analyses.sgd.networks.network import Weights
from hushgrad.base.files import write_atomically
from hushgrad.data.people import in_test
from hushgrad.data.reading import SiteRows
from hushgrad.data.site_data import Holding
from hushgrad.errors import DataError, MessageError, StateError
from hushgrad.federation.agreement import Agreement, Findings
from hushgrad.federation.link import AnotherRun, Request, write_reply
from hushgrad.federation.senders import Clients, OwnClient
from hushgrad.protocol.broadcast import Replica
from hushgrad.protocol.round import Round
from hushgrad.simulation.dealing import Partition
from hushgrad.training.agenda import Agenda, Step, recipe_in
from hushgrad.training.updates import Updates
from hushgrad.transport.keys import SecretKey

# Small messages are sent and then received in runs, which keeps each side's code in the processor's cache.
_BYTES_IN_FLIGHT = 1 << 14


class Site:
    """One real site, from `Site.of_study`, or all of a simulation's clients.

    Attributes:
        progress: How many steps came before the latest request, and how many there are.
        result: What the coordinator reported at the end, once it has.
    """

    def __init__(
        self, agreement: Agreement, holding: Holding | None, clients: Clients, final: Path | None = None
    ) -> None:
        self.agreement, self._agenda = agreement, Agenda(agreement)
        self._holding, self._clients, self._final = holding, clients, final
        self._replica, self._findings, self._run_id = Replica(), b"", ""
        self._updates: Updates | None = None
        self.progress = 0, len(self._agenda.steps) - 1
        self.result: Result | None = None
        if final and final.exists():
            self.answer(final.read_bytes())

    @classmethod
    def of_study(
        cls,
        agreement: Agreement,
        rows: SiteRows | None,
        key: SecretKey,
        state: Path,
        budget: float | None = None,
    ) -> Self:
        """A site that can be killed at any point, and made again from the same arguments at no cost.

        Args:
            agreement: This site's own copy.
            rows: Its table, read by the agreement's description. None for a party that is only a keeper.
            key: Its secret key.
            state: The folder of its ledgers. One key has one folder, for all of its studies.
            budget: The total epsilon of all those studies. By default, this one's.

        Raises:
            ValueError: The key is not in the group, or the group cannot give the privacy.
            DataError: A member has no rows.
            StateError: The folder is damaged, or was used with another key or another person column.
        """
        own, holding = OwnClient(agreement, key, state, budget), None
        if own.is_member:
            if rows is None or agreement.description is None or not len(rows):
                raise DataError("this site has no row with a label")
            held_out = in_test(rows.people, own.split_key(agreement.description.person))
            train, test = rows.of_people(~held_out), rows.of_people(held_out)
            whole = [Partition.by_owner(np.zeros(len(each), np.int64), 1) for each in (train, test)]
            holding = Holding(train, test, whole[0], whole[1], ("this site",))
            own.sender(0, Agenda(agreement).summing_codec("moments", 1.0), "training")
        return cls(agreement, holding, own, state / f"final-{agreement.digest[:16]}")

    @property
    def finished(self) -> bool:
        return self.result is not None

    @property
    def model(self) -> SavedModel:
        """The joint model."""
        if not self.finished:
            raise StateError("the run has not finished, so there is no final model")
        recipe = recipe_in(Findings.from_bytes(self._findings))
        return SavedModel.of(self.agreement, recipe, self._replica.weights)

    @property
    def learner(self) -> Learner:
        """The site's training rows as features, once a request has brought the recipe."""
        if self._updates is None:
            raise StateError("this site has no features yet")
        return self._updates.learner

    def answer(self, request: bytes) -> bytes:
        """The reply to a request. The latest can be made again, and gets the same reply at no cost.

        Raises:
            MessageError: The request was altered, is not this agreement's, or asks for what was not agreed.
            StateError: It is older than one that was answered, or the state is damaged.
            BudgetExceeded: The ledger has no room for it.
        """
        (reply,) = self.replies(request)
        return reply

    def replies(self, request: bytes) -> Iterator[bytes]:
        """As `answer`, but the messages of many clients come in several replies."""
        asked = Request.verified(request, self.agreement)
        if asked.unlock:
            yield write_reply([(self._clients.keeper().answer(asked.unlock), 1.0)])
        elif asked.result:
            self._finish(asked, request)
            yield write_reply([])
        elif self.finished:
            raise StateError("this run has finished")
        else:
            round_ = Round.from_bytes(asked.round)
            messages = self._messages(self._agreed_step(round_), round_, asked)
            while in_flight := list(islice(messages, max(_BYTES_IN_FLIGHT // round_.max_payload, 1))):
                yield write_reply(in_flight)

    def check_room(self) -> None:
        """Raise as the first round would, if that is still to come and the ledger has no room for it."""
        if self.finished or self._clients.reserved_runs():
            return
        codec = self._agenda.summing_codec("moments", 1.0)
        first = Round.open(codec, np.zeros(1), group=self.agreement.group)
        self._clients.sender(0, codec, "training", True).check_budget(first)

    def compare(self) -> tuple[Comparison, dict[str, SavedModel]]:
        """The site's "own" model, the "joint" one and the joint one "tuned" here, on its own test people.

        No epsilon covers the scores, nor any of the models but the joint one.
        """
        joint = self.model
        if self._holding is None:
            raise StateError("a party that is only a keeper has no rows to compare models on")
        comparison, weights = compare(self.learner, self._holding, 0, self._replica.weights)
        local = {
            name: replace(SavedModel.of(self.agreement, joint.recipe, each), epsilon=None, delta=None)
            for name, each in weights.items()
        }
        return comparison, local | {"joint": joint}

    def _agreed_step(self, round_: Round) -> Step:
        steps, run = self._agenda.steps, round_.run
        if not 0 <= round_.number < len(steps) - 1:
            raise MessageError(f"the agreed run has no round {round_.number:,}")
        step = steps[round_.number]
        # Each ledger answers a round once. A round that could pass for both would be answered twice.
        if run.standalone or run.id.split(":")[::2] != [self.agreement.digest, step.purpose]:
            raise MessageError("the round belongs to another run than the agreed one")
        if run.id != self._run_id:
            # Whatever the budget has room for, a study spends its epsilon once.
            starts = {each.split(":")[1] for each in self._clients.reserved_runs()}
            if starts - {run.id.split(":")[1]}:
                raise AnotherRun("the coordinator has started this study afresh, after it had begun here")
            self._run_id = run.id
        return step

    def _take_in(self, asked: Request) -> Weights:
        if asked.findings != self._findings:
            try:
                findings = Findings.from_bytes(asked.findings)
                if self.agreement.description:
                    findings.check(self.agreement.description)
            except (ValueError, TypeError, KeyError) as error:
                raise MessageError(f"the request's recipe is malformed: {error}") from None
            if self._holding:
                self._updates = Updates(self.agreement, self._agenda, self._holding, findings)
            self._findings = asked.findings
        if not asked.download:
            return {}
        self._replica.apply(asked.download)
        weights: Weights = self._replica.weights
        return weights

    def _finish(self, asked: Request, request: bytes) -> None:
        self._take_in(asked)
        if self._final and not self._final.exists():
            write_atomically(self._final, request, private=True)
        self.result, self.progress = asked.result, (self.progress[1], self.progress[1])

    def _messages(self, step: Step, round_: Round, asked: Request) -> Iterator[tuple[bytes, float]]:
        weights, agreement = self._take_in(asked), self.agreement
        if self._updates is None or self._holding is None:
            raise MessageError("this party is only a keeper, and is asked for an update")
        codec = self._updates.agreed_codec(step, round_, weights)
        self.progress = round_.number, self.progress[1]
        everyone = range(len(self._holding.clients if agreement.group else self._holding.test_clients))
        clients: Sequence[int] = self._clients.among(
            everyone if step.purpose == "test" else agreement.schedule.cohort(round_.number)
        )
        returning = agreement.group is not None or agreement.schedule.cohort_returns(round_.number)
        if not agreement.simulated:
            sender = self._clients.sender(0, codec, step.purpose, returning)
            if sender.has_answered(round_):
                yield sender.resend(round_), 1.0
                return
        for client, update, weight in self._updates.of(step, round_.number, clients, weights):
            sender = self._clients.sender(client, codec, step.purpose, returning)
            if agreement.group:
                yield sender.send(update, round_, weight), 1.0
            else:
                yield sender.send(update, round_), weight
