"""The second channel: a folder or an fsspec URL that holds each rule until it is used."""

import os
from pathlib import Path

from hushgrad.base.files import PathLike
from hushgrad.errors import MessageError
from hushgrad.transport.envelope import ROUND_TAG_BYTES, SEALED_RULE_BYTES
from hushgrad.transport.location import Location


class RuleChannel:
    def __init__(self, location: PathLike) -> None:
        self._location = Location(location, "rule_channel", "the second channel")

    def put(self, round_id: bytes, name: bytes, rule: bytes) -> None:
        file, unsealed = _file(round_id, name), len(rule) != SEALED_RULE_BYTES
        if unsealed and (folder := self._location.local_folder()):
            self._location.run(lambda: _write_unsealed(folder / file, rule))
        else:
            self._location.write(file, rule, private=unsealed)

    def get(self, round_id: bytes, name: bytes) -> bytes:
        if (rule := self._location.read(_file(round_id, name), SEALED_RULE_BYTES)) is None:
            self._location.check()
            raise MessageError(
                "the message's rule is not on the second channel: not there yet, or already used"
            )
        return rule

    def remove(self, round_id: bytes, name: bytes) -> None:
        self._location.remove(_file(round_id, name))

    def remove_round(self, round_id: bytes) -> None:
        """Remove every rule of a round, used or not."""
        for file in self._location.names():
            if file.startswith(_prefix(round_id)):
                self._location.remove(file)


def _prefix(round_id: bytes) -> str:
    return f"{round_id[:ROUND_TAG_BYTES].hex()}-"


def _file(round_id: bytes, name: bytes) -> str:
    return f"{_prefix(round_id)}{name.hex()}.rule"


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
