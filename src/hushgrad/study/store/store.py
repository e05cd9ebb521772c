"""The folder or fsspec URL through which a study's parties write to each other. It is not trusted."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeAlias

from hushgrad.base.files import PathLike
from hushgrad.errors import ChannelError
from hushgrad.transport.location import Location, check_bucket, is_local

# The coordinator writes a party's request and notice. The party writes its reply, and that it is present.
Slot: TypeAlias = Literal["request", "notice", "reply", "present"]

# Room for a model of 60 million values. A larger file is no letter, and is not read.
MAX_LETTER_BYTES = 1 << 28
# Sixteen digits for the two correspondents, and sixteen of the study's digest.
_BOX = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}")
# Someone may have put a link or a pipe in a letter's place.
_READ_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class Store:
    """Each party has a box, with one file for each slot. Any method can raise `ChannelError`.

    A write need not be atomic, since a part of a letter does not open.
    """

    def __init__(self, via: PathLike) -> None:
        self._location = Location(via, "via", "the store")

    def prepare(self) -> None:
        """Make the folder if need be. This is where a wrong address or password shows."""

        def prepare(system: Any, folder: str) -> None:
            check_bucket(system, folder)
            system.makedirs(folder, exist_ok=True)

        self._location.run(prepare)

    def holds(self, path: Path) -> bool:
        """Whether a local path lies in the store. A store that cannot be reached is not local."""

        def holds(system: Any, folder: str) -> bool:
            return is_local(system) and path.resolve().is_relative_to(Path(folder).resolve())

        with suppress(ChannelError):
            return self._location.run(holds)
        return False

    def boxes(self, slot: Slot) -> list[str]:
        """Every box, of any study, that has a file in this slot."""

        def names(system: Any, folder: str) -> list[str]:
            with suppress(FileNotFoundError):
                return [path.rpartition("/")[2] for path in system.ls(folder, detail=False)]
            return []

        split = (name.partition(".") for name in self._location.run(names))
        return sorted(box for box, _, ending in split if ending == slot and is_box(box))

    def read(self, box: str, slot: Slot) -> bytes | None:
        """The file's bytes, which are empty for what cannot be a letter. None if there is no file."""

        def read(system: Any, folder: str) -> bytes | None:
            path = _path(folder, box, slot)
            with suppress(FileNotFoundError):
                if is_local(system):
                    return _read_local(Path(path))
                about = system.info(path)
                fits = about["type"] == "file" and about["size"] <= MAX_LETTER_BYTES
                return bytes(system.cat_file(path)) if fits else b""
            return None

        return self._location.run(read)

    def write(self, box: str, slot: Slot, letter: bytes) -> None:
        def write(system: Any, folder: str) -> None:
            path = _path(folder, box, slot)
            try:
                _replace(system, path, letter)
            except FileNotFoundError:
                check_bucket(system, folder)
                system.makedirs(folder, exist_ok=True)
                _replace(system, path, letter)

        self._location.run(write)

    def remove(self, box: str, *slots: Slot) -> None:
        """A folder may let only a file's owner remove it. Such a file stays until its owner does."""

        def remove(system: Any, folder: str) -> None:
            for slot in slots:
                with suppress(FileNotFoundError, PermissionError):
                    system.rm_file(_path(folder, box, slot))

        self._location.run(remove)


def is_box(name: str) -> bool:
    return bool(_BOX.fullmatch(name))


def _path(folder: str, box: str, slot: Slot) -> str:
    if not is_box(box):
        raise ValueError("this is not the name of a box")
    return f"{folder.rstrip('/')}/{box}.{slot}"


def _read_local(path: Path) -> bytes:
    if not stat.S_ISREG(path.lstat().st_mode):
        return b""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _READ_FLAGS)) as file:
        size = os.fstat(file.fileno()).st_size
        return file.read(size) if size <= MAX_LETTER_BYTES else b""


def _replace(system: Any, path: str, letter: bytes) -> None:
    if not is_local(system):
        system.pipe_file(path, letter)
        return
    # Always a new file: writing through a planted link could destroy a key or a ledger.
    Path(path).unlink(missing_ok=True)
    with Path(path).open("xb") as file:
        file.write(letter)
