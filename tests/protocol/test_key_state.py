"""A key has one state: found by default, free to move, and never started again."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import hushgrad as hg
from hushgrad.protocol.key_state import state_of
from hushgrad.protocol.sender_terms import Terms

CODEC, UPDATE = hg.Secure(bits=32), np.ones(3)


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("site").mkdir()
    hg.SecretKey.generate().save("site/a.key")


def found(given=None, key_file="site/a.key", use="sender"):
    key = hg.SecretKey.load(key_file).public_key
    return state_of(Path(key_file), key, given and Path(given), use, Path("default"))


def send(state, key_file="site/a.key"):
    key = hg.SecretKey.load(key_file)
    hg.Sender(hg.Plain(), key.public_key, state=state, identity=key).send(
        UPDATE, hg.Round.open(hg.Plain(), like=UPDATE)
    )


def test_the_folder_is_the_recorded_one_or_the_given_one_or_the_default(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert found() == tmp_path / "default"
    assert found("~/x") == found() == tmp_path / "home/x"
    assert not Path("~").exists()


@pytest.mark.parametrize("inside", ["", "ledgers/one"])
def test_a_second_folder_is_refused_and_the_first_is_named(tmp_path, inside):
    send(found("first") / inside)
    with pytest.raises(hg.StateError, match=f"keeps its state in {tmp_path / 'first'}.*give that folder"):
        found("second")
    assert not Path("second").exists()
    assert found() == found("site/../first") == tmp_path / "first"
    assert found("second", use="study") == tmp_path / "second"


def test_either_record_is_enough(tmp_path, monkeypatch):
    send(found("first"))
    shutil.copy("site/a.key", "copy.key")
    with pytest.raises(hg.StateError, match="keeps its state"):
        found("second", "copy.key")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "another user"))
    with pytest.raises(hg.StateError, match="keeps its state"):
        found("second")


def test_a_home_that_cannot_be_written_leaves_the_record_beside_the_key(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "site/a.key"))
    send(found("first"))
    assert found() == tmp_path / "first"


def test_a_state_can_be_moved_but_not_copied(tmp_path):
    send(found("site/state"))
    shutil.copytree("site", "copy")
    with pytest.raises(hg.StateError, match="keeps its state"):
        found("copy/state", "copy/a.key")
    Path("site").rename("moved")
    assert found(None, "moved/a.key") == tmp_path / "moved/state"
    Path("moved/state").rename("alone")
    assert found("alone", "moved/a.key") == found(None, "moved/a.key") == tmp_path / "alone"


@pytest.mark.parametrize("given", [None, "state", "typo", "new"])
def test_a_lost_state_needs_a_new_key(given):
    found("typo")
    send(found("state"))
    shutil.rmtree("state")
    with pytest.raises(hg.StateError, match=r"no longer there.*make a new key"):
        found(given)


@pytest.mark.parametrize("removed", [False, True])
def test_a_folder_from_which_nothing_was_sent_does_not_bind(tmp_path, removed):
    hg.Sender(hg.Plain(), hg.SecretKey.generate().public_key, state=found("typo"))
    if removed:
        shutil.rmtree("typo")
    assert found("state") == found() == tmp_path / "state"


def test_of_two_processes_that_start_with_two_folders_only_one_answers():
    first, second = found("first"), found("second")
    with pytest.raises(hg.StateError, match="since been given another"):
        send(first)
    send(second)


def test_a_new_key_takes_over_a_folder_and_is_not_bound_until_it_answers(tmp_path):
    send(found("state"))
    Path("site/a.key").unlink()
    hg.SecretKey.generate().save("site/a.key")
    assert found("state") == tmp_path / "state"
    assert found("other") == tmp_path / "other"
    send(found("state"))
    assert found() == tmp_path / "state"


def test_a_folder_with_answers_and_no_record_is_adopted():
    send("old")
    found("old")
    with pytest.raises(hg.StateError, match="keeps its state"):
        found("new")


def test_a_folder_with_only_anothers_answers_does_not_bind(tmp_path):
    hg.SecretKey.generate().save("b.key")
    send("default", "b.key")
    assert found() == tmp_path / "default"
    assert found("own") == tmp_path / "own"


@pytest.mark.parametrize("role", ["member", "keeper"])
def test_terms_give_a_key_in_a_group_one_state(key, role):
    own, (second, third) = hg.SecretKey.load("site/a.key"), (hg.SecretKey.generate() for _ in range(2))
    members = [own, second, third]
    group = hg.Group([each.public_key for each in members], keepers=[own.public_key])
    group.save("group")
    key.public_key.save("to.pub")
    files = {"to": Path("to.pub"), "identity": Path("site/a.key"), "group": Path("group")}
    round_ = hg.Round.open(CODEC, like=UPDATE, group=group)
    if role == "member":
        Terms(state=Path("first"), **files).sender_for(CODEC).send(UPDATE, round_)
    else:
        receiver = hg.Receiver(round_, key)
        for each in members:
            sender = hg.Sender(CODEC, key.public_key, state=hg.Memory(), identity=each, group=group)
            receiver.add(sender.send(UPDATE, round_))
        Terms(state=Path("first"), **files).keeper().answer(receiver.request())
    terms = Terms(state=Path("second"), **files)
    for use in (terms.keeper, lambda: terms.sender_for(CODEC)):
        with pytest.raises(hg.StateError, match="keeps its state"):
            use()
