"""The coordinator's part in a study, from its key to the files that it writes."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from hushgrad.base.files import write_atomically
from hushgrad.errors import StateError
from hushgrad.federation.coordinator import Coordinator, stored_state
from hushgrad.federation.state_file import read_checkpoint, write_checkpoint
from hushgrad.migrations.predictions import tally_in, upgraded_checkpoint
from hushgrad.study.folders import check_outside, claim_output, locked
from hushgrad.study.results import Results
from hushgrad.study.store.letters import Correspondence
from hushgrad.study.store.store import Store
from hushgrad.study.store.store_link import Accept, StoreLink
from hushgrad.study.store.waiting import Display, Limits
from hushgrad.study.study import Study
from hushgrad.transport.keys import SecretKey

_CHECKPOINT, _DELIVERED = "coordinator.state", "delivered.json"


def coordinate(
    study: Study, key_file: Path, store: Store, out: Path, limits: Limits, display: Display
) -> Results:
    """Run the study, or go on with it, and write its results to `out`."""
    study.require_parties()
    check_outside(store, key_file, out)
    if (key := SecretKey.load(key_file)).public_key != study.coordinator:
        raise StateError(
            f"the key {key.public_key.fingerprint} is not the study's coordinator's, "
            f"which is {study.coordinator.fingerprint}"
        )
    claim_output(out, study.digest, "its coordinator", study.analysis_names)
    with locked(out):
        coordinator = resumed(study, key, out / _CHECKPOINT)
        link = _StudyLink(study, key, store, limits, display.tell, out / _DELIVERED)
        results = Results(study, coordinator.run(link, lambda: display.advance(*coordinator.progress)))
        results.write(out)
    return results


def resumed(study: Study, key: SecretKey, path: Path) -> Coordinator:
    """A coordinator that keeps its checkpoint at `path`, and goes on from one that is there."""
    if not path.exists():
        return Coordinator(study.agreement, key, save=partial(write_checkpoint, path))
    checkpoint = read_checkpoint(path, "start a new study")
    tally = tally_in(checkpoint)
    if (tally["digest"] if tally else stored_state(checkpoint).digest) != study.digest:
        raise StateError(f"the checkpoint {path} belongs to another study")
    agreement = study.edition_of(tally["run"] if tally else stored_state(checkpoint).start)
    checkpoint = upgraded_checkpoint(checkpoint, tally, agreement) if tally else checkpoint
    return Coordinator(agreement, key, checkpoint, partial(write_checkpoint, path))


class _StudyLink:
    """Opens with a roll call, and records who has the results, so that a restart waits for none of them."""

    def __init__(
        self,
        study: Study,
        key: SecretKey,
        store: Store,
        limits: Limits,
        tell: Callable[[str], None],
        record: Path,
    ) -> None:
        parties = {
            name: Correspondence(study.digest, key, other, coordinating=True)
            for name, other in study.parties.items()
        }
        self._study, self._store, self._record = study, store, record
        self._link, self._called = StoreLink(store, parties, limits, tell), False

    def exchange(self, request: bytes, parties: Sequence[str], needed: int, accept: Accept) -> None:
        if needed == 0:
            return self._deliver(request, parties, accept)
        if not self._called:
            self._store.prepare()
            self._link.call_roll(list(self._study.sites), self._study.group.quorum)
            if keepers := list(self._study.keepers):
                self._link.call_roll(keepers, len(keepers))
            self._called = True
        self._link.exchange(request, parties, needed, accept)

    def _deliver(self, request: bytes, parties: Sequence[str], accept: Accept) -> None:
        delivered: list[str] = json.loads(self._record.read_bytes()) if self._record.exists() else []

        def accept_and_record(name: str, reply: bytes) -> None:
            accept(name, reply)
            delivered.append(name)
            write_atomically(self._record, json.dumps(delivered).encode())

        if rest := [name for name in parties if name not in delivered]:
            self._link.exchange(request, rest, 0, accept_and_record)
        self._link.tidy(delivered)
