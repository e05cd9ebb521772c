"""The second channel: a folder or an fsspec URL that holds each rule until it is used."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hushgrad.base.files import PathLike
from hushgrad.errors import ChannelError, MessageError
from hushgrad.transport.envelope import ROUND_TAG_BYTES, SEALED_RULE_BYTES

# One byte more than any rule shows a file that is too long, without reading all of it.
_MOST_READ = SEALED_RULE_BYTES + 1


def _prefix(round_id: bytes) -> str:
    return f"{round_id[:ROUND_TAG_BYTES].hex()}-"


def _path(folder: str, round_id: bytes, name: bytes) -> str:
    return f"{folder.rstrip('/')}/{_prefix(round_id)}{name.hex()}.rule"


class RuleChannel:
    def __init__(self, location: PathLike) -> None:
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise ValueError("rule_channel must be a folder or an fsspec URL")
        self._location = os.fspath(location)
        self._connection: tuple[Any, str] | None = None

    def put(self, round_id: bytes, name: bytes, rule: bytes) -> None:
        with self._reach() as (system, folder):
            path = _path(folder, round_id, name)
            try:
                system.pipe_file(path, rule)
            except FileNotFoundError:
                system.makedirs(folder, exist_ok=True)
                system.pipe_file(path, rule)

    def get(self, round_id: bytes, name: bytes) -> bytes:
        with self._reach() as (system, folder), suppress(FileNotFoundError):
            return bytes(system.cat_file(_path(folder, round_id, name), start=0, end=_MOST_READ))
        raise MessageError("the message's rule is not on the second channel: not there yet, or already used")

    def remove(self, round_id: bytes, name: bytes) -> None:
        with self._reach() as (system, folder), suppress(FileNotFoundError):
            system.rm_file(_path(folder, round_id, name))

    def remove_round(self, round_id: bytes) -> None:
        """Remove every rule of a round, used or not."""
        with self._reach() as (system, folder), suppress(FileNotFoundError):
            for path in system.ls(folder, detail=False):
                if path.rpartition("/")[2].startswith(_prefix(round_id)):
                    system.rm_file(path)

    @contextmanager
    def _reach(self) -> Iterator[tuple[Any, str]]:
        import fsspec

        try:
            # A connection of our own, so that a retry does not get the broken one from fsspec's cache.
            self._connection = self._connection or fsspec.url_to_fs(self._location, skip_instance_cache=True)
            # Listings may be cached from before a rule arrived.
            self._connection[0].invalidate_cache()
            yield self._connection
        except Exception as error:  # Each of fsspec's back ends has errors of its own.
            self._connection = None
            # The URL stays out of the message, as it may hold a password.
            raise ChannelError(
                f"the second channel cannot be used: {type(error).__name__}: {error}"
            ) from error
