import errno
import fcntl
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import hushgrad as hg
from hushgrad.base.files import atomic_file, scratch_folder, write_atomically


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


@pytest.mark.parametrize("refusals", [1, 4, 100])
def test_a_refused_move_is_tried_again_but_not_for_ever(tmp_path, monkeypatch, refusals):
    left, replace = iter(range(refusals)), os.replace

    def held(source, target):
        if next(left, None) is not None:
            raise PermissionError(errno.EACCES, "Access is denied", str(source), None, str(target))
        replace(source, target)

    (path := tmp_path / "ledger").write_bytes(b"old")
    monkeypatch.setattr(os, "replace", held)
    monkeypatch.setattr("time.sleep", lambda _: None)
    if refusals == 100:
        with pytest.raises(PermissionError) as refusal:
            write_atomically(path, b"new")
        assert refusal.value.filename == str(path)
    else:
        write_atomically(path, b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old" if refusals == 100 else b"new"]


def test_a_full_disk_names_the_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    for path in (tmp_path / "model", "/dev/full"):
        with pytest.raises(OSError, match="No space") as refusal:
            write_atomically(path, b"weights")
        assert refusal.value.filename == str(path)


@pytest.mark.parametrize("offered", [True, False])
def test_on_macos_a_file_and_its_name_reach_the_drive(tmp_path, monkeypatch, offered):
    calls = []

    def control(_, command):
        if not offered:
            raise OSError(errno.ENOTSUP, "Operation not supported")
        calls.append(command)

    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("fsync"))
    write_atomically(tmp_path / "ledger", b"spent")
    assert calls == [51 if offered else "fsync"] * 2


def test_only_files_in_a_scratch_folder_do_not_wait_for_the_disk(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr("hushgrad.base.files._sync", synced.append)
    with scratch_folder() as folder:
        write_atomically(folder / "ledger", b"spent")
        assert (folder / "ledger").read_bytes() == b"spent" and not synced
        write_atomically(tmp_path / "ledger", b"spent")
        assert len(synced) == 2
    assert not folder.exists()
