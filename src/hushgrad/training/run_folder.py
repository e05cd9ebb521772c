"""The folder that holds one run's models, page and checkpoints. Another run's is never overwritten."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from hushgrad.base.buffers import Array, raw_bytes
from hushgrad.base.files import write_atomically
from hushgrad.errors import DataError, StateError
from hushgrad.model.tensor_files import read_tensors, write_tensors
from hushgrad.training.federation import Federation
from hushgrad.training.method_setup import MethodSetup
from hushgrad.training.task import Task, Weights

FORMAT_VERSION = 1
CHECKPOINT_SECONDS = 2.0
# However large the state, writing it takes at most about a twentieth of the run.
_WORK_PER_WRITE = 20
_ELSEWHERE = "give `out` another folder"


class RunFolder:
    def __init__(self, path: Path, setting_name: Callable[[str], str]) -> None:
        self.path, self._setting_name = path, setting_name
        self.page = path / "report.html"
        self._checkpoints = path / "checkpoints"
        self._due = 0.0

    def model(self, method: str) -> Path:
        return self.path / f"{method}.safetensors"

    def _checkpoint(self, method: str) -> Path:
        return self._checkpoints / f"{method}.safetensors"

    @contextmanager
    def claimed(self, task: Task, setups: list[MethodSetup]) -> Iterator[None]:
        """Take the folder for a new run, or for more of the same one."""
        record, chosen = self._checkpoints / "run.json", task.settings.named(self._setting_name)
        identity = json.loads(json.dumps(_identity(task, setups, chosen)))
        if not record.exists():
            methods = task.settings.methods
            self._refuse_foreign([self.page, *map(self.model, methods), *map(self._checkpoint, methods)])
        # Residuals and the data's fingerprint say more about the rows than a model does.
        self._checkpoints.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            lock = FileLock(self._checkpoints / "lock").acquire(blocking=False)
        except Timeout:
            raise StateError(f"another run is writing to {self.path}; wait for it, or {_ELSEWHERE}") from None
        with lock:
            if record.exists():
                self._require_same(record, identity, chosen)
            else:
                write_atomically(record, json.dumps(identity, indent=1).encode())
            for leftover in self._checkpoints.glob(".*.partial"):
                leftover.unlink()
            yield

    def _refuse_foreign(self, paths: list[Path]) -> None:
        for path in paths:
            if path.exists():
                raise StateError(f"{path} exists, and no checkpoint shows it to be this run's; {_ELSEWHERE}")

    def _require_same(self, record: Path, identity: dict[str, Any], chosen: dict[str, Any]) -> None:
        try:
            # A record that names no mask is of a run with the keystream.
            stored = {self._setting_name("mask"): "keystream"} | dict(json.loads(record.read_bytes()))
            version = stored["hushgrad_run"]
        except (ValueError, TypeError, KeyError) as error:
            raise StateError(f"{record} is damaged; restore it, or {_ELSEWHERE}") from error
        if version != FORMAT_VERSION:
            raise StateError(f"{record} has format version {version!r}; upgrade hushgrad to resume that run")
        for name, value in identity.items():
            if stored.get(name) != value:
                values = f": {stored.get(name)} there, {value} here" if name in chosen else ""
                raise StateError(
                    f"{self.path} holds another run ({name} differs{values}); repeat its command to resume "
                    f"it, or {_ELSEWHERE}"
                )

    def load(self, method: str) -> Weights | None:
        """The method's latest checkpoint, if it has one."""
        path = self._checkpoint(method)
        if not path.exists():
            self._refuse_foreign([self.model(method)])
            return None
        damaged = f"the checkpoint {path} is damaged; restore it, or {_ELSEWHERE}"
        try:
            state = read_tensors(path)
        except DataError as error:
            raise StateError(damaged) from error
        checksum = state.pop("sha256", None)
        if checksum is None or checksum.tobytes() != _digest(state):
            raise StateError(damaged)
        return state

    def save_if_due(self, federation: Federation) -> None:
        """One file holds the model, the residuals and the ledgers, so they can never disagree."""
        started = time.monotonic()
        if started >= self._due or federation.finished or federation.tally.rounds == 1:
            state = federation.state()
            state["sha256"] = np.frombuffer(_digest(state), np.uint8)
            write_tensors(self._checkpoint(federation.setup.codec.name), state)
            now = time.monotonic()
            self._due = now + max(CHECKPOINT_SECONDS, _WORK_PER_WRITE * (now - started))


def _identity(task: Task, setups: list[MethodSetup], chosen: dict[str, Any]) -> dict[str, Any]:
    train, test = task.data.train, task.data.test
    rows: dict[str, Array] = {
        "train": train.features,
        "train labels": train.labels,
        "test": test.features,
        "test labels": test.labels,
        "owners": task.clients.order,
        "bounds": task.clients.bounds,
    }
    return {
        "hushgrad_run": FORMAT_VERSION,
        **chosen,
        "the data": _digest(rows).hex(),
        "the model's start": _digest(task.start).hex(),
        # A release with other defaults must not give clients more rounds than their budgets were cut for.
        "the schedule": [asdict(setup.schedule) for setup in setups],
    }


def _digest(arrays: Weights) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name!r} {array.dtype} {array.shape}".encode())
        digest.update(raw_bytes(array))
    return digest.digest()
