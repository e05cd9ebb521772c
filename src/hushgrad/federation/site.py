"""A site: it holds rows, and answers a coordinator's requests. It believes only its own agreement."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, Protocol

import numpy as np
from msgspec import structs

from hushgrad.codecs.base import Codec
from hushgrad.data.site_data import SiteData
from hushgrad.errors import DataError, MessageError, StateError, UpdateError
from hushgrad.federation.agreement import Agreement, LedgerName, Posed, ledger_of
from hushgrad.federation.exchanges import Exchange
from hushgrad.federation.link import Request, read_findings, write_reply
from hushgrad.protocol.broadcast import Replica
from hushgrad.protocol.keeper import Keeper
from hushgrad.protocol.round import Round
from hushgrad.protocol.sender import Sender

# Small messages are sent and then received in runs, which keeps each side's code in the processor's cache.
_BYTES_IN_FLIGHT = 1 << 14
# What findings that were made up can raise, on their way to a question.
MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError, RecursionError, DataError, UpdateError)


class Clients(Protocol):
    """The clients that a site speaks for: itself, or all of a simulation's."""

    def among(self, cohort: range) -> dict[int, int]:
        """Those that take part with the cohort: each one's index in the agreement, and in the site's data."""

    def admit(self, start: str, round_: Round, sender: Callable[[], Sender]) -> bytes | None:
        """Record that the round is to be answered. If it has been, return that message."""

    def sender(self, client: int, codec: Codec, ledger: LedgerName, returning: bool) -> Sender:
        """Unless `returning`, the client will send no more after this."""

    def keeper(self) -> Keeper: ...


class Site:
    """One party, or all of a simulation's clients.

    Args:
        agreement: Its own copy.
        data: Its rows. None for a party that is only a keeper.
        clients: What it sends through.
        edition_of: The same agreement with the steps that a start of this name has, if they can differ.

    Attributes:
        progress: How many exchanges came before the latest request, and how many there are at most.
        final: The coordinator's last request, once it has come.
    """

    def __init__(
        self,
        agreement: Agreement,
        data: SiteData | None,
        clients: Clients,
        edition_of: Callable[[str], Agreement] | None = None,
    ) -> None:
        self._agreement, self._data, self._clients = agreement, data, clients
        self._edition_of, self._replica = edition_of or (lambda _: agreement), Replica()
        self.progress = 0, len(agreement.exchanges)
        self.final: Request | None = None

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
        asked = Request.verified(request, self._agreement)
        if asked.unlock:
            yield write_reply([(self._clients.keeper().answer(asked.unlock), 1.0)])
        elif asked.totals:
            self.final, self.progress = self.final or asked, (self.progress[1], self.progress[1])
            yield write_reply([])
        elif self.final:
            raise StateError("this run has finished")
        else:
            round_ = Round.from_bytes(asked.round)
            messages = self._messages(self._edition_of(asked.start), round_, asked)
            while True:
                # Weights that overflow must not make the site warn or stop, which would tell on a row.
                with np.errstate(all="ignore"):
                    in_flight = list(islice(messages, max(_BYTES_IN_FLIGHT // round_.max_payload, 1)))
                if not in_flight:
                    return
                yield write_reply(in_flight)

    def _messages(self, agreement: Agreement, round_: Round, asked: Request) -> Iterator[tuple[bytes, float]]:
        if (data := self._data) is None:
            raise MessageError("this party is only a keeper, and is asked for an update")
        exchange = _agreed_exchange(agreement, round_, asked.start)
        posed, ledger, schedule = (
            self._posed(agreement, exchange, round_, asked),
            ledger_of(exchange),
            agreement.schedule,
        )
        self.progress = round_.number, len(agreement.exchanges)
        returning = agreement.group is not None or schedule.cohort_returns(round_.number)

        def sender(client: int = 0) -> Sender:
            # The round's own equal copy of the codec spares each sender the comparison.
            return self._clients.sender(client, round_.codec, ledger, returning)

        if (earlier := self._clients.admit(asked.start, round_, sender)) is not None:
            yield earlier, 1.0
            return
        cohort = (
            range(len(data.test))
            if ledger == "test" and not agreement.group
            else schedule.cohort(round_.number)
        )
        rows = {
            client: data.rows_of(own, exchange.people) for client, own in self._clients.among(cohort).items()
        }
        for client, update, weight in posed.question.answers(data.rows, rows, agreement.context):
            if agreement.group:
                yield sender(client).send(update, round_, weight), 1.0
            else:
                yield sender(client).send(update, round_), weight

    def _posed(self, agreement: Agreement, exchange: Exchange, round_: Round, asked: Request) -> Posed:
        """The question by this site's own working. No row has a say in whether the request is refused."""
        try:
            findings: dict[int, Any] = {
                index: read_findings(asked.findings[index], agreement.analyses[index].findings_type)
                for index, *_ in exchange.parts
            }
            if exchange.trains:
                self._replica.apply(asked.download)
                round_.check_weights(weights := self._replica.weights)
                findings = {index: structs.replace(each, weights=weights) for index, each in findings.items()}
            posed = agreement.pose(exchange, findings)
        except MALFORMED as error:
            raise MessageError(f"the request's findings are malformed: {error}") from None
        if posed is None:
            raise MessageError("the request is for a step that its own findings skip")
        round_.require_codec(posed.codec)
        round_.require_group(agreement.group)
        shapes = [
            {entry.name: entry.shape for entry in each.sent}
            for each in (round_.layout, posed.question.layout)
        ]
        if shapes[0] != shapes[1] or round_.pieces:
            raise MessageError("the round asks for other tensors than the agreed ones")
        return posed


def _agreed_exchange(agreement: Agreement, round_: Round, start: str) -> Exchange:
    if not 0 <= round_.number < len(agreement.exchanges):
        raise MessageError(f"the agreed run has no round {round_.number:,}")
    exchange = agreement.exchanges[round_.number]
    if (
        round_.run.standalone
        or round_.run.id != agreement.run_id(start, exchange)
        or not start
        or ":" in start
    ):
        raise MessageError("the round belongs to another run than the agreed one")
    return exchange
