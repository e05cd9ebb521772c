"""The second channel: a folder or an fsspec URL that holds each rule until it is used."""

import inspect
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from hushgrad.base.files import PathLike
from hushgrad.errors import MessageError
from hushgrad.transport.envelope import ROUND_TAG_BYTES, SEALED_RULE_BYTES
from hushgrad.transport.location import Location, check_bucket, is_local

# One byte more than any rule shows a file that is too long, without reading all of it.
_MOST_READ = SEALED_RULE_BYTES + 1


class RuleChannel:
    def __init__(self, location: PathLike) -> None:
        self._location = Location(location, "rule_channel", "the second channel")

    def put(self, round_id: bytes, name: bytes, rule: bytes) -> None:
        def put(system: Any, folder: str) -> None:
            path, unsealed = _path(folder, round_id, name), len(rule) != SEALED_RULE_BYTES
            if unsealed and is_local(system):
                return _write_unsealed(Path(path), rule)
            if unsealed and (private := _for_owner_alone(system)):
                system.makedirs(folder, exist_ok=True, **private)
            try:
                system.pipe_file(path, rule)
            except FileNotFoundError:
                check_bucket(system, folder)
                system.makedirs(folder, exist_ok=True)
                system.pipe_file(path, rule)

        self._location.run(put)

    def get(self, round_id: bytes, name: bytes) -> bytes:
        def get(system: Any, folder: str) -> bytes | None:
            with suppress(FileNotFoundError):
                return bytes(system.cat_file(_path(folder, round_id, name), start=0, end=_MOST_READ))
            check_bucket(system, folder)
            return None

        if (rule := self._location.run(get)) is None:
            raise MessageError(
                "the message's rule is not on the second channel: not there yet, or already used"
            )
        return rule

    def remove(self, round_id: bytes, name: bytes) -> None:
        def remove(system: Any, folder: str) -> None:
            with suppress(FileNotFoundError):
                system.rm_file(_path(folder, round_id, name))

        self._location.run(remove)

    def remove_round(self, round_id: bytes) -> None:
        """Remove every rule of a round, used or not."""

        def remove_all(system: Any, folder: str) -> None:
            with suppress(FileNotFoundError):
                for path in system.ls(folder, detail=False):
                    if path.rpartition("/")[2].startswith(_prefix(round_id)):
                        system.rm_file(path)

        self._location.run(remove_all)


def _prefix(round_id: bytes) -> str:
    return f"{round_id[:ROUND_TAG_BYTES].hex()}-"


def _path(folder: str, round_id: bytes, name: bytes) -> str:
    return f"{folder.rstrip('/')}/{_prefix(round_id)}{name.hex()}.rule"


def _for_owner_alone(system: Any) -> dict[str, int]:
    """The argument that makes a new folder private, under the name that either SFTP back end gives it."""
    accepted = inspect.signature(system.makedirs).parameters
    return {name: 0o700 for name in ("permissions", "mode") if name in accepted}


def _write_unsealed(path: Path, rule: bytes) -> None:
    """An unsealed rule opens its message, so only those who may read its folder may read it."""
    _make_folder(path.parent)
    folder = path.parent.stat()
    mode = 0o600 | folder.st_mode & 0o044
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(rule)
        if os.name == "posix" and folder.st_uid != os.getuid():
            # The folder's owner must read it too, and can only as one of those whom the folder lets in.
            os.fchmod(file.fileno(), mode | (folder.st_mode & 0o011) << 2)


def _make_folder(folder: Path) -> None:
    """A new folder is open to its parent's group at most, and never to everyone."""
    if not folder.is_dir():
        _make_folder(folder.parent)
        parent = folder.parent.stat().st_mode
        folder.mkdir(0o700 if parent & 0o007 else 0o700 | parent & 0o070, exist_ok=True)
