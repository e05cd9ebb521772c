"""The coordinator. It reaches its sites only through a link, and sees only what they send."""

import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Total, Weights
from hushgrad.analyses.query import Concatenation
from hushgrad.codecs.secure.dp import SecureDP
from hushgrad.errors import MessageError
from hushgrad.federation.agreement import Agreement, Posed, new_start
from hushgrad.federation.downlink import Downlink
from hushgrad.federation.exchanges import Exchange
from hushgrad.federation.link import Link, Request, Totals, read_findings, read_reply, write_findings
from hushgrad.federation.state_file import part, stored, under
from hushgrad.protocol.receiver import Receiver
from hushgrad.protocol.round import Round, Succession
from hushgrad.transport.keys import SecretKey


class CoordinatorState(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """All that a coordinator stores, but for its arrays and findings.

    Attributes:
        digest: The agreement's.
        start: The name of this start.
        index: The exchange that is open, as `round`.
        unlocking: The round's messages, once the keepers may have been asked about them.
        sites: Those that answered the first exchange that `keeps_sites`, and so must answer the others.
        versions: Which model each cohort last downloaded.
        variance: Of the noise in each value of the sum that is being gathered.
    """

    digest: str
    start: str = msgspec.field(default_factory=new_start)
    index: int = 0
    round: bytes = b""
    unlocking: list[bytes] = []
    sites: list[str] = []
    versions: dict[str, str] = {}
    variance: float = 0.0
    totals: Totals = msgspec.field(default_factory=Totals)


def stored_state(checkpoint: Weights) -> CoordinatorState:
    return msgspec.json.decode(checkpoint["state"].tobytes(), type=CoordinatorState)


def checkpoint_of(state: CoordinatorState, findings: list[Any], held: Weights, gathered: Weights) -> Weights:
    """`held` is the model as the sites have it, and `gathered` a sum that is not yet whole."""
    encoded = {f"findings/{index}": stored(write_findings(each)) for index, each in enumerate(findings)}
    return (
        encoded
        | under("clients", held)
        | under("gathered", gathered)
        | {"state": stored(msgspec.json.encode(state))}
    )


class Coordinator:
    """Takes the sites through an agreement's exchanges.

    Args:
        agreement: Its own copy.
        key: Its secret key.
        checkpoint: What `checkpoint()` gave, to go on from.
        save: Gets a checkpoint before each round leaves. So after a kill the sites are asked for the same
            round, and it costs them nothing.
    """

    def __init__(
        self,
        agreement: Agreement,
        key: SecretKey,
        checkpoint: Weights | None = None,
        save: Callable[[Weights], None] | None = None,
    ) -> None:
        self.agreement, self._key, self._save_to = agreement, key, save
        checkpoint = checkpoint or {}
        self.state = stored_state(checkpoint) if checkpoint else CoordinatorState(digest=agreement.digest)
        self.findings: list[Any] = [
            read_findings(checkpoint[f"findings/{index}"].tobytes(), each.findings_type)
            if checkpoint
            else each.start()
            for index, each in enumerate(agreement.analyses)
        ]
        self._gathered, self._downlinks = part("gathered", checkpoint), dict[int, Downlink]()
        if not self.finished and self._exchange.trains and (held := part("clients", checkpoint)):
            self._start_downlink(held)
        if not self.state.round:
            self._open(None)

    @property
    def progress(self) -> tuple[int, int]:
        """How many exchanges are done, and how many there are at most."""
        return self.state.index, len(self.agreement.exchanges)

    @property
    def finished(self) -> bool:
        return self.state.index >= len(self.agreement.exchanges)

    def run(self, link: Link, watch: Callable[[], None] = lambda: None) -> Request:
        """Play the exchanges that are left, calling `watch` after each. Returns what the sites got last."""
        while not self.finished:
            self.play(link)
            watch()
        findings = {index: write_findings(each.for_sites()) for index, each in enumerate(self.findings)}
        final = Request(start=self.state.start, totals=self.state.totals, findings=findings)
        parties = list(dict.fromkeys(self.agreement.parties("members") + self.agreement.parties("keepers")))
        link.exchange(final.signed(self.agreement, self._key), parties, 0, lambda *_: None)
        return final

    def checkpoint(self) -> Weights:
        held = {name: array for each in self._downlinks.values() for name, array in each.weights.items()}
        return checkpoint_of(self.state, self.findings, held, self._gathered)

    def play(self, link: Link) -> None:
        """Play the open exchange, and open the next."""
        state, exchange, round_ = self.state, self._exchange, Round.from_bytes(self.state.round)
        posed = self._pose()
        assert posed is not None  # or it would not be open
        receiver, sent = self._collect(link, round_)
        members = round_.group.members if round_.group else ()
        missing = set(receiver.missing)
        present = tuple(index for index, member in enumerate(members) if member not in missing)
        self._gather(posed, receiver, present)
        if exchange.keeps_sites and not self.agreement.simulated:
            state.sites = [self.agreement.parties("members")[index] for index in present]
        totals, before = state.totals, state.totals.attendance or [0] * len(members)
        totals.sums += 1
        totals.attendance = [
            count + (member not in missing) for count, member in zip(before, members, strict=True)
        ]
        if exchange.people != "test":
            totals.updates += receiver.count
            totals.upload_bytes += sent
            totals.float32_bytes += 4 * round_.layout.size * receiver.count
        state.index += 1
        self._open(receiver.succession())

    @property
    def _exchange(self) -> Exchange:
        return self.agreement.exchanges[self.state.index]

    def _public(self) -> dict[int, Any]:
        return {each.analysis: self.findings[each.analysis].for_sites() for each in self._exchange.parts}

    def _pose(self) -> Posed | None:
        return self.agreement.pose(self._exchange, self._public())

    def _open(self, after: Succession | None) -> None:
        """Make the next round that is not skipped, count what its clients will download, and store it."""
        agreement, state, posed = self.agreement, self.state, None
        state.round, state.unlocking = b"", []
        while not self.finished and (posed := self._pose()) is None:
            state.index += 1
        if posed is None:
            self._downlinks = {}
            return self._save()
        exchange, run = self._exchange, agreement.run_id(state.start, self._exchange)
        after = (
            structs.replace(after, number=state.index)
            if after and after.run == run
            else Succession(run, state.index)
        )
        downlink, layout = self._published(), posed.question.layout
        like = (
            layout if downlink else {entry.name: np.zeros(entry.shape, entry.dtype) for entry in layout.sent}
        )
        exact, weights = () if downlink or agreement.context.private else "*", downlink and downlink.weights
        state.round = bytes(
            Round.open(posed.codec, like, exact=exact, group=agreement.group, after=after, weights=weights)
        )
        if exchange.people != "test":
            cohort = agreement.schedule.cohort(state.index)
            state.totals.download_bytes += len(cohort) * len(state.round)
            state.totals.download_bytes += downlink.deliver(cohort) if downlink else 0
        self._save()

    def _published(self) -> Downlink | None:
        """In a round of training, the way down, with the latest weights on it."""
        index = self._exchange.parts[0].analysis
        if not self._exchange.trains:
            self._downlinks = {}
        elif index in self._downlinks:
            self._downlinks[index].publish(self.findings[index].weights)
        else:
            self._start_downlink(self.findings[index].weights)
        return self._downlinks.get(index)

    def _start_downlink(self, held: Weights) -> None:
        agreement, posed = self.agreement, self._pose()
        assert posed is not None  # training is never skipped
        layout = posed.question.layout
        codec, held = (
            agreement.settings.codec(agreement.download, layout.size),
            {e.name: held[e.name] for e in layout.entries},
        )
        self._downlinks = {
            posed.parts[0].analysis: Downlink(
                codec, held, layout, self.state.versions, not agreement.simulated
            )
        }

    def _save(self) -> None:
        if self._save_to:
            self._save_to(self.checkpoint())

    def _request(self) -> Request:
        findings, download = self._public(), b""
        for index, downlink in self._downlinks.items():
            findings[index], download = structs.replace(findings[index], weights={}), downlink.download()
        encoded = {index: write_findings(each) for index, each in findings.items()}
        return Request(start=self.state.start, round=self.state.round, findings=encoded, download=download)

    def _collect(self, link: Link, round_: Round) -> tuple[Receiver, int]:
        """The round's sum, ready to be read, and the bytes that it took."""
        agreement, group, state = self.agreement, self.agreement.group, self.state
        receiver, kept, sizes = Receiver(round_, self._key), list(state.unlocking), []

        def accept(_: str, reply: bytes) -> None:
            for message, weight in self._messages_in(reply):
                receiver.add(message, 1.0 if group else weight)
                sizes.append(len(message))
                kept.extend([message] if group and group.keepers else [])

        def unlock(_: str, reply: bytes) -> None:
            for answer, _weight in self._messages_in(reply):
                receiver.unlock(answer)
                sizes.append(len(answer))

        for message in kept:
            receiver.add(message)
            sizes.append(len(message))
        if not kept:
            sites = state.sites if self._exchange.keeps_sites else []
            needed = len(sites) or (group.quorum if group else 1)
            link.exchange(
                self._request().signed(agreement, self._key),
                sites or agreement.parties("members"),
                needed,
                accept,
            )
        if keepers := agreement.parties("keepers"):
            request = Request(unlock=receiver.request())
            # A keeper answers for one set of members, so a restart must ask about the same.
            state.unlocking = kept
            self._save()
            link.exchange(request.signed(agreement, self._key), keepers, len(keepers), unlock)
        return receiver, sum(sizes)

    def _messages_in(self, reply: bytes) -> list[tuple[bytes, float]]:
        messages = read_reply(reply)
        if len(messages) != 1 and not self.agreement.simulated:
            raise MessageError("a site's reply holds one message")
        return messages

    def _gather(self, posed: Posed, receiver: Receiver, sites: tuple[int, ...]) -> None:
        """Add a round to its step's sum, and draw the findings from that once it is whole."""
        state, codec, question, group = self.state, posed.codec, posed.question, self.agreement.group
        tensors = receiver.total()
        tensors |= {name: tensors[name] + earlier for name, earlier in self._gathered.items()}
        if isinstance(codec, SecureDP) and group:
            state.variance += codec.noise_deviation(receiver.count, group.quorum) ** 2
        else:
            state.variance += receiver.count * codec.noise_variance(question.layout.size)
        if not self._exchange.closes:
            self._gathered = tensors
            return
        sums = [(tensors, math.sqrt(state.variance))]
        if isinstance(question, Concatenation):
            own = zip(question.parts(tensors["sums"]), question.scales, strict=True)
            sums = [({"sums": values}, math.sqrt(state.variance) / scale) for values, scale in own]
        for (index, step, _), (tensors, deviation) in zip(posed.parts, sums, strict=True):
            self.findings[index] = step.conclude(
                self.findings[index], Total(tensors, deviation, receiver.weight, sites)
            )
        self._gathered, state.variance = {}, 0.0
