"""Blank reports: what a private node sends when its app fails.

Whether training fails can depend on the data, so the server must not see it: neither at once, nor later from
a budget that lasts longer. So a blank looks like any report, and is held against the budget. But it is kept
off the ledger, in a file of its own, which the node's operator can delete once the app is mended.
"""

from logging import ERROR
from typing import Any

import msgspec
import numpy as np
from flwr.common import log
from msgspec.structs import replace

from hushgrad.base.files import write_atomically
from hushgrad.errors import BudgetExceeded
from hushgrad.flower.client.node_config import NodeSettings
from hushgrad.model.gradients.per_person import PerPerson
from hushgrad.privacy.ledger import Charge, Ledger, Run
from hushgrad.protocol.round import Round
from hushgrad.protocol.sender import Sender
from hushgrad.protocol.sending.budget import Budget
from hushgrad.protocol.state_folder import FolderStore

BLANKS_FILE = "blank-reports.json"


class Blanks:
    """One node's blank reports, in the face of one round."""

    def __init__(self, node: NodeSettings, sender: Sender, round_: Round) -> None:
        self._sender, self._round, self._path = sender, round_, node.state / BLANKS_FILE
        self._store = FolderStore(node.state)
        self._budget = Budget(round_.codec, node.total_budget, node.total_delta(round_.codec), False)

    def check_budget(self) -> None:
        """Refuse just when, and just as, a node would whose reports had all been real."""
        ledger, held = self._ledger(), self._held()
        for charge, run in held:
            ledger = ledger.charged(charge, run)
        try:
            self._budget.charge(ledger, self._round.run)
        except BudgetExceeded:
            if held:
                self._advise(len(held))
            raise

    def send(self) -> bytes:
        """A report of no change. It is charged first and taken off the ledger last, in case of a crash."""
        before, round_ = self._ledger(), self._round
        message = self._sender.send(self._nothing(), round_)
        charge = round_.codec.charge
        with self._store.locked():
            record = self._store.load()
            # Otherwise another process has sent meanwhile, and both charges stay.
            if charge and record.ledger.charges == before.charged(charge, round_.run).charges:
                held = [*self._held(), (charge, round_.run)]
                write_atomically(self._path, msgspec.json.encode(held), private=True)
                self._store.commit(replace(record, ledger=replace(record.ledger, **before.charges)), {})
                self._advise(len(held))
        return message

    def _nothing(self) -> Any:
        if self._round.group:
            return PerPerson(0, lambda drawn: ())
        return {entry.name: np.zeros(entry.shape, np.float32) for entry in self._round.layout.sent}

    def _ledger(self) -> Ledger:
        with self._store.locked():
            return self._store.load().ledger

    def _held(self) -> list[tuple[Charge, Run]]:
        if not self._path.exists():
            return []
        return msgspec.json.decode(self._path.read_bytes(), type=list[tuple[Charge, Run]])

    def _advise(self, count: int) -> None:
        log(
            ERROR,
            "hushgrad: the app has failed in %d rounds, and a zero update stood in for each. The server is "
            "not told. They are not on the ledger: mend the app and, unless the data was at fault, delete %s "
            "to free their share of the budget",
            count,
            self._path,
        )
