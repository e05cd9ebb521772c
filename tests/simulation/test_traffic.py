"""The bytes that a run reports, against those that travel."""

import pytest

import hushgrad as hg
from support.training_runs import train


@pytest.fixture
def received(monkeypatch):
    """The length and the weight of everything that reaches a receiver."""
    seen, add = [], hg.Receiver.add

    def recording(receiver, message, weight=1.0):
        seen.append((len(message), weight))
        add(receiver, message, weight)

    monkeypatch.setattr(hg.Receiver, "add", recording)
    return seen


def test_reported_bytes_are_those_that_reached_the_receiver(received):
    line = train("--method", "ternary", "--model", "linear", "--clients", 4, "--rounds", 3)["ternary"]
    del received[-8:]  # two sums score the model
    assert line["updates"] == len(received) == 12
    assert line["upload_bytes"] == sum(length for length, _ in received)
    assert line["float32_bytes"] == 12 * 650 * 4


@pytest.mark.parametrize("method", ["private", "sqsgd"])
def test_the_server_of_a_private_run_sees_no_row_count(received, method):
    train("--method", method, "--dirichlet", 0.1, "--model", "linear", "--rounds", 2, "--epsilon", 8)
    assert len(received) == 30  # the last 10 score the model
    assert len(set(received[:20])) == len(set(received[20:])) == 1


def test_the_first_download_is_whole_and_later_ones_are_compressed():
    def download(*options):
        line = train("--method", "multilevel", "--bits", 0.5, "--clients", 2, *options)["multilevel"]
        return line["download_bytes"] / (2 * 4 * line["values"])

    assert 1 < download("--rounds", 1, "--compress-download") < 1.02
    assert 1.1 < download("--rounds", 11, "--compress-download") < 1.3
    assert 11 < download("--rounds", 11) < 11.2


def test_a_cohort_that_sat_out_pays_for_the_changes_that_it_missed():
    options = ("--method", "multilevel", "--bits", 1, "--clients", 4, "--cohort", 1, "--compress-download")
    new, returning = (train(*options, "--rounds", rounds)["multilevel"] for rounds in (4, 5))
    assert new["download_bytes"] > 4 * 4 * new["values"]
    changes = (returning["download_bytes"] - new["download_bytes"]) / (new["values"] / 8)
    assert 3.5 < changes < 4.5
