"""A folder or an fsspec URL. Each back end acts as a folder does, no call hangs, and no password shows."""

import inspect
import os
import re
import stat
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

from hushgrad.base.files import PathLike
from hushgrad.errors import ChannelError

Result = TypeVar("Result")

# A scheme with one slash, or a user and password with no scheme. One letter is a drive on Windows.
_BROKEN_URL = re.compile(r"(?!file:)([a-z][a-z0-9+]+:[/\\]|[^/\\]{2,}(//[^/\\]*)?:.*@)", re.IGNORECASE)
# A URL's host ends at the first of / ? #, so an @ after it means that one of them is in the password.
_CUT_PASSWORD = re.compile(r"://[^/?#]*:[^/?#]*[/?#].*@")
# A server's address with a user's name, a port and a path, in which nothing is secret.
_PLAIN_LOGIN = re.compile(r"(sftp|ssh|ftp|smb)://[^:?#/]*@[^:?#/@]*(:\d+)?(/[^:?#@]*)?")
# A call has this many seconds, and one more for each so many bytes that it moves. A login has double.
CALL_SECONDS, _BYTES_A_SECOND = 15.0, 50_000
# What servers answer to a write in a folder that is not there.
_NO_FOLDER = FileNotFoundError, PermissionError
# Someone may have put a link or a pipe in a file's place.
_READ_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


class Location:
    """The files of one folder. Any failure is a `ChannelError`, and the next call connects again.

    No error shows the location's text, or what a back end made of it: a URL may hold a password. Errors
    speak of the `setting` that gave the location, and call the place by `noun`.
    """

    def __init__(self, location: PathLike, setting: str, noun: str) -> None:
        self._text, self._noun = _checked(location, setting), noun
        self._connection: tuple[Any, str] | None = None

    def prepare(self) -> None:
        """Make the folder if need be. This is where a wrong address or password shows."""
        self._run(_make_folder)

    def check(self) -> None:
        """Fail if a file is missing only because the whole bucket is."""
        self._run(_check_bucket)

    def local_folder(self) -> Path | None:
        """None for a server, which is not contacted."""
        if re.match(r"(?!file:|local:)\w+://", self._text):
            return None
        return self._run(lambda system, folder: Path(folder) if _is_local(system) else None)

    def names(self) -> list[str]:
        with suppress(FileNotFoundError):
            paths = self._run(
                lambda system, folder: system.ls(folder, detail=False), passing=FileNotFoundError
            )
            return [path.rpartition("/")[2] for path in paths]
        return []

    def read(self, name: str, most: int) -> bytes | None:
        """Empty for what is no plain file, or has over `most` bytes. None if there is no such name."""

        def read(system: Any, path: str) -> bytes:
            if not _is_local(system):
                return bytes(system.cat_file(path))
            with open(path, "rb", opener=lambda name, flags: os.open(name, flags | _READ_FLAGS)) as file:
                return file.read(size)

        with suppress(FileNotFoundError):
            size = self._run(_plain_size, name, passing=FileNotFoundError)
            return self._run(read, name, size, FileNotFoundError) if 0 < size <= most else b""
        return None

    def write(self, name: str, content: bytes, private: bool = False) -> None:
        """A `private` file on a server gets a folder for its owner alone, where the back end can make one."""

        def write(system: Any, path: str) -> None:
            if not _is_local(system):
                return system.pipe_file(path, content)  # type: ignore[no-any-return]
            # Always a new file: writing through a planted link could destroy a key or a ledger.
            Path(path).unlink(missing_ok=True)
            with Path(path).open("xb") as file:
                file.write(content)

        if private:
            self._run(lambda system, folder: _make_folder(system, folder, private))
        with suppress(*_NO_FOLDER):
            return self._run(write, name, len(content), _NO_FOLDER)
        self.prepare()
        self._run(write, name, len(content))

    def remove(self, name: str, if_allowed: bool = False) -> None:
        harmless = (FileNotFoundError, PermissionError) if if_allowed else (FileNotFoundError,)
        with suppress(*harmless):
            self._run(lambda system, path: system.rm_file(path), name, passing=harmless)

    def run(self, action: Callable[[], object]) -> None:
        """Do something in the `local_folder`, with the same deadline and errors as any other call."""
        self._run(lambda *_: action())

    def _run(
        self, action: Callable[[Any, str], Result], name: str = "", size: int = 0, passing: Any = ()
    ) -> Result:
        """Call `action` with the file system and the path of `name`. Errors of the types `passing` pass."""
        from hushgrad.transport import back_ends  # fsspec is slow to load

        def act() -> Result:
            path = f"{folder.rstrip('/')}/{name}" if name else folder
            # Listings may be cached from before a file arrived.
            system.invalidate_cache()
            with back_ends.usual_errors(system, path):
                return action(system, path)

        # A call takes the connection with it, so one that never returns shares it with no other.
        connection, self._connection = self._connection, None
        try:
            connection = connection or _within(2 * CALL_SECONDS, lambda: back_ends.connect(self._text))
            system, folder = connection
            result = _within(CALL_SECONDS + size / _BYTES_A_SECOND, act)
        except Exception as error:  # Each of fsspec's back ends has errors of its own.
            if connection and isinstance(error, passing):
                self._connection = connection
                raise
            if connection and isinstance(error, _Silence):
                back_ends.abandon(system)
            cause = _cause(error, self._text)
        else:
            self._connection = connection
            return result
        # Raised out here, so that no traceback shows the back end's error beside it.
        raise ChannelError(f"{self._noun} cannot be used: {cause}")


