"""The group, round, messages, states and model that release 0.2.0 wrote with the file commands."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import hushgrad as hg
from hushgrad.model.checkpoints.tensor_files import read_tensors, write_tensors
from support.file_rounds import facts, fails, succeeds

STORED = Path(__file__).parents[1] / "vectors" / "0.2.0" / "files.zip"
# North moved every weight by 1 and south by 5.
ROWS, MEAN = {"north": 3000, "south": 1000}, 2


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    shutil.unpack_archive(STORED, tmp_path)
    monkeypatch.chdir(tmp_path)


def weights(name):
    return read_tensors(Path(f"{name}.safetensors"))["w"]


def own(name):
    return f"--to coordinator.pub --group group.json --identity {name}.key"


def test_the_group_and_the_round_open():
    group, round_ = hg.Group.load("group.json"), hg.Round.from_bytes(Path("round-1").read_bytes())
    assert set(group.members) == {hg.PublicKey.load(f"{name}.pub") for name in ("north", "south", "east")}
    assert (list(group.keepers), group.quorum) == ([hg.SecretKey.load("notary.key").public_key], 2)
    assert (round_.codec, round_.group) == (hg.Secure(bits=32), group)
    round_.check_weights({"w": weights("model")})
    for path in Path().iterdir():
        assert facts(path)


def test_the_messages_merge_to_the_stored_model():
    succeeds("merge round-1 north.message south.message --key coordinator.key --request -o asked")
    assert Path("asked").read_bytes() == Path("request").read_bytes()
    succeeds(
        "merge round-1 north.message south.message --answer notary.answer --key coordinator.key "
        "--base model.safetensors -o again.safetensors"
    )
    np.testing.assert_array_equal(weights("again"), weights("model-2"))
    np.testing.assert_allclose(weights("again"), weights("model") + MEAN, atol=1e-4)


def test_the_states_remember_their_answers_and_become_their_keys_only_ones():
    pack = f"pack north.safetensors --base model.safetensors --round round-1 --weight 3000 {own('north')}"
    fails(f"{pack} --state north-state -o again", "has answered this round")
    fails(f"{pack} --state second -o again", "keeps its state in")
    succeeds(f"{pack} --resend -o again")
    assert Path("again").read_bytes() == Path("north.message").read_bytes()
    succeeds(f"answer request {own('notary')} --state notary-state -o again.answer")
    assert Path("again.answer").read_bytes() == Path("notary.answer").read_bytes()
    fails(f"answer request {own('notary')} --state second -o third", "keeps its state in")


def test_the_run_goes_on():
    succeeds("round model-2.safetensors --method secure --bits 32 --group group.json -o round-2")
    first, second = (hg.Round.from_bytes(Path(name).read_bytes()) for name in ("round-1", "round-2"))
    assert (second.run.id, second.number) == (first.run.id, 1)
    for name, step in [("north", 1), ("south", -1)]:
        write_tensors(f"{name}-2.safetensors", {"w": weights("model-2") + step})
        succeeds(
            f"pack {name}-2.safetensors --base model-2.safetensors --round round-2 {own(name)} "
            f"--weight {ROWS[name]} --state {name}-state -o {name}.message"
        )
    merge = "merge round-2 north.message south.message --key coordinator.key"
    succeeds(f"{merge} --request -o request")
    succeeds(f"answer request {own('notary')} --state notary-state -o notary.answer")
    succeeds(f"{merge} --answer notary.answer --base model-2.safetensors -o model-3.safetensors")
    np.testing.assert_allclose(weights("model-3"), weights("model-2") + 0.5, atol=1e-3)
