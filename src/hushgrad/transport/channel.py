"""The second channel: a folder or an fsspec URL that holds each rule until it is used."""

import inspect
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from hushgrad.base.files import PathLike
from hushgrad.errors import ChannelError, MessageError
from hushgrad.transport.envelope import ROUND_TAG_BYTES, SEALED_RULE_BYTES

Result = TypeVar("Result")

# One byte more than any rule shows a file that is too long, without reading all of it.
_MOST_READ = SEALED_RULE_BYTES + 1
# A scheme with one slash, or a user and password with no scheme. One letter is a drive on Windows.
_BROKEN_URL = re.compile(r"(?!file:)([a-z][a-z0-9+]+:[/\\]|[^/\\]{2,}(//[^/\\]*)?:.*@)", re.IGNORECASE)
# A URL's host ends at the first of / ? #, so an @ after it means that one of them is in the password.
_CUT_PASSWORD = re.compile(r"://[^/?#]*:[^/?#]*[/?#].*@")


class RuleChannel:
    """No error shows the location's text, or what a back end made of it: a URL may hold a password."""

    def __init__(self, location: PathLike) -> None:
        self._location = _checked(location)
        self._connection: tuple[Any, str] | None = None

    def put(self, round_id: bytes, name: bytes, rule: bytes) -> None:
        def put(system: Any, folder: str) -> None:
            path, unsealed = _path(folder, round_id, name), len(rule) != SEALED_RULE_BYTES
            if unsealed and "file" in _protocols(system):
                return _write_unsealed(Path(path), rule)
            if unsealed and (private := _for_owner_alone(system)):
                system.makedirs(folder, exist_ok=True, **private)
            try:
                system.pipe_file(path, rule)
            except FileNotFoundError:
                _check_bucket(system, folder)
                system.makedirs(folder, exist_ok=True)
                system.pipe_file(path, rule)

        self._run(put)

    def get(self, round_id: bytes, name: bytes) -> bytes:
        def get(system: Any, folder: str) -> bytes | None:
            with suppress(FileNotFoundError):
                return bytes(system.cat_file(_path(folder, round_id, name), start=0, end=_MOST_READ))
            _check_bucket(system, folder)
            return None

        if (rule := self._run(get)) is None:
            raise MessageError(
                "the message's rule is not on the second channel: not there yet, or already used"
            )
        return rule

    def remove(self, round_id: bytes, name: bytes) -> None:
        def remove(system: Any, folder: str) -> None:
            with suppress(FileNotFoundError):
                system.rm_file(_path(folder, round_id, name))

        self._run(remove)

    def remove_round(self, round_id: bytes) -> None:
        """Remove every rule of a round, used or not."""

        def remove_all(system: Any, folder: str) -> None:
            with suppress(FileNotFoundError):
                for path in system.ls(folder, detail=False):
                    if path.rpartition("/")[2].startswith(_prefix(round_id)):
                        system.rm_file(path)

        self._run(remove_all)

    def _run(self, action: Callable[[Any, str], Result]) -> Result:
        import fsspec

        try:
            # A connection of our own, so that a retry does not get the broken one from fsspec's cache.
            self._connection = self._connection or fsspec.url_to_fs(self._location, skip_instance_cache=True)
            # Listings may be cached from before a rule arrived.
            self._connection[0].invalidate_cache()
            return action(*self._connection)
        except Exception as error:  # Each of fsspec's back ends has errors of its own.
            self._connection = None
            cause = _cause(error, self._location)
        # Raised out here, so that no traceback shows the back end's error beside it.
        raise ChannelError(f"the second channel cannot be used: {cause}")


def _checked(location: object) -> str:
    if not isinstance(location, str | os.PathLike) or not (text := str(os.fspath(location))):
        raise ValueError("`rule_channel` must be a folder or an fsspec URL")
    if "://" not in text and _BROKEN_URL.match(text):
        raise ValueError(
            "`rule_channel` looks like a URL, but does not start as one: write two slashes, as in "
            "sftp://host/folder, or put ./ before a folder's name"
        )
    if _CUT_PASSWORD.search(text):
        raise ValueError(
            "the password in `rule_channel` seems to hold /, ? or #, which a URL cannot carry; leave it out, "
            "and give it in fsspec's settings, such as the environment variable FSSPEC_SFTP_PASSWORD"
        )
    return text


def _cause(error: Exception, location: str) -> str:
    """The error's own words, unless they could repeat a part of the URL that is secret."""
    kind = type(error).__name__
    if isinstance(error, ChannelError):
        return str(error)
    if isinstance(error, ImportError) or not re.search("[:@?#]", location.partition("://")[2]):
        return f"{kind}: {error}"
    number = getattr(error, "errno", None)
    return f"{kind}: {os.strerror(number)}" if isinstance(number, int) and number > 0 else kind


def _prefix(round_id: bytes) -> str:
    return f"{round_id[:ROUND_TAG_BYTES].hex()}-"


def _path(folder: str, round_id: bytes, name: bytes) -> str:
    return f"{folder.rstrip('/')}/{_prefix(round_id)}{name.hex()}.rule"


def _protocols(system: Any) -> tuple[str, ...]:
    return (system.protocol,) if isinstance(system.protocol, str) else tuple(system.protocol)


def _check_bucket(system: Any, folder: str) -> None:
    """An object store's paths start with a bucket, not a slash. Making a folder would make the bucket too."""
    bucket = folder.partition("/")[0]
    if bucket and "file" not in _protocols(system) and not system.exists(bucket):
        raise ChannelError("its bucket does not exist; check the name, or create the bucket first")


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
