"""Secure sums by files."""

from pathlib import Path

import numpy as np
import pytest

import hushgrad as hg
from hushgrad.model.checkpoints.checkpoint import Checkpoint
from hushgrad.model.checkpoints.from_files import people_in
from hushgrad.model.checkpoints.tensor_files import read_tensors, write_tensors
from hushgrad.model.weights.layout import Layout
from support.exchange import gaussian, relative_error
from support.file_rounds import facts, fails, model, succeeds

ROWS = {"north": 1200, "south": 800, "east": 5}
MEMBERS = " ".join(f"{name}.pub" for name in ROWS)
EVERY_SIZE = pytest.mark.parametrize("pieces", ["", "--piece-values 250"])
PRIVATE = "--method secure --epsilon 2 --delta 1e-7 --rounds 2 --clip 1 --group g"


@pytest.fixture(autouse=True)
def sites(office):
    for seed, name in enumerate([*ROWS, "notary"], 1):
        succeeds(f"keygen -o {name}")
        write_tensors(f"{name}.npz", model(seed))
    succeeds(f"group {MEMBERS} -o g")


def own(name):
    return f"--group g --identity {name}.key --state {name} --to server.pub -o {name}.m"


def pack(*names, options=""):
    return [
        succeeds(f"pack {n}.npz --round r {own(n)} {options or f'--weight {ROWS[n]}'}").out for n in names
    ]


def merge(*names):
    return f"merge r {' '.join(f'{name}.m' for name in names)} --key server.key"


def weighted_mean(*names):
    return np.average([read_tensors(f"{n}.npz")["w"] for n in names], 0, [ROWS[n] for n in names])


def test_a_groups_file_names_its_parties():
    succeeds("group north.pub Süd=south.pub east.pub --keeper notary.pub -o g")
    keys = [hg.PublicKey.load(f"{name}.pub") for name in [*ROWS, "notary"]]
    assert hg.Group.load("g") == hg.Group(keys[:3], keys[3:], 2)
    assert facts("g")["members"][1] == f"{keys[1].fingerprint} 'Süd'"
    fails("group north.pub -o g", "at least 2")
    fails("group north.pub other/north.pub -o g", "two keys have the name")
    fails("group north.pub copy=north.pub -o g", "repeat the key")
    fails("group north.key south.pub -o g", "not a hushgrad public key")
    fails("group north.pub south.pub -o south.pub", "also an input")


def test_a_type_in_an_error_is_not_taken_for_an_option():
    succeeds("group north.pub south.pub -o g")
    Path("g").write_text(Path("g").read_text().replace('"quorum": 2', '"quorum": "2"'))
    assert "--" not in fails("inspect g", "quorum").err


@EVERY_SIZE
def test_the_sum_is_the_weighted_mean_once_every_member_has_sent(pieces):
    succeeds(f"round base.safetensors --method secure --bits 32 --group g {pieces} -o r")
    assert "only the group's sum" in pack(*ROWS)[0]
    fails(f"{merge('north', 'east')} -o mean.npz", "missing: 'south'")
    fails(f"{merge(*ROWS)} --weights 1,2,3 -o mean.npz", "its own --weight")
    fails(f"{merge(*ROWS)} --request -o request", "no keepers")
    assert not Path("mean.npz").exists()
    succeeds(f"{merge(*ROWS)} -o mean.npz")
    np.testing.assert_allclose(read_tensors("mean.npz")["w"], weighted_mean(*ROWS), atol=1e-5)


def test_a_member_accepts_only_its_own_group():
    fails("round base.safetensors --method secure --bits 8 -o r", "needs a --group")
    succeeds("group north.pub notary.pub -o smaller")
    for options, cause in [("secure --bits 8 --group smaller", "another group"), ("plain", "is in a group")]:
        succeeds(f"round base.safetensors --method {options} -o r")
        fails(f"pack north.npz --round r {own('north')}", cause)
    fails("pack north.npz --round r --to server.pub --weight 5 -o m", "--weights")


@EVERY_SIZE
def test_keepers_unlock_one_quorum(pieces):
    succeeds(f"group {MEMBERS} --keeper notary.pub --keeper north.pub -o g")
    succeeds(f"round base.safetensors --method secure --bits 32 --group g {pieces} -o r")
    pack(*ROWS)
    present = merge("north", "east")
    fails(f"{present} -o mean.npz", "--request")
    fails(f"{merge('north')} --request -o request", "missing: 'south', 'east'")
    assert "missing: 'south'" in succeeds(f"{present} --request -o request").out
    assert facts("request")["members"] == ["'north'", "'east'"]
    for keeper in ("notary", "north", "notary"):
        assert "for 2 members" in succeeds(f"answer request {own(keeper)}.answer").out
    assert facts("north.m.answer")["kind"] == "keeper's answer"
    fails(f"{present} --answer notary.m.answer -o mean.npz", "missing: 'north'")
    answers = "--answer notary.m.answer --answer north.m.answer"
    assert "another set" in fails(f"{merge(*ROWS)} {answers} -o mean.npz", "every keeper").err
    succeeds(f"{merge(*ROWS)} --request -o second")
    fails(f"answer second {own('notary')}", "another set")
    fails(f"answer r {own('notary')}", "not a hushgrad request")
    succeeds(f"{present} {answers} -o mean.npz")
    np.testing.assert_allclose(read_tensors("mean.npz")["w"], weighted_mean("north", "east"), atol=1e-5)


