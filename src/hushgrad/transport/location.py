"""A folder or an fsspec URL, used so that its password is never shown."""

import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

from hushgrad.base.files import PathLike
from hushgrad.errors import ChannelError

Result = TypeVar("Result")

# A scheme with one slash, or a user and password with no scheme. One letter is a drive on Windows.
_BROKEN_URL = re.compile(r"(?!file:)([a-z][a-z0-9+]+:[/\\]|[^/\\]{2,}(//[^/\\]*)?:.*@)", re.IGNORECASE)
# A URL's host ends at the first of / ? #, so an @ after it means that one of them is in the password.
_CUT_PASSWORD = re.compile(r"://[^/?#]*:[^/?#]*[/?#].*@")


class Location:
    """No error shows the location's text, or what a back end made of it: a URL may hold a password.

    Errors speak of the `setting` that gave the location, and call the place by `noun`.
    """

    def __init__(self, location: PathLike, setting: str, noun: str) -> None:
        self._text, self._noun = _checked(location, setting), noun
        self._connection: tuple[Any, str] | None = None

    def run(self, action: Callable[[Any, str], Result]) -> Result:
        """Call `action` with the file system and the folder. Any failure becomes a `ChannelError`."""
        import fsspec

        try:
            # A connection of our own, so that a retry does not get the broken one from fsspec's cache.
            self._connection = self._connection or fsspec.url_to_fs(self._text, skip_instance_cache=True)
            # Listings may be cached from before a file arrived.
            self._connection[0].invalidate_cache()
            return action(*self._connection)
        except Exception as error:  # Each of fsspec's back ends has errors of its own.
            self._connection = None
            cause = _cause(error, self._text)
        # Raised out here, so that no traceback shows the back end's error beside it.
        raise ChannelError(f"{self._noun} cannot be used: {cause}")


def is_local(system: Any) -> bool:
    return "file" in ((system.protocol,) if isinstance(system.protocol, str) else system.protocol)


def check_bucket(system: Any, folder: str) -> None:
    """An object store's paths start with a bucket, not a slash. Making a folder would make the bucket too."""
    bucket = folder.partition("/")[0]
    if bucket and not is_local(system) and not system.exists(bucket):
        raise ChannelError("its bucket does not exist; check the name, or create the bucket first")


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
    if isinstance(error, ImportError) or not re.search("[:@?#]", location.partition("://")[2]):
        return f"{kind}: {error}"
    number = getattr(error, "errno", None)
    return f"{kind}: {os.strerror(number)}" if isinstance(number, int) and number > 0 else kind
