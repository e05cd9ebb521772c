"""The ready app, on a real SuperLink with two SuperNodes on loopback."""

import subprocess
import sys

import pytest

from support.cli import run
from support.federation import Federation
from support.letters import Post


def test_a_node_loads_neither_pytorch_nor_the_kernels():
    code = "import sys, hushgrad.flower.relay; print({'torch', 'numba', 'polars'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.flower
def test_letters_cross_a_superlink_and_every_folder_ends_empty(tmp_path):
    post = Post(tmp_path / "coordinator", names=["north", "south"], timeout=120, patience=120)
    with Federation(tmp_path) as federation:
        for name in post.names:
            federation.start_node(name, {"hushgrad-via": tmp_path / name})
        federation.submit(run("study", "app").out.strip(), {"via": post.via, "linger": 3})
        federation.wait_until((tmp_path / "coordinator").exists, "run")
        attending = [post.start(name, via=tmp_path / name) for name in post.names]
        assert post.ask(b"first") == post.echoes(b"first")
        post.finish(attending)
        federation.wait_until(lambda: "carried 4 replies" in federation.log("run"), "run")
    assert [path for name in ("coordinator", *post.names) for path in (tmp_path / name).iterdir()] == []