class _Silence(ChannelError):
    """A call missed its deadline."""


def _within(seconds: float, call: Callable[[], Result]) -> Result:
    """Few back ends can break off a call, so it gets a thread that can be left behind, even at exit."""
    outcome: Future[Result] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    if not wait([outcome], seconds).done:
        raise _Silence(f"it gave no answer in {seconds:,.0f} s")
    return outcome.result()


def _is_local(system: Any) -> bool:
    return "file" in ((system.protocol,) if isinstance(system.protocol, str) else system.protocol)


def _plain_size(system: Any, path: str) -> int:
    if _is_local(system):
        status = Path(path).lstat()
        return status.st_size if stat.S_ISREG(status.st_mode) else 0
    about = system.info(path)
    return int(about["size"]) if about["type"] == "file" else 0


def _check_bucket(system: Any, folder: str) -> None:
    """An object store's paths start with a bucket, not a slash. Making a folder would make the bucket too."""
    bucket = folder.partition("/")[0]
    if bucket and not _is_local(system) and not system.exists(bucket):
        raise ChannelError(
            "its bucket does not exist; check the name and the credentials, or create it first"
        )


def _make_folder(system: Any, folder: str, private: bool = False) -> None:
    # The two SFTP back ends have different names for the folder's mode.
    accepted = inspect.signature(system.makedirs).parameters if private else ()
    mode = {name: 0o700 for name in ("permissions", "mode") if name in accepted}
    if private and not mode:
        return
    _check_bucket(system, folder)
    with suppress(Exception):
        system.makedirs(folder, exist_ok=True, **mode)
        return
    # Some back ends fail on a level that another party makes first, and some servers make one at a time.
    for level in accumulate(folder.split("/"), "{}/{}".format):
        with suppress(Exception):
            system.makedirs(level or "/", exist_ok=True, **mode)
    system.invalidate_cache()  # a cached listing would hide what the other party made
    system.makedirs(folder, exist_ok=True, **mode)


def _checked(location: object, setting: str) -> str:
    if not isinstance(location, str | os.PathLike) or not (text := str(os.fspath(location))):
        raise ValueError(f"`{setting}` must be a folder or an fsspec URL")
    if "://" not in text and _BROKEN_URL.match(text):
        raise ValueError(
            f"`{setting}` looks like a URL, but does not start as one: write two slashes, as in "
            "sftp://host/folder, or put ./ before a folder's name"
        )
    if _CUT_PASSWORD.search(text):
        raise ValueError(
            f"the password in `{setting}` seems to hold /, ? or #, which a URL cannot carry; leave it out, "
            "and give it in fsspec's settings, such as the environment variable FSSPEC_SFTP_PASSWORD"
        )
    return text


def _cause(error: Exception, location: str) -> str:
    """The error's own words, unless they could repeat a part of the URL that is secret."""
    kind = type(error).__name__
    if isinstance(error, ChannelError):
        return str(error)
    secret = re.search("[:@?#]", location.partition("://")[2]) and not _PLAIN_LOGIN.fullmatch(location)
    if isinstance(error, ImportError) or not secret:
        return f"{kind}: {error}"
    number = getattr(error, "errno", None)
    return f"{kind}: {os.strerror(number)}" if isinstance(number, int) and number > 0 else kind
