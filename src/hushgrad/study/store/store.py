"""The folder or fsspec URL through which a study's parties write to each other. It is not trusted."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeAlias

from hushgrad.base.files import PathLike
from hushgrad.errors import ChannelError
from hushgrad.transport.location import Location

# The coordinator writes a party's request and notice. The party writes its reply, and that it is present.
Slot: TypeAlias = Literal["request", "notice", "reply", "present"]

# Room for a model of 60 million values. A larger file is no letter, and is not read.
MAX_LETTER_BYTES = 1 << 28
# Sixteen digits for the two correspondents, and sixteen of the study's digest.
_BOX = re.compile(r"[0-9a-f]{16}-[0-9a-f]{16}")


class Store:
    """Each party has a box, with one file for each slot. Any method can raise `ChannelError`.

    A write need not be atomic, since a part of a letter does not open.
    """

    def __init__(self, via: PathLike) -> None:
        self._location = Location(via, "via", "the store")

    def prepare(self) -> None:
        """Make the folder if need be. This is where a wrong address or password shows."""
        self._location.prepare()

    def holds(self, path: Path) -> bool:
        """Whether a local path lies in the store. A store that cannot be reached is not local."""
        with suppress(ChannelError):
            folder = self._location.local_folder()
            return folder is not None and path.resolve().is_relative_to(folder.resolve())
        return False

    def boxes(self, slot: Slot) -> list[str]:
        """Every box, of any study, that has a file in this slot."""
        split = (name.partition(".") for name in self._location.names())
        return sorted(box for box, _, ending in split if ending == slot and is_box(box))

    def read(self, box: str, slot: Slot) -> bytes | None:
        """The file's bytes, which are empty for what cannot be a letter. None if there is no file."""
        return self._location.read(_file(box, slot), MAX_LETTER_BYTES)

    def write(self, box: str, slot: Slot, letter: bytes) -> None:
        self._location.write(_file(box, slot), letter)

    def remove(self, box: str, *slots: Slot) -> None:
        """A folder may let only a file's owner remove it. Such a file stays until its owner does."""
        for slot in slots:
            self._location.remove(_file(box, slot), if_allowed=True)


def is_box(name: str) -> bool:
    return bool(_BOX.fullmatch(name))


def _file(box: str, slot: Slot) -> str:
    if not is_box(box):
        raise ChannelError("this is not the name of a box")
    return f"{box}.{slot}"
