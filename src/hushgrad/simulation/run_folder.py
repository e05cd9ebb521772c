"""The folder that holds one run's models, page and checkpoints. Another run's is never overwritten."""

import json
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from hushgrad.analyses.analysis import Weights
from hushgrad.base.files import write_atomically
from hushgrad.errors import StateError
from hushgrad.federation.state_file import read_checkpoint, write_checkpoint
from hushgrad.migrations.runs import by_keyword
from hushgrad.report.page import REPORT
from hushgrad.simulation.simulation import Simulation

FORMAT_VERSION = 3
CHECKPOINT_SECONDS = 2.0
# However large the state, writing it takes at most about a twentieth of the run.
_WORK_PER_WRITE = 20
_ELSEWHERE = "give `out` another folder"


class RunFolder:
    """The `out` of `train`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.page = path / REPORT
        self._checkpoints = path / "checkpoints"
        self._record = self._checkpoints / "run.json"
        self._due = 0.0

    def model(self, method: str) -> Path:
        return self.path / f"{method}.safetensors"

    def _checkpoint(self, method: str) -> Path:
        return self._checkpoints / f"{method}.safetensors"

    def record(self) -> dict[str, Any] | None:
        """What identifies the run that the folder holds, if it holds one."""
        if not self._record.exists():
            return None
        try:
            stored = dict(json.loads(self._record.read_bytes()))
            version = stored["hushgrad_run"]
        except (ValueError, TypeError, KeyError) as error:
            raise StateError(f"{self._record} is damaged; restore it, or {_ELSEWHERE}") from error
        if version not in range(1, FORMAT_VERSION + 1):
            raise StateError(
                f"{self._record} has format version {version!r}; upgrade hushgrad to resume that run"
            )
        return by_keyword(stored)

    @contextmanager
    def claimed(
        self,
        methods: Sequence[str],
        identity: dict[str, Any],
        shown: Collection[str],
        assumed: dict[str, Any],
    ) -> Iterator[None]:
        """Take the folder for a new run, or for more of the same one.

        A refusal quotes the entries of `identity` that are `shown`. `assumed` stands in for any that the
        record lacks.
        """
        identity, assumed = json.loads(json.dumps([identity, assumed]))
        if not self._record.exists():
            self._refuse_foreign([self.page, *map(self.model, methods), *map(self._checkpoint, methods)])
        # Residuals and the data's fingerprint say more about the rows than a model does.
        self._checkpoints.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            lock = FileLock(self._checkpoints / "lock").acquire(blocking=False)
        except Timeout:
            raise StateError(f"another run is writing to {self.path}; wait for it, or {_ELSEWHERE}") from None
        with lock:
            if stored := self.record():
                self._require_same(assumed | stored, identity, shown)
            else:
                record = {"hushgrad_run": FORMAT_VERSION, **identity}
                write_atomically(self._record, json.dumps(record, indent=1).encode())
            for leftover in self._checkpoints.glob(".*.partial"):
                leftover.unlink()
            yield

    def _refuse_foreign(self, paths: list[Path]) -> None:
        for path in paths:
            if path.exists():
                raise StateError(f"{path} exists, and no checkpoint shows it to be this run's; {_ELSEWHERE}")

    def _require_same(self, stored: dict[str, Any], identity: dict[str, Any], shown: Collection[str]) -> None:
        for name, value in identity.items():
            if stored.get(name) != value:
                what = f"`{name}`" if name in shown else name
                values = f": {stored.get(name)} there, {value} here" if name in shown else ""
                raise StateError(
                    f"{self.path} holds another run ({what} differs{values}); repeat its settings to resume "
                    f"it, or {_ELSEWHERE}"
                )

    def load(self, method: str) -> Weights:
        """The method's latest checkpoint. It is empty if there is none."""
        if self._checkpoint(method).exists():
            return read_checkpoint(self._checkpoint(method), _ELSEWHERE)
        self._refuse_foreign([self.model(method)])
        return {}

    def save_if_due(self, simulation: Simulation) -> None:
        """One file holds the model, the residuals and the ledgers, so they can never disagree."""
        started, coordinator = time.monotonic(), simulation.coordinator
        if started >= self._due or coordinator.finished or coordinator.state.index == 1:
            write_checkpoint(self._checkpoint(simulation.name), simulation.state())
            now = time.monotonic()
            self._due = now + max(CHECKPOINT_SECONDS, _WORK_PER_WRITE * (now - started))
