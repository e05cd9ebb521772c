"""Writing files so that a crash leaves the old content or the new, never a part."""

import errno
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

if TYPE_CHECKING:
    from hushgrad.base.buffers import Buffer

PathLike: TypeAlias = str | os.PathLike[str]


@contextmanager
def atomic_file(path: PathLike, private: bool = False, overwrite: bool = True) -> Iterator[BinaryIO]:
    """A file that appears at `path`, whole and on disk, when the block ends. `private` is for its owner.

    A symbolic link, a pipe or a device such as /dev/stdout is written through, and stays what it is.
    """
    target = Path(path)
    if overwrite and (target.is_fifo() or target.is_char_device()):
        with target.open("wb") as stream:
            yield (content := io.BytesIO())
            stream.write(content.getbuffer())
        return
    if overwrite and target.exists() and not (target.is_file() or target.is_dir()):
        raise OSError(errno.EINVAL, "A disk or a socket cannot be an output", str(target))
    with _replacing(target, 0o600 if private else 0o666, overwrite) as file:
        yield file


@contextmanager
def _replacing(named: Path, mode: int, overwrite: bool) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(named)) if overwrite else named
    partial = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.partial")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if overwrite:
            partial.replace(target)
        else:
            _move_to_new_name(partial, target)
    except OSError as error:
        if error.filename == str(partial):
            raise OSError(error.errno, error.strerror, str(named)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(target.parent)


def _move_to_new_name(partial: Path, target: Path) -> None:
    """Raise `FileExistsError` rather than replace a file, even one that another process has just made."""
    try:
        target.hardlink_to(partial)
    except OSError:
        # FAT and many network drives have no hard links. An empty file holds the name meanwhile.
        target.touch(0o600, exist_ok=False)
        partial.replace(target)


def write_atomically(path: PathLike, data: "Buffer", private: bool = False, overwrite: bool = True) -> None:
    with atomic_file(path, private, overwrite) as file:
        file.write(data)


def read_at_most(path: PathLike, limit: int) -> bytes:
    """The start of a file. A huge file costs no more than `limit`, and a small one no more than its size."""
    with Path(path).open("rb") as file:
        return file.read(min(limit, os.fstat(file.fileno()).st_size or limit))


def sync_folder(folder: Path) -> None:
    """Put a folder's list of names on disk, where that can be asked for.

    It cannot on Windows, on some network drives, or for a folder that may be written but not listed.
    """
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP):
            raise
