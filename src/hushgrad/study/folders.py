"""A party's own folders: one process at a time, one study each, and never inside the store."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from hushgrad.base.files import write_atomically
from hushgrad.errors import StateError
from hushgrad.report.page import REPORT
from hushgrad.study.store.store import Store

_OWNER = "study.txt"


def check_outside(store: Store, *paths: Path | None) -> None:
    for path in filter(None, paths):
        if store.holds(path):
            raise ValueError(f"{path} lies inside `via`, which others can read; keep the two apart")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "study.lock", timeout=0, mode=0o600).acquire()
    except Timeout:
        raise StateError(f"another process is taking part in a study with the folder {folder}") from None
    with lock:
        yield


def claim_output(folder: Path, digest: str, role: str, analyses: Iterable[str]) -> None:
    """Refuse a folder that holds anyone else's results or tables, which would be overwritten."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (folder / _OWNER).exists():
        for path in (
            folder / REPORT,
            *folder.glob("*.safetensors"),
            *(folder / f"{name}.csv" for name in analyses),
        ):
            if path.exists():
                raise StateError(f"{path} exists, and is not this study's; name another `out`")
        write_atomically(folder / _OWNER, _claim(digest, role))
    if not is_claimed(folder, digest, role):
        raise StateError(f"{folder} holds the results of another study, party or run; name another `out`")


def is_claimed(folder: Path, digest: str, role: str) -> bool:
    return (folder / _OWNER).exists() and (folder / _OWNER).read_bytes() == _claim(digest, role)


def _claim(digest: str, role: str) -> bytes:
    return f"The results of study {digest}, for {role}.\n".encode()
