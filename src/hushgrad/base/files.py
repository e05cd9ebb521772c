"""Writing files so that a crash leaves the old content or the new, never a part."""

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
    """A file that appears at `path`, whole and on disk, when the block ends. `private` is for its owner."""
    target = Path(path)
    partial = target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.partial")
    mode = 0o600 if private else 0o666
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if overwrite:
            partial.replace(target)
        else:
            target.hardlink_to(partial)
    except OSError as error:
        if error.filename == str(partial):
            raise OSError(error.errno, error.strerror, str(target)) from None
        raise
    finally:
        partial.unlink(missing_ok=True)
    sync_folder(target.parent)


def write_atomically(path: PathLike, data: "Buffer", private: bool = False, overwrite: bool = True) -> None:
    with atomic_file(path, private, overwrite) as file:
        file.write(data)


def read_at_most(path: PathLike, limit: int) -> bytes:
    """The start of a file. A huge file costs no more than `limit`, and a small one no more than its size."""
    with Path(path).open("rb") as file:
        return file.read(min(limit, os.fstat(file.fileno()).st_size or limit))


def sync_folder(folder: Path) -> None:
    """Put a folder's list of names on disk. Windows cannot open a folder, and journals renames itself."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
