"""Where a sender keeps its ledger, its residual and its latest message."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from hushgrad.base.buffers import F32, Buffer, Bytes, raw_bytes
from hushgrad.base.dense import MAX_RESIDUAL, within
from hushgrad.base.files import PathLike, sync_folder, write_atomically
from hushgrad.errors import StateError
from hushgrad.privacy.ledger import Ledger

LEDGER_FILE = "ledger.json"
FORMAT_VERSION = 1
MAX_LEDGER_BYTES = 1 << 26
_PART = re.compile(r"(residual|message)-[0-9a-f]{64}")
_UNFINISHED = re.compile(rf"\.({_PART.pattern}|{LEDGER_FILE})\.\w+\.partial")


@dataclass
class MemoryStore:
    """State that lasts as long as the process."""

    ledger: Ledger = field(default_factory=Ledger)
    residual: F32 | None = None
    latest: bytes | None = None

    def change(self, with_residual: bool) -> AbstractContextManager[Self]:
        return nullcontext(self)

    def read_ledger(self) -> Ledger:
        return self.ledger

    def read_latest(self) -> bytes | None:
        return self.latest


class FolderStore:
    """State that outlives the process, and that processes can share.

    The residual and the message are files named by their hashes, and the ledger lists them. Replacing the
    ledger is therefore the one step that commits a send.
    """

    def __init__(self, folder: PathLike) -> None:
        self._folder = Path(folder).expanduser().absolute()
        self._path = self._folder / LEDGER_FILE
        self._rounds_seen = 0
        with self._reporting():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self._locked():
            if not self._path.exists() and not any(_PART.fullmatch(p.name) for p in self._folder.iterdir()):
                self._commit(Ledger(), {})
                sync_folder(self._folder.parent)
            self._load()

    @contextmanager
    def change(self, with_residual: bool) -> Iterator[MemoryStore]:
        """The state, locked. It is stored when the block ends without an error."""
        with self._locked():
            ledger, parts = self._load()
            state = MemoryStore(ledger)
            if with_residual and "residual" in parts:
                state.residual = self._read_residual(parts["residual"])
            yield state
            if ledger.residual_owner is None:
                parts.pop("residual", None)
            if state.residual is not None:
                parts["residual"] = self._write_part("residual", raw_bytes(state.residual))
            if state.latest is not None:
                parts["message"] = self._write_part("message", state.latest)
            self._commit(ledger, parts)

    def read_ledger(self) -> Ledger:
        with self._locked():
            return self._load()[0]

    def read_latest(self) -> bytes | None:
        with self._locked():
            name = self._load()[1].get("message")
            return None if name is None else self._read_part(name, "it cannot be sent again").tobytes()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StateError(f"the state folder {self._folder} cannot be used: {error}") from error

    @contextmanager
    def _locked(self) -> Iterator[None]:
        from filelock import FileLock

        with self._reporting(), FileLock(self._folder / "lock", mode=0o600):
            yield

    def _load(self) -> tuple[Ledger, dict[str, str]]:
        ledger, parts = read_ledger_file(self._path)
        if len(ledger.answered) < self._rounds_seen:
            raise StateError(f"the ledger {self._path} was replaced by an older one; restore the newest")
        self._rounds_seen = len(ledger.answered)
        return ledger, parts

    def _commit(self, ledger: Ledger, parts: dict[str, str]) -> None:
        content = {"hushgrad_ledger": FORMAT_VERSION, **ledger.to_json(), "files": parts}
        text = json.dumps(content | {"sha256": _checksum(content)}).encode()
        if len(text) > MAX_LEDGER_BYTES:
            raise StateError(f"the ledger {self._path} has reached its limit of 64 MiB")
        write_atomically(self._path, text, private=True)
        self._rounds_seen = len(ledger.answered)
        # The send is committed, so a failure to tidy up must not hide its message.
        with suppress(OSError):
            for path in self._folder.iterdir():
                stale = _PART.fullmatch(path.name) and path.name not in parts.values()
                if stale or _UNFINISHED.fullmatch(path.name):
                    path.unlink()

    def _write_part(self, kind: str, data: Buffer) -> str:
        name = f"{kind}-{hashlib.sha256(data).hexdigest()}"
        write_atomically(self._folder / name, data, private=True)
        return name

    def _read_part(self, name: str, remedy: str) -> Bytes:
        path = self._folder / name
        with suppress(FileNotFoundError):
            data = np.fromfile(path, np.uint8)
            if name.endswith(hashlib.sha256(data.data).hexdigest()):
                return data
        raise StateError(f"{path} is missing or damaged; {remedy}")

    def _read_residual(self, name: str) -> F32:
        data = self._read_part(name, "restore it, or drop the residual with forget_residual()")
        if data.size % 4 or not within(data.view(np.float32), 10 * MAX_RESIDUAL):
            raise StateError(f"{self._folder / name} does not hold finite float32 values")
        return data.view(np.float32)


def read_ledger_file(path: Path) -> tuple[Ledger, dict[str, str]]:
    """A stored ledger, and the names of the files that go with it."""
    advice = "restore it from a backup; it is never reset, as that would forget the privacy spent"
    if not path.exists():
        raise StateError(f"the ledger {path} is missing; {advice}")
    try:
        if path.stat().st_size > MAX_LEDGER_BYTES:
            raise ValueError("it is larger than 64 MiB")
        content = dict(json.loads(path.read_bytes()))
        if content.pop("sha256") != _checksum(content):
            raise ValueError("its checksum does not match")
        if (version := content["hushgrad_ledger"]) != FORMAT_VERSION:
            raise StateError(f"the ledger {path} has format version {version!r}; upgrade hushgrad to read it")
        parts = dict(content["files"])
        if not all(_PART.fullmatch(name) for name in parts.values()):
            raise ValueError("it lists a foreign file")
        return Ledger.from_json(content), parts
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise StateError(f"the ledger {path} is damaged ({error}); {advice}") from error


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
