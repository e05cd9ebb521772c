"""A real site's state folder: its ledgers, and what it has answered in each study."""

import hashlib
import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import structs

from hushgrad.base.files import write_atomically
from hushgrad.codecs.base import Codec
from hushgrad.errors import BudgetExceeded, MessageError, StateError
from hushgrad.federation.agreement import Agreement, LedgerName
from hushgrad.federation.link import AnotherRun
from hushgrad.privacy.ledger import Ledger, fits
from hushgrad.protocol.keeper import Keeper
from hushgrad.protocol.round import Round
from hushgrad.protocol.sender import Sender
from hushgrad.protocol.sending.budget import MAX_DELTA
from hushgrad.protocol.state_folder import LEDGER_FILE, read_ledger_file
from hushgrad.transport.keys import SecretKey


class Participation(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A party's record of one study. It is written before each answer.

    Attributes:
        key: The fingerprint of the party's key.
        split_then: Whether release 0.2 began the study here, so that its split must stay.
        start: The one start of the study that is answered.
        rows: The fingerprint of the rows that the first answer came from, with their split.
        step: The latest exchange that was taken up.
        round: The id of the one round that answers it.
    """

    key: str
    split_then: bool = False
    start: str = ""
    rows: str = ""
    step: int = -1
    round: bytes = b""


class Spent(NamedTuple):
    """What the studies of one state add up to, for anyone who is in them all."""

    studies: int
    epsilon: float
    delta: float
    exposed: bool


class SiteState:
    """One folder serves all of a key's studies. The caller holds its lock.

    Args:
        agreement: This party's own copy.
        key: Its secret key.
        folder: Its state.
        budget: The total epsilon over all studies. By default, this one's.
    """

    def __init__(
        self, agreement: Agreement, key: SecretKey, folder: Path, budget: float | None = None
    ) -> None:
        assert agreement.group is not None  # a study has one
        self._agreement, self._group, self._key, self.folder = agreement, agreement.group, key, folder
        self._budget = agreement.epsilon if budget is None else budget
        self._path, self._rows = folder / f"study-{agreement.digest[:16]}.json", ""
        self._senders: dict[LedgerName, Sender] = {}
        self.record = self._read() if self._path.exists() else None
        if self.record and self.record.key != key.public_key.fingerprint:
            raise StateError(
                f"another party of this study keeps its state in {folder}; give each its own `state`"
            )

    def join(self, record: Participation) -> None:
        """Begin the record of the study, unless there is one."""
        if self.record is None:
            self._write(record)

    def split_key(self) -> bytes:
        return hashlib.sha256(b"hushgrad split" + self._key.raw).digest()

    def hold(self, rows: str) -> None:
        """Take up the rows with this fingerprint. With others, people could change sides of the split."""
        if self.record and self.record.rows not in ("", rows):
            raise StateError(
                "these are not the rows that this site began the study with: a person or a cell that the "
                "study uses has changed. Give the table that it had, in any order or format. A changed "
                "table needs a new study, under another title"
            )
        self._rows = rows

    def ledgers(self) -> list[Ledger]:
        return [read_ledger_file(path)[0].ledger for path in self.folder.glob(f"*/{LEDGER_FILE}")]

    def spent(self, with_this: bool = False) -> Spent:
        """A study costs each person its epsilon once, whether they are trained on or tested on."""
        costs: dict[str, tuple[float, float]] = {}
        ledgers = self.ledgers()
        for ledger in ledgers:
            for digest in {each.run.id.partition(":")[0] for each in ledger.reservations}:
                own = [each for each in ledger.reservations if each.run.id.partition(":")[0] == digest]
                cost = math.fsum(each.epsilon for each in own), math.fsum(each.delta for each in own)
                costs[digest] = max(costs.get(digest, cost), cost)
        if with_this and self._agreement.epsilon:
            costs.setdefault(self._agreement.digest, (self._agreement.epsilon, self._agreement.context.delta))
        epsilon, delta = (math.fsum(cost[at] for cost in costs.values()) for at in (0, 1))
        return Spent(len(costs), epsilon, delta, any(ledger.exposed for ledger in ledgers))

    def check_room(self) -> None:
        """Raise unless the study has begun here, or the budget has room for it."""
        before, after = self.spent(), self.spent(with_this=True)
        if self._agreement.epsilon is None:
            if before.studies and not (self.record and self.record.start):
                raise StateError(
                    f"the ledger in {self.folder} holds a private study, which one without an epsilon would "
                    "undo"
                )
        elif after != before and not (fits(after.epsilon, self._budget or 0) and after.delta <= MAX_DELTA):
            raise BudgetExceeded(
                f"one more study at epsilon {self._agreement.epsilon:g} would bring the total to "
                f"{after.epsilon:g}, past the budget of {self._budget:g} ({before.epsilon:g} is spent). "
                "Studies add up; to allow a larger total, give it as `budget`"
            )

    def among(self, cohort: range) -> dict[int, int]:
        return {self._group.members.index(self._key.public_key): 0}

    def admit(self, start: str, round_: Round, sender: Callable[[], Sender]) -> bytes | None:
        """Whatever the budget allows, a site answers one start of a study, and each of its steps once."""
        record = self.record
        assert record is not None  # the site has joined
        if record.start not in ("", start) or (round_.number == record.step and round_.id != record.round):
            raise AnotherRun("the coordinator has started this study afresh, after it had begun here")
        if round_.number < record.step:
            raise StateError("this site has answered a later round, so the request is an old one")
        if not record.start:
            self.check_room()
        if (
            taken := structs.replace(
                record, start=start, rows=self._rows, step=round_.number, round=round_.id
            )
        ) != record:
            self._write(taken)
        # The record is written before each answer, so a step past it has none. Release 0.2 kept no record.
        if round_.number > record.step >= 0 or not (own := sender()).has_answered(round_):
            return None
        return own.resend(round_)

    def sender(self, client: int, codec: Codec, ledger: LedgerName, returning: bool) -> Sender:
        if ledger not in self._senders or self._senders[ledger].codec != codec:
            # Its budget has room for this study once, and for no more.
            total = self.spent(with_this=True)
            budget, delta = (total.epsilon, total.delta) if codec.private else (None, 0.0)
            to, state = self._agreement.coordinator, self.folder / ledger
            self._senders[ledger] = Sender(
                codec, to, None, "keystream", budget, delta, state, self._key, group=self._group
            )
        return self._senders[ledger]

    def keeper(self) -> Keeper:
        if self._key.public_key not in self._group.keepers:
            raise MessageError("this site is asked as a keeper, and is none")
        return Keeper(self._key, self._group, self._agreement.coordinator, self.folder / "training")

    def _read(self) -> Participation:
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=Participation)
        except msgspec.DecodeError as error:
            raise StateError(f"{self._path} is damaged ({error}); restore it from a backup") from error

    def _write(self, record: Participation) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(self._path, msgspec.json.encode(record), private=True)
        self.record = record
