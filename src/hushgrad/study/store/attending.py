"""A party's end of a store: it answers the coordinator's letters until the study is over."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple, Protocol

from hushgrad.errors import BudgetExceeded, ChannelError, MessageError, StateError
from hushgrad.federation.link import AnotherRun
from hushgrad.study.store.letters import Correspondence, Letter
from hushgrad.study.store.store import Slot, Store
from hushgrad.study.store.waiting import Limits, Wait

# All that the coordinator hears of a failure. An error's own text is for the site's staff.
_SPENT = b"has spent its privacy budget"
_FINISHED = b"has finished this study already; a new run needs a study file with another title"
_BEGUN = b"began this study under an earlier start, which goes on only with the `out` that it had"
# A request that the state refuses may be an old one put back, which the coordinator soon replaces, or a file
# may be held for a moment. It is tried again for so long, and so often. Then the fault is this party's own.
_REPLAY_SECONDS, _RETRY_SECONDS = 30.0, 1.0


class Party(Protocol):
    """The part of a study's `Party` that the store needs."""

    @property
    def finished(self) -> bool: ...

    def answer(self, request: bytes) -> bytes: ...


def decline(store: Store, coordinator: Correspondence) -> None:
    """Tell the roll call that this party will not come. The reason stays here."""
    with suppress(ChannelError):
        store.write(
            coordinator.box, "present", coordinator.seal(Letter.new("refusal", b"has declined to take part"))
        )


def withdraw_decline(store: Store, coordinator: Correspondence) -> None:
    """Reading a site's pictures can take minutes, in which a roll call would take its last word as final."""
    with suppress(ChannelError):
        store.remove(coordinator.box, "present")


class _Refusal(NamedTuple):
    """Why the request could not be answered, and the seconds of the wait at the first and the latest try."""

    error: StateError | OSError
    first: float
    latest: float


class Attendance:
    """One party's presence in a study.

    Args:
        store: Where the letters go.
        coordinator: The correspondence with the coordinator.
        party: What answers requests.
        tell: Gets a sentence whenever the wait is for someone else.
    """

    def __init__(
        self, store: Store, coordinator: Correspondence, party: Party, tell: Callable[[str], None]
    ) -> None:
        self._store, self._coordinator, self._party, self._tell = store, coordinator, party, tell
        self._box = coordinator.box
        self._seen: bytes | None = None
        self._answered: list[bytes] = []
        self._unsent: dict[Slot, bytes] = {}
        self._reply = b""
        self._refused: _Refusal | None = None
        self._wait = Wait(tell)
        self._present = coordinator.seal(Letter.new("present"))

    def attend(self, limits: Limits, watch: Callable[[], None]) -> None:
        """Return once the party has finished. `watch` is called after each answer."""
        if self._party.finished:
            # The coordinator may still be waiting to hear so. The results are here even if the store is not.
            with suppress(ChannelError):
                self._look(Wait())
                self._flush()
                self._store.remove(self._box, "present", "notice")
            return
        self._store.prepare()
        self._store.write(self._box, "present", self._present)
        try:
            while not self._party.finished:
                self._await_letter(limits)
                watch()
        finally:
            # A silent store would hold up the error by another deadline.
            if self._party.finished or not self._wait.outage:
                with suppress(ChannelError):
                    self._flush()
                    self._store.remove(self._box, "present")

    def _await_letter(self, limits: Limits) -> None:
        """A replayed letter is no progress, so it does not put off the time-out."""
        wait = self._wait = Wait(self._tell)
        count, whom = len(self._answered), "the coordinator"
        while True:
            with wait.riding_out_outages():
                self._look(wait)
                self._flush()
                # After the last answer, a review could put back a reply that the coordinator has tidied away.
                if not self._party.finished and wait.review_is_due():
                    wait.tell(whom := self._review(wait))
            if len(self._answered) > count or self._party.finished:
                return
            if self._refused and wait.seconds > min(self._refused.first + _REPLAY_SECONDS, limits.timeout):
                raise self._refused.error
            if wait.seconds > limits.timeout:
                raise wait.timed_out(whom)
            wait.pause()

    def _look(self, wait: Wait) -> None:
        sealed = self._store.read(self._box, "request")
        refused = self._refused if sealed == self._seen else None
        if sealed == self._seen and not (refused and wait.seconds > refused.latest + _RETRY_SECONDS):
            return
        self._seen, self._refused, wait.trouble = sealed, None, ""
        if sealed is None:
            return
        try:
            self._answer(self._coordinator.open(sealed))
        except MessageError as error:
            wait.trouble = f"a request was refused: {error}"
        except (StateError, OSError) as error:
            self._refused = _Refusal(error, refused.first if refused else wait.seconds, wait.seconds)
            wait.trouble = f"its request cannot be answered: {error}"

    def _answer(self, letter: Letter) -> None:
        if letter.kind == "parting":
            self._party.answer(letter.body)
            self._store.remove(self._box, "request", "reply", "notice")
        elif letter.kind == "roll call":
            self._post(letter, _FINISHED if self._party.finished else None)
        elif letter.kind == "request":
            try:
                self._post(letter, None, self._party.answer(letter.body))
            except BudgetExceeded:
                self._post(letter, _SPENT)
                raise
            except AnotherRun:
                self._post(letter, _BEGUN)
                raise

    def _post(self, letter: Letter, refusal: bytes | None, reply: bytes = b"") -> None:
        answer = Letter(letter.topic, "refusal" if refusal else "reply", refusal or reply)
        self._unsent["reply"] = self._reply = self._coordinator.seal(answer)
        if letter.topic not in self._answered:
            self._answered.append(letter.topic)

    def _flush(self) -> None:
        for slot, sealed in list(self._unsent.items()):
            self._store.write(self._box, slot, sealed)
            del self._unsent[slot]

    def _review(self, wait: Wait) -> str:
        """Put right what was altered or deleted, and return whom the study waits for."""
        if self._store.read(self._box, "present") != self._present:
            self._unsent["present"] = self._present
        lost = self._seen is not None and self._reply and self._store.read(self._box, "reply") != self._reply
        # The coordinator removes a request before its reply, so one that is still there awaits the reply.
        if lost and self._store.read(self._box, "request") == self._seen:
            self._unsent["reply"] = self._reply
        self._flush()
        if not self._answered and self._seen is None:
            other = self._coordinator.other_study(self._store.boxes("request"))
            wait.trouble = (
                f"it runs another study, {other}: compare study files"
                if other
                else "no request from it is in this `via`"
            )
        with suppress(MessageError):
            notice = self._coordinator.open(self._store.read(self._box, "notice") or b"")
            if notice.kind == "notice" and notice.topic in self._answered[-1:]:
                return "".join(filter(str.isprintable, notice.body.decode(errors="replace")))
        return "the coordinator"
