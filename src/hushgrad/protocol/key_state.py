"""Which folder is a key's one state. With two, it would answer one round twice under one mask.

The choice is recorded beside the key file, which survives another home folder, and under the user's
configuration folder, which catches a copied key file. A mark in the state lets it be moved. The choice
binds from the first answer on, so a typo on a first try costs nothing.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeVar

import msgspec

from hushgrad.base.files import PathLike, read_at_most, write_atomically
from hushgrad.errors import StateError
from hushgrad.protocol.state import Memory
from hushgrad.transport.envelope import MAX_OVERHEAD
from hushgrad.transport.keys import PublicKey, SecretKey


class _Choice(msgspec.Struct, frozen=True):
    key: str
    folder: str  # absolute, or relative to the file that holds this
    used: bool


class _Mark(msgspec.Struct, frozen=True):
    key_file: str
    used: bool


_Note = TypeVar("_Note", _Choice, _Mark)


def user_folder() -> Path:
    """The user's configuration folder for hushgrad."""
    import typer

    return Path(typer.get_app_dir("hushgrad"))


def state_of(
    key_file: Path, key: PublicKey, given: Path | None, use: Literal["study", "sender"], default: Path
) -> Path:
    """The absolute path of a key's one state folder for this use. It is made and recorded if it is new.

    Args:
        key_file: The file of the secret key.
        key: Its public half.
        given: The folder that the user named, if any.
        use: What the state is for. A key has one for each.
        default: The folder to take if none is given or recorded.

    Raises:
        StateError: The key has answered from another folder, or its state is lost.
    """
    records = _Records(key_file.expanduser().resolve(), key.fingerprint, use)
    with records.locked():
        chosen = records.read()
        in_use = [folder for folder in chosen if records.is_used(folder)]
        folder = (given or next(iter([*in_use, *chosen]), default)).expanduser().resolve()
        if in_use and folder != in_use[0]:
            raise StateError(
                f"the key {key_file} keeps its state in {in_use[0]}, and a second one in {folder} would "
                "forget what it has sent and spent; give that folder as `state`, or move it to the new place"
            )
        if not records.is_used(folder) and (lost := next(filter(chosen.get, chosen), None)):
            raise StateError(
                f"the key {key_file} kept its state in {lost}, which is no longer there; if it was moved, "
                "give its new place as `state`, and if it is lost, make a new key"
            )
        records.write(folder, records.is_used(folder) or _has_signed_in(folder, key))
    return folder


def sender_state(given: Path | None, member_key: Path | None) -> Path:
    """The state folder of a sender or a keeper. By default it is one for each user, wherever they stand.

    Args:
        given: The folder that the user named, if any.
        member_key: The file of its secret key, if that serves in a group.
    """
    default = user_folder() / "sender"
    if member_key is None:
        return given or default
    return state_of(member_key, SecretKey.load(member_key).public_key, given, "sender", default)


def note_answer(state: PathLike | Memory | None, key: PublicKey) -> None:
    """Bind a key to the folder that `state_of` gave, just before it answers from there or from within it.

    Args:
        state: The state of a sender or keeper. One that `state_of` has not marked is left alone.
        key: The public half of its identity.

    Raises:
        StateError: Another process has since given the key another folder.
    """
    if state is None or isinstance(state, Memory):
        return
    own = Path(state).expanduser().resolve()
    for folder in (own, *own.parents):
        uses = [
            _Records(Path(mark.key_file), key.fingerprint, use)
            for use in ("study", "sender")
            if (mark := _read(_mark_file(folder, key.fingerprint, use), _Mark))
        ]
        if any(records.is_used(folder) or records.bind(folder) for records in uses):
            return
        if uses:
            raise StateError(f"this key's state is no longer {folder}: it has since been given another")


class _Records:
    """The two records of one key's folder for one use, and its marks."""

    def __init__(self, key_file: Path, key: str, use: str) -> None:
        self._key_file, self._key, self._use = key_file, key, use
        self._per_user = user_folder() / "keys" / f"{key}.{use}-state"
        self._beside = key_file.with_name(f"{key_file.name}.{use}-state")

    @contextmanager
    def locked(self) -> Iterator[None]:
        from filelock import FileLock

        with ExitStack() as stack:
            with suppress(OSError):  # a service may have no home folder that it can write
                self._per_user.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                stack.enter_context(FileLock(self._per_user.with_name("lock"), mode=0o600))
            yield

    def read(self) -> dict[Path, bool]:
        """Each recorded folder, and whether the key has answered from it."""
        chosen: dict[Path, bool] = {}
        for path in (self._per_user, self._beside):
            if (choice := _read(path, _Choice)) and choice.key == self._key:
                folder = (path.parent / choice.folder).resolve()
                chosen[folder] = choice.used or chosen.get(folder, False)
        return chosen

    def is_used(self, folder: Path) -> bool:
        mark = _read(_mark_file(folder, self._key, self._use), _Mark)
        return mark is not None and mark.used

    def bind(self, folder: Path) -> bool:
        with self.locked():
            if current := self.read().keys() <= {folder}:
                self.write(folder, used=True)
            return current

    def write(self, folder: Path, used: bool) -> None:
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _write(_mark_file(folder, self._key, self._use), _Mark(str(self._key_file), used))
        except OSError as error:
            raise StateError(f"the state folder {folder} cannot be used: {error}") from error
        relative = (
            os.path.relpath(folder, self._beside.parent) if folder.drive == self._beside.drive else folder
        )
        for path, spelling in ((self._per_user, folder), (self._beside, relative)):
            with suppress(OSError):  # keys are often mounted read-only
                _write(path, _Choice(self._key, str(spelling), used))


def _mark_file(folder: Path, key: str, use: str) -> Path:
    return folder / f"key-{key}.{use}"


def _has_signed_in(folder: Path, key: PublicKey) -> bool:
    """Whether a state that has no mark of the key holds a message or an answer of it."""
    # A study's state has a folder for each ledger.
    patterns = (f"{inner}{kind}-{'?' * 64}" for inner in ("", "*/") for kind in ("message", "answer"))
    stored = (path for pattern in patterns for path in folder.glob(pattern))
    return any(key.signer in read_at_most(path, MAX_OVERHEAD) for path in stored)


def _read(path: Path, kind: type[_Note]) -> _Note | None:
    try:
        return msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    except msgspec.DecodeError as error:
        raise StateError(f"{path} is damaged ({error}); restore it, or make a new key") from error


def _write(path: Path, note: _Note) -> None:
    if note != _read(path, type(note)):
        write_atomically(path, msgspec.json.encode(note))