@EVERY_SIZE
def test_what_was_sent_to_a_round_that_is_given_up_arrives_with_the_next(pieces):
    opening = f"round base.safetensors --method secure --bits 32 --group g {pieces} -o r"
    succeeds(opening)
    pack("north")
    fails(f"{opening} --after r", "--give-up")
    assert "as round 2" in succeeds(f"{opening} --give-up r").out
    expected = weighted_mean(*ROWS)
    write_tensors("north.npz", {name: 0 * array for name, array in model(1).items()})
    pack(*ROWS)
    succeeds(f"{merge(*ROWS)} -o mean.npz")
    np.testing.assert_allclose(read_tensors("mean.npz")["w"], expected, atol=1e-5)


@pytest.mark.parametrize("pieces", ["", "--piece-values 500000"])
@pytest.mark.parametrize("suffix", ["safetensors", "npz"])
def test_the_merged_model_carries_what_makes_later_messages_small(suffix, pieces):
    target, name = gaussian(1000, 3) @ gaussian(3, 1000, seed=1), f"model.{suffix}"
    write_tensors(name, {"w": np.zeros_like(target)})
    for site in ROWS:
        write_tensors(f"{site}.npz", {"w": target})
    for number in range(2):
        succeeds(f"round {name} --method secure --bits 0.5 --group g {pieces} -o r")
        pack(*ROWS, options=f"--base {name}")
        assert (Path("north.m").stat().st_size < 0.51 * target.size / 8) == (number > 0)
        succeeds(f"{merge(*ROWS)} --base {name} -o {name}")
    assert facts(f"{name}.run")["rounds_so_far"] == 2


def test_people_are_clipped_one_by_one_under_the_senders_own_terms():
    write_tensors("0.npz", {"w": np.zeros(3, np.float32)})
    people = np.tile(np.float32([[30, 0, 0], [0, 0.5, 0]]), (5000, 1))
    for name in ROWS:
        write_tensors(f"{name}.npz", {"w": people})
    assert "SecureDP" in succeeds(f"round 0.npz {PRIVATE} -o r").out
    assert facts("r")["method"] == "secure-dp"
    attempt = f"pack north.npz --round r {own('north')}"
    fails(f"{attempt} --per-person", "set its --epsilon")
    fails(f"{attempt} --per-person --epsilon 1", "more than --epsilon 1")
    fails(f"{attempt} --per-person --epsilon 2 --delta 1e-8", "past this sender's --delta")
    fails(f"{attempt} --epsilon 2", "has shape")
    fails(f"{attempt} --per-person --epsilon 2 --base 0.npz", "--base")
    for _ in range(2):
        said = pack(*ROWS, options="--per-person --method secure --epsilon 2")
        assert "the guarantee is the budget, epsilon 2 with delta 1e-05" in said[0]
        succeeds(f"{merge(*ROWS)} -o mean.npz")
        # The mean's noise has a deviation under 5e-4, so this fails far less than once in a million.
        np.testing.assert_allclose(read_tensors("mean.npz")["w"], [0.5, 0.25, 0], atol=0.01)
        succeeds(f"round 0.npz {PRIVATE.replace('secure', 'secure-dp')} --after mean.npz -o r")
    fails(f"{attempt} --per-person --epsilon 2", "covers 2 rounds")
    assert (facts("north")["epsilon_spent"], facts("north")["delta_spent"]) == (2, 1e-7)


def test_an_ordinary_update_counts_as_one_persons():
    succeeds("round base.safetensors --method secure --epsilon 10000 --rounds 1 --clip 1 --group g -o r")
    pack(*ROWS, options="--epsilon 10000")
    succeeds(f"{merge(*ROWS)} -o mean.npz")
    clipped = [
        model(seed)["w"] / np.hypot(*(np.linalg.norm(model(seed)[n]) for n in "wb")) for seed in (1, 2, 3)
    ]
    assert relative_error(read_tensors("mean.npz")["w"], np.mean(clipped, 0)) < 0.3


def test_a_sample_of_people_is_read_from_their_own_rows():
    people = gaussian(50, 2, 3)
    write_tensors("people.safetensors", {"w": people})
    drawn = np.array([3, 4, 17, 49])
    batches = people_in(Checkpoint(Path("people.safetensors")), Layout.of({"w": people[0]})).batches(drawn)
    np.testing.assert_array_equal(np.concatenate([batch["w"] for batch in batches]), people[drawn])
