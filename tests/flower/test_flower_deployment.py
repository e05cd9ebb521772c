"""A real SuperLink and three SuperNodes on loopback."""

import struct
from pathlib import Path

import numpy as np
import pytest

import hushgrad as hg
from hushgrad.protocol.receiving.opener import Opener
from support.federation import Federation
from support.file_rounds import succeeds

pytestmark = pytest.mark.flower

APP = Path(__file__).with_name("deployed_app")
ROWS, TARGETS = (104_729, 15_485, 61_813), (0.7310585, -0.4142135, 0.9092974)


@pytest.fixture
def federation(nodes):
    nodes.key.save(nodes.folder / "receiver.key")
    with Federation(nodes.folder) as federation:
        yield federation


def node_configs(grid):
    return {
        n: config | {"place": n, "rows": ROWS[n - 1], "target": TARGETS[n - 1]}
        for n, config in grid.configs.items()
    }


def start(federation, configs, rounds, group=""):
    for node, config in configs.items():
        federation.start_node(f"supernode-{node}", config)
    federation.start_run(APP, {"group": group, "rounds": rounds, "key": federation.folder / "receiver.key"})


def test_secure_sums_with_and_without_noise_on_one_superlink(nodes, federation):
    check_that_a_secure_sum_gives_the_right_model_and_shows_no_single_node(nodes, federation)
    for node in (1, 2, 3):
        federation.stop(f"supernode-{node}")
    check_that_a_numpy_client_in_a_trial_steps_against_its_peoples_gradients(federation)


def check_that_a_numpy_client_in_a_trial_steps_against_its_peoples_gradients(federation):
    trial = federation.folder / "trial"
    succeeds(f"flower {trial} --nodes 2 --epsilon 3")
    for node in range(2):
        federation.start_node(f"site-{node}", trial / f"site-{node}.toml")
    federation.start_run(APP.with_name("numpy_app"), {"trial": trial})
    # The noise has a deviation of about 0.0002, so a false alarm is far rarer than 1e-6.
    np.testing.assert_allclose(federation.finish_run(), [0.25, 0.5], atol=0.01)


def check_that_a_secure_sum_gives_the_right_model_and_shows_no_single_node(nodes, federation):
    grid, _ = nodes.group(hg.Secure(bits=32), keepers=(3,), quorum=3)
    start(federation, node_configs(grid), rounds=2, group=nodes.folder / "group.json")
    result = federation.finish_run()

    shares, expected = np.divide(ROWS, sum(ROWS)), np.zeros(20)
    expected[1:4] = TARGETS * (1 - (1 - shares / 2) ** 2)
    np.testing.assert_allclose(result["weights"], expected, atol=1e-6)
    assert result["accepted"] == [3, 3]
    assert result["evaluation"]["loss"] == pytest.approx(shares @ TARGETS)

    heard = bytes.fromhex(result["heard"])
    for round_bytes, message in (map(bytes.fromhex, upload) for upload in result["uploads"]):
        opener = Opener(hg.Round.from_bytes(round_bytes), nodes.key, None)
        opened = bytes(opener.open(message).payload.hidden)
        # Unmasked, these words are mostly zeros. Uniform bytes fail this far less often than 1e-6.
        assert opened.count(0) < len(opened) / 5
        heard += opened
    values = [*ROWS, *TARGETS, *np.divide(TARGETS, 2)]
    markers = [b"marker-7f3a", b"num-examples", *(struct.pack("<d", value) for value in values)]
    markers += [struct.pack("<q", rows) for rows in ROWS]
    assert len(result["uploads"]) == 9
    assert [marker for marker in markers if marker in heard] == []


def test_private_training_survives_a_killed_node_whose_ledger_stays_right(nodes, federation):
    configs = node_configs(nodes.grid(hg.Private(epsilon=400, clip=1), budget=800))
    hanging = nodes.folder / "hanging"
    faults = {1: {"raise-in": 1}, 2: {}, 3: {"hang-in": 2, "hanging": hanging}}
    start(federation, {node: configs[node] | faults[node] for node in configs}, rounds=4)

    federation.wait_until(hanging.exists, "run")
    federation.kill("supernode-3")
    assert nodes.spent(3) == 400
    federation.start_node("supernode-3", configs[3])
    result = federation.finish_run()

    # Each node has two reports. The killed one gives its second in round 3, and no third in round 4.
    # The first one's failure takes a report's place, and is not on its ledger.
    assert result["accepted"] == [3, 2, 1, 0]
    assert [nodes.spent(node) for node in configs] == [400, 800, 800]
    assert result["weights"][3] > 0.2  # about 0.5, with noise of 0.03: a false alarm is rarer than 1e-6
    assert b"marker-7f3a" not in bytes.fromhex(result["heard"])
    assert "marker-7f3a" not in federation.log("link") + federation.log("run")
    assert "marker-7f3a" in federation.log("supernode-1")
