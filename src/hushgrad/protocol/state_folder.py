"""State that outlives the process, and that processes can share."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import msgspec
import numpy as np
from msgspec.structs import replace

from hushgrad.base.buffers import Bytes
from hushgrad.base.dense_passes import MAX_RESIDUAL, within
from hushgrad.base.files import PathLike, sync_folder, write_atomically
from hushgrad.errors import StateError
from hushgrad.migrations import ledgers
from hushgrad.privacy.ledger import NAME_BYTES
from hushgrad.protocol.state import Memory, Part, Parts, Record, as_array, is_replaced

LEDGER_FILE = "ledger.json"
FORMAT_VERSION = 2
MAX_LEDGER_BYTES = 1 << 26
# The names of answered rounds move out of the ledger file in batches, which keeps that file small.
ARCHIVE, _BATCH_BYTES = "answered", 256 * NAME_BYTES
_PART = re.compile(r"(residual|message|answer|answered|round|words)-[0-9a-f]{64}")
_UNFINISHED = re.compile(rf"\.({_PART.pattern}|{LEDGER_FILE})\.\w+\.partial")
_NEVER_RESET = "restore it from a backup; it is never reset, as that would forget the privacy spent"
_REMEDIES = {
    ARCHIVE: _NEVER_RESET,
    "message": "it cannot be sent again",
    "answer": "restore it from a backup",
}


def open_store(state: PathLike | Memory | None) -> "Store":
    """The store that a user's `state` names."""
    return state if isinstance(state, Memory) else Memory() if state is None else FolderStore(state)


class FolderStore:
    """Parts are files named by their hashes, and listed in the ledger file. Replacing that commits."""

    def __init__(self, folder: PathLike) -> None:
        self._folder = Path(folder).expanduser().absolute()
        self._path = self._folder / LEDGER_FILE
        self._files: dict[str, str] = {}
        self._archive = "", b""  # a file's name and its checked content
        self._answered_bytes = 0
        with self._naming_folder():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with self.locked():
            if not self._path.exists() and not any(_PART.fullmatch(p.name) for p in self._folder.iterdir()):
                self.commit(Record(), {})
                sync_folder(self._folder.parent)
            self.load()

    @contextmanager
    def locked(self) -> Iterator[None]:
        from filelock import FileLock

        with self._naming_folder(), FileLock(self._folder / "lock", mode=0o600):
            yield

    def load(self) -> Record:
        record, self._files = read_ledger_file(self._path)
        if (name := self._files.get(ARCHIVE, "")) != self._archive[0]:
            self._archive = name, _checked_part(self._folder / name).tobytes() if name else b""
        if len(answered := self._archive[1] + record.ledger.answered) < self._answered_bytes:
            raise StateError(f"the ledger {self._path} was replaced by an older one; restore the newest")
        self._answered_bytes = len(answered)
        return replace(record, ledger=replace(record.ledger, answered=answered))

    def read(self, part: str) -> Bytes | None:
        if part not in self._files:
            return None
        data = _checked_part(path := self._folder / self._files[part])
        if part.startswith("residual") and (data.size % 4 or not within(data.view("f4"), 10 * MAX_RESIDUAL)):
            raise StateError(f"{path} does not hold finite float32 values")
        return data

    def commit(self, record: Record, parts: Parts) -> None:
        answered = record.ledger.answered
        archived = len(answered) - len(answered) % _BATCH_BYTES
        if answered[:archived] != self._archive[1]:
            parts = {**parts, ARCHIVE: answered[:archived]}
        files = {part: name for part, name in self._files.items() if not is_replaced(part, parts)}
        for part, data in parts.items():
            if data is not None:
                files[part] = data if isinstance(data, str) else self.stage(part, data)
        recent = replace(record, ledger=replace(record.ledger, answered=answered[archived:]))
        content = {"hushgrad_ledger": FORMAT_VERSION, "record": msgspec.to_builtins(recent), "files": files}
        text = json.dumps(content | {"sha256": _checksum(content)}).encode()
        if len(text) > MAX_LEDGER_BYTES:
            raise StateError(f"the ledger {self._path} has reached its limit of 64 MiB")
        write_atomically(self._path, text, private=True)
        self._answered_bytes = len(answered)
        self._keep_only(set(files.values()))

    def tidy(self) -> None:
        with suppress(StateError):
            self._keep_only(set(read_ledger_file(self._path)[1].values()))

    def _keep_only(self, names: set[str]) -> None:
        # A failure to tidy up must not hide a message that is committed.
        with suppress(OSError):
            for path in self._folder.iterdir():
                stale = _PART.fullmatch(path.name) and path.name not in names
                if stale or _UNFINISHED.fullmatch(path.name):
                    path.unlink()

    @contextmanager
    def _naming_folder(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StateError(f"the state folder {self._folder} cannot be used: {error}") from error

    def stage(self, part: str, data: Part) -> str:
        content = as_array(data).data
        name = f"{part.split()[0]}-{hashlib.sha256(content).hexdigest()}"
        write_atomically(self._folder / name, content, private=True)
        return name


Store: TypeAlias = Memory | FolderStore


def _checked_part(path: Path) -> Bytes:
    kind, _, digest = path.name.partition("-")
    with suppress(FileNotFoundError):
        data = np.fromfile(path, np.uint8)
        if digest == hashlib.sha256(data.data).hexdigest():
            return data
    remedy = _REMEDIES.get(kind, "restore it, or drop the residual with `forget_residual`")
    raise StateError(f"{path} is missing or damaged; {remedy}")


def read_ledger_file(path: Path) -> tuple[Record, dict[str, str]]:
    """A stored record with its latest answered rounds, and the file that holds each part."""
    if not path.exists():
        raise StateError(f"the ledger {path} is missing; {_NEVER_RESET}")
    try:
        if path.stat().st_size > MAX_LEDGER_BYTES:
            raise ValueError("it is larger than 64 MiB")
        content = dict(json.loads(path.read_bytes()))
        if content.pop("sha256") != _checksum(content):
            raise ValueError("its checksum does not match")
        if (version := content["hushgrad_ledger"]) not in (1, FORMAT_VERSION):
            raise StateError(f"the ledger {path} has format version {version!r}; upgrade hushgrad to read it")
        content = ledgers.upgraded(content) if version == 1 else content
        files = dict(content["files"])
        if not all(_PART.fullmatch(name) for name in files.values()):
            raise ValueError("it lists a foreign file")
        return msgspec.convert(content["record"], Record), files
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise StateError(f"the ledger {path} is damaged ({error}); {_NEVER_RESET}") from error


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
