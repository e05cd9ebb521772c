"""Paths as cmd.exe passes them: with `~` and wildcards left in."""

import numpy as np
import pytest

from support.cli import run


@pytest.fixture
def home(tmp_path, monkeypatch):
    for name in ("home", "work"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "home"


def succeed(*words):
    result = run(*words)
    assert result.code == 0, result.err
    return result.out


def test_a_whole_round_runs_in_the_home_folder_with_wildcards_in_order_of_name(home):
    succeed("keygen", "-o", "~/hub")
    np.savez(home / "model.npz", w=np.zeros(4, np.float32))
    succeed("round", "~/model.npz", "--method", "plain", "--output=~/r")
    for name, value in (("b[1]", 5), ("a", 1)):
        np.savez(home / "u.npz", w=np.full(4, value, np.float32))
        own = "--state", f"~/{name}", "--rule-channel", "~/rules"
        succeed("pack", "~/u.npz", "--round", "~/r", "--to", "~/hub.pub", *own, "-o", f"~/{name}.message")
    given = "--key", "~/hub.key", "--rule-channel", "~/rules", "-o", "~/mean.npz"
    assert "there is no file" in run("merge", "~/r", "~/*.mesage", *given).err
    assert "2 of 2" in succeed("merge", "~/r", "~/*.message", "--weights", "3,1", *given)
    assert np.array_equal(np.load(home / "mean.npz")["w"], [2] * 4)
    assert not list((home.parent / "work").iterdir())


def test_a_name_that_only_starts_with_a_tilde_is_left_alone(home):
    succeed("keygen", "-o", "~$draft")
    assert (home.parent / "work" / "~$draft.key").exists()


def test_the_commands_of_a_study_read_paths_in_the_same_way(home):
    assert f"{home}/absent.toml" in run("study", "check", "~/absent.toml").err


def test_so_do_lists_of_keys_that_may_have_names(home):
    for name in ("site-a", "site-b", "west", "hub"):
        succeed("keygen", "-o", f"~/{name}")
    members = "~/site-*.pub", "other=~/west.pub"
    assert "members 3, keepers 1" in succeed("group", *members, "--keeper", "~/hub.pub", "-o", "~/group")
