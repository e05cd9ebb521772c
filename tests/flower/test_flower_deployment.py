"""A real SuperLink and three SuperNodes on loopback."""

from pathlib import Path

import pytest

import hushgrad as hg
from support.federation import Federation

pytestmark = pytest.mark.flower

APP = Path(__file__).with_name("deployed_app")


@pytest.fixture
def federation(nodes):
    nodes.key.save(nodes.folder / "receiver.key")
    with Federation(nodes.folder) as federation:
        yield federation


def node_configs(nodes, codec, **settings):
    return {node: config | {"seed": node} for node, config in nodes.grid(codec, **settings).configs.items()}


def start(federation, configs, method, rounds):
    for node, config in configs.items():
        federation.start_node(f"supernode-{node}", config)
    federation.start_run(APP, {"method": method, "rounds": rounds, "key": federation.folder / "receiver.key"})


def test_ternary_trains_with_the_download_compressed(nodes, federation):
    start(federation, node_configs(nodes, hg.Ternary()), "ternary", rounds=2)
    result = federation.finish_run()

    assert (result["accepted"], result["evaluated"]) == ([3, 3], 3)
    assert result["error"] < 0.5
    assert result["marker heard"]


def test_private_training_survives_a_killed_node_whose_ledger_stays_right(nodes, federation):
    configs = node_configs(nodes, hg.Private(epsilon=400, clip=1), budget=800)
    hanging = nodes.folder / "hanging"
    faults = {1: {"raise-in": 1}, 2: {}, 3: {"hang-in": 2, "hanging": hanging}}
    start(federation, {node: configs[node] | faults[node] for node in configs}, "private", rounds=4)

    federation.wait_until(hanging.exists, "run")
    federation.kill("supernode-3")
    assert nodes.spent(3) == 400
    federation.start_node("supernode-3", configs[3])
    result = federation.finish_run()

    # Each node has two reports. The killed one gives its second in round 3, and no third in round 4.
    assert result["accepted"] == [3, 2, 1, 0]
    assert [nodes.spent(node) for node in configs] == [800] * 3
    assert result["error"] < 0.8  # about 0.2, with noise of 0.04: a false alarm is rarer than 1e-6
    assert not result["marker heard"]
    assert "marker-7f3a" not in federation.log("link") + federation.log("run")
    assert "marker-7f3a" in federation.log("supernode-1")
