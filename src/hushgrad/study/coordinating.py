"""The coordinator's part in a study, from its key to the files that it writes."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from hushgrad.analyses.metrics.results import Result
from hushgrad.base.files import write_atomically
from hushgrad.errors import StateError
from hushgrad.federation.coordinator import Coordinator
from hushgrad.study.display import Display
from hushgrad.study.folders import check_outside, claim_output, locked
from hushgrad.study.outputs import write_joint_results
from hushgrad.study.store.letters import Correspondence
from hushgrad.study.store.store import Store
from hushgrad.study.store.store_link import Accept, StoreLink
from hushgrad.study.store.waiting import Limits
from hushgrad.study.study_file import Study
from hushgrad.transport.keys import SecretKey

_CHECKPOINT, _DELIVERED = "coordinator.state", "delivered.json"


def coordinate(
    study: Study, key: SecretKey, store: Store, out: Path, limits: Limits, display: Display
) -> Result:
    """Run the study, or go on with it, and write the model and the report to `out`."""
    if key.public_key != study.coordinator:
        raise StateError(
            f"the key {key.public_key.fingerprint} is not the study's coordinator's, "
            f"which is {study.coordinator.fingerprint}"
        )
    check_outside(store, out)
    claim_output(out, study.digest, "its coordinator")
    with locked(out):
        coordinator = Coordinator(study.agreement, key, checkpoint=out / _CHECKPOINT)
        link = _StudyLink(study, key, store, limits, display.tell, out / _DELIVERED)
        result = coordinator.run(link, watch=lambda _: display.advance(*coordinator.progress))
        write_joint_results(out, study, result, coordinator.model)
    return result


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
