"""Writing files so that a crash leaves the old content or the new, never a part."""

import errno
import io
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, TypeAlias

if TYPE_CHECKING:
    from hushgrad.base.buffers import Buffer

PathLike: TypeAlias = str | os.PathLike[str]

# On Windows a virus scanner or an indexer holds a new file for a moment, and it cannot be moved meanwhile.
_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0, 2.0)
_scratch_folders: list[Path] = []


def at_home(path: PathLike) -> str:
    """With `~` expanded. `Path.expanduser` fails on a name such as Excel's ~$table.xlsx."""
    return os.path.expanduser(path)  # noqa: PTH111


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that ends with the block. Nothing reads it after a crash, so no write waits for the disk."""
    from tempfile import TemporaryDirectory

    with TemporaryDirectory() as name:
        _scratch_folders.append(folder := Path(name).resolve())
        try:
            yield folder
        finally:
            _scratch_folders.remove(folder)


@contextmanager
def atomic_file(path: PathLike, private: bool = False, overwrite: bool = True) -> Iterator[BinaryIO]:
    """A file that appears at `path`, whole and on disk, when the block ends. `private` is for its owner.

    A symbolic link, a pipe or a device such as /dev/stdout is written through, and stays what it is.
    """
    target = Path(path)
    if overwrite and (target.is_fifo() or target.is_char_device()):
        with naming(target), target.open("wb") as stream:
            yield (content := io.BytesIO())
            stream.write(content.getbuffer())
        return
    if overwrite and target.exists() and not (target.is_file() or target.is_dir()):
        raise OSError(errno.EINVAL, "A disk or a socket cannot be an output", str(target))
    with _replacing(target, 0o600 if private else 0o666, overwrite) as file:
        yield file


@contextmanager
def naming(path: PathLike, stand_in: Path | None = None) -> Iterator[None]:
    """Give `path` to an `OSError` that names no file, as that of a full disk does not, or only `stand_in`."""
    try:
        yield
    except OSError as error:
        if error.errno and error.filename in (None, stand_in and str(stand_in)):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


@contextmanager
def _replacing(named: Path, mode: int, overwrite: bool) -> Iterator[BinaryIO]:
    target = Path(os.path.realpath(named)) if overwrite else named
    partial = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.partial")
    lasting = not any(map(target.is_relative_to, _scratch_folders))
    try:
        with naming(named, partial):
            with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                yield file
                file.flush()
                if lasting:
                    _sync(file.fileno())
            (_move if overwrite else _move_to_new_name)(partial, target)
            if lasting:
                sync_folder(target.parent)
    finally:
        with suppress(OSError):
            partial.unlink()


def _move(partial: Path, target: Path) -> None:
    for pause in _PAUSES:
        with suppress(PermissionError):
            partial.replace(target)
            return
        time.sleep(pause)
    partial.replace(target)


def _move_to_new_name(partial: Path, target: Path) -> None:
    """Raise `FileExistsError` rather than replace a file, even one that another process has just made."""
    try:
        target.hardlink_to(partial)
    except OSError:
        # FAT and many network drives have no hard links. An empty file holds the name meanwhile.
        target.touch(0o600, exist_ok=False)
        _move(partial, target)


def write_atomically(path: PathLike, data: "Buffer", private: bool = False, overwrite: bool = True) -> None:
    with atomic_file(path, private, overwrite) as file:
        file.write(data)


def read_at_most(path: PathLike, limit: int) -> bytes:
    """The start of a file. A huge file costs no more than `limit`, and a small one no more than its size."""
    with naming(path), Path(path).open("rb") as file:
        return file.read(min(limit, os.fstat(file.fileno()).st_size or limit))


def sync_folder(folder: Path) -> None:
    """Put a folder's list of names on disk, where that can be asked for.

    It cannot on Windows, on some network drives, or for a folder that may be written but not listed.
    """
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EPERM, errno.EINVAL, errno.ENOTSUP):
            raise


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":
        import fcntl

        # There `fsync` stops at the drive's cache. Network drives offer nothing more.
        with suppress(OSError):
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)
