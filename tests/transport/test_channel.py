"""The second channel's locations, permissions and errors."""

import os
import traceback

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import hushgrad as hg
from hushgrad.transport.channel import RuleChannel
from hushgrad.transport.masks import RULE_BYTES

ROUND, NAME, RULE = bytes(32), bytes(16), bytes(RULE_BYTES)
SECRET = "hunter2"


class Talkative(fsspec.AbstractFileSystem):
    """A back end that repeats its URL in its errors."""

    @classmethod
    def _strip_protocol(cls, path):
        return path

    def pipe_file(self, path, value):
        raise ConnectionError(f"cannot reach {path}")


class Buckets(MemoryFileSystem):
    """An object store with one bucket. As with S3, making a folder makes its bucket."""

    def __init__(self):
        self.store, self.pseudo_dirs, self._intrans = {}, ["", "rules"], False
        self.dircache = {}

    @classmethod
    def _strip_protocol(cls, path):
        return path.removeprefix("buckets://")

    def exists(self, path):
        return path in self.pseudo_dirs

    def pipe_file(self, path, value):
        if not self.exists(path.partition("/")[0]):
            raise FileNotFoundError(path)

    def makedirs(self, path, exist_ok):
        self.pseudo_dirs.append(path.partition("/")[0])


@pytest.fixture(autouse=True)
def back_ends(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fsspec.register_implementation("talkative", Talkative, clobber=True)
    fsspec.register_implementation("buckets", Buckets, clobber=True)
    umask = os.umask(0o022)
    yield
    os.umask(umask)


@pytest.mark.parametrize(
    "location",
    [
        *(
            f"talkative://me:{head}{mark}{SECRET}@host/rules"
            for mark in "/#?@"
            for head in ("", "22", SECRET)
        ),
        f"talkative://host/rules?token={SECRET}",
        f"talkativ://me:{SECRET}@host/rules",
        f"talkative:/me:{SECRET}@host/rules",
        f"talkative//me:{SECRET}@host/rules",
        f"me:{SECRET}@host/rules",
        "talkative:/host/rules",
    ],
)
def test_a_bad_location_shows_no_secret_and_makes_no_folder(location, tmp_path):
    with pytest.raises((ValueError, hg.ChannelError), match=r"rule_channel|second channel") as refusal:
        RuleChannel(location).put(ROUND, NAME, RULE)
    assert SECRET not in "".join(traceback.format_exception(refusal.value))
    assert refusal.value.__context__ is None
    assert not list(tmp_path.iterdir())


def test_an_error_without_secrets_keeps_its_words():
    with pytest.raises(hg.ChannelError, match="cannot reach talkative://host"):
        RuleChannel("talkative://host/rules").put(ROUND, NAME, RULE)


def test_a_mistyped_bucket_is_refused_on_both_sides():
    RuleChannel("buckets://rules/study").put(ROUND, NAME, RULE)
    with pytest.raises(hg.ChannelError, match="bucket does not exist"):
        RuleChannel("buckets://rlues/study").put(ROUND, NAME, RULE)
    with pytest.raises(hg.ChannelError, match="bucket does not exist"):
        RuleChannel("buckets://rlues/study").get(ROUND, NAME)


@pytest.mark.parametrize(("folder", "rule"), [(0o700, 0o600), (0o711, 0o600), (0o770, 0o640), (0o755, 0o644)])
def test_an_unsealed_rule_has_the_readers_of_its_folder(tmp_path, folder, rule):
    tmp_path.chmod(folder)
    RuleChannel(tmp_path).put(ROUND, NAME, RULE)
    assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [rule]
    assert RuleChannel(tmp_path).get(ROUND, NAME) == RULE


@pytest.mark.parametrize(("parent", "made"), [(0o1777, 0o700), (0o755, 0o700), (0o770, 0o750)])
def test_a_new_folder_for_unsealed_rules_is_never_open_to_everyone(tmp_path, parent, made):
    tmp_path.chmod(parent)
    RuleChannel("new/rules").put(ROUND, NAME, RULE)
    assert (tmp_path / "new/rules").stat().st_mode & 0o777 == made
