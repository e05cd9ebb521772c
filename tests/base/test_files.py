import errno
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hushgrad as hg
from hushgrad.base.files import atomic_file, write_atomically


def test_a_folder_that_cannot_be_listed_takes_a_file(tmp_path, monkeypatch):
    """Root may list any folder, so the refusal is played."""
    real_open = os.open

    def open_files_only(path, *arguments):
        if Path(path).is_dir():
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_open(path, *arguments)

    monkeypatch.setattr(os, "open", open_files_only)
    write_atomically(tmp_path / "out", b"message")
    assert (tmp_path / "out").read_bytes() == b"message"


def test_without_hard_links_a_key_is_saved_and_never_replaced(tmp_path, monkeypatch, key):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    write_atomically(tmp_path / "key", bytes(key), private=True, overwrite=False)
    with pytest.raises(FileExistsError):
        write_atomically(tmp_path / "key", b"another", overwrite=False)
    assert hg.SecretKey.load(tmp_path / "key").public_key == key.public_key
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [("key", 0o600)]


@pytest.mark.parametrize("dangling", [False, True])
def test_a_symbolic_link_is_written_through(tmp_path, dangling):
    link, target = tmp_path / "link", tmp_path / "target"
    link.symlink_to("target")
    if not dangling:
        target.write_bytes(b"old")
    with pytest.raises(FileExistsError):
        write_atomically(link, b"key", overwrite=False)
    write_atomically(link, b"new")
    assert link.is_symlink() and target.read_bytes() == b"new"


def test_a_pipe_gets_all_or_nothing(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(pipe.read_bytes)
        with pytest.raises(KeyboardInterrupt), atomic_file(pipe) as file:
            file.write(b"half")
            raise KeyboardInterrupt
        assert reading.result() == b""
        reading = pool.submit(pipe.read_bytes)
        write_atomically(pipe, b"whole")
        assert reading.result() == b"whole"
    assert pipe.is_fifo()


def test_a_terminal_is_written_through():
    reader, writer = os.openpty()
    write_atomically(os.ttyname(writer), b"shown")
    assert os.read(reader, 9) == b"shown"
    os.close(reader), os.close(writer)
