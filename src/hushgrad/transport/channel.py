"""The second channel: a folder or an fsspec URL that holds each rule until it is used."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hushgrad.errors import ChannelError, MessageError
from hushgrad.files import PathLike
from hushgrad.transport.envelope import SEALED_RULE_BYTES


class RuleChannel:
    def __init__(self, location: PathLike) -> None:
        if not isinstance(location, str | os.PathLike) or not os.fspath(location):
            raise ValueError("rule_channel must be a folder or an fsspec URL")
        self._location = os.fspath(location)
        self._connection: tuple[Any, str] | None = None

    def put(self, name: bytes, rule: bytes) -> None:
        with self._reach(name) as (system, path):
            try:
                system.pipe_file(path, rule)
            except FileNotFoundError:
                system.makedirs(path.rpartition("/")[0], exist_ok=True)
                system.pipe_file(path, rule)

    def get(self, name: bytes) -> bytes:
        with self._reach(name) as (system, path), suppress(FileNotFoundError):
            # Listings may be cached from before the rule arrived.
            system.invalidate_cache()
            return bytes(system.cat_file(path, start=0, end=SEALED_RULE_BYTES + 1))
        raise MessageError("the message's rule is not on the second channel: not there yet, or already used")

    def remove(self, name: bytes) -> None:
        with self._reach(name) as (system, path), suppress(FileNotFoundError):
            system.rm_file(path)

    @contextmanager
    def _reach(self, name: bytes) -> Iterator[tuple[Any, str]]:
        import fsspec

        try:
            # A connection of our own, so that a retry does not get the broken one from fsspec's cache.
            self._connection = self._connection or fsspec.url_to_fs(self._location, skip_instance_cache=True)
            system, folder = self._connection
            yield system, f"{folder.rstrip('/')}/{name.hex()}.rule"
        except Exception as error:  # Each of fsspec's back ends has errors of its own.
            self._connection = None
            # The URL stays out of the message, as it may hold a password.
            raise ChannelError(
                f"the second channel cannot be used: {type(error).__name__}: {error}"
            ) from error
