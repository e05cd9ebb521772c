"""Entries that do not travel."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import hushgrad as hg
from support.exchange import LOSSLESS_OR_CLOSE, each, gaussian, mean_of

FROZEN = {
    "float8": lambda: torch.ones(4).to(torch.float8_e4m3fn),
    "numpy float8": lambda: np.ones(4, ml_dtypes.float8_e5m2),
    "complex": lambda: torch.ones(4, dtype=torch.complex64),
    "sparse": lambda: torch.sparse_coo_tensor([[0], [1]], [2.0], (10**6, 10**6), check_invariants=True),
    "sparse integers": lambda: torch.eye(3, dtype=torch.int64).to_sparse(),
    "meta integers": lambda: torch.empty(3, dtype=torch.int8, device="meta"),
    "meta": lambda: torch.empty(300, 300, device="meta"),
    "dense": lambda: gaussian(300, 300),
    "text": lambda: "a note",
    "settings": lambda: {"layers": [1, 2]},
    "nothing": lambda: None,
}


@pytest.mark.parametrize("make", FROZEN.values(), ids=FROZEN)
def test_anything_frozen_passes_untouched(make, key):
    base = {"w": gaussian(50), "still": make()}
    trained = base | {"w": gaussian(50, seed=1)}
    new = hg.add(base, mean_of(hg.Plain(), key, [hg.subtract(trained, base)], like=base, frozen=["still"]))
    assert new["still"] is base["still"]
    np.testing.assert_allclose(new["w"], trained["w"], atol=1e-6)
    public = hg.Round.from_bytes(bytes(hg.Round.open(hg.Plain(), like=base, frozen=["still"])))
    assert hg.add(base, hg.Plain().decode(hg.Plain().encode(base, public), public))["still"] is base["still"]

    server, replica = hg.Broadcaster(hg.Plain(), base, frozen=["still"]), hg.Replica()
    server.publish(trained)
    replica.apply(server.download())
    assert type(server.weights["still"]) is type(base["still"])
    np.testing.assert_array_equal(replica.weights["w"], server.weights["w"])


@pytest.mark.parametrize("kind", ["float8", "text", "settings"])
def test_what_cannot_travel_is_refused_unless_frozen(kind):
    with pytest.raises(hg.UpdateError, match=r"'odd'.*frozen"):
        hg.Round.open(hg.Plain(), like={"w": gaussian(5), "odd": FROZEN[kind]()})


def test_a_trained_tensor_is_copied_even_if_its_update_is_zero():
    base = [gaussian(300, 300)]
    assert not np.shares_memory(hg.add(base, [np.zeros_like(base[0])])[0], base[0])


def test_the_zeros_of_a_frozen_tensor_are_ordinary_ones(key):
    like = {"w": torch.ones(5), "base": torch.ones(300, 300)}
    mean = mean_of(hg.Plain(), key, [like], frozen=["base"])
    assert not safetensors.torch.load(safetensors.torch.save(mean))["base"].any()
    mean["base"] += 2
    assert hg.add(like, mean)["base"].eq(3).all()


def test_a_frozen_tensor_larger_than_memory_still_gives_a_mean(key):
    like = {"w": gaussian(5), "base": np.broadcast_to(np.float32(1), (2**18, 2**18))}
    mean = mean_of(hg.Plain(), key, [like], frozen=["base"])
    assert (mean["base"].shape, mean["base"][7, 7]) == (like["base"].shape, 0)
    assert hg.add(like, mean)["base"] is like["base"]


MEMORY = """
import re, numpy as np, hushgrad as hg
def resident():
    return int(re.search(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
base = {f"base.{n}": np.ones(1 << 20, np.float32) for n in range(50)} | {"w": np.ones(5, np.float32)}
round_ = hg.Round.open(hg.Plain(), like=base, frozen=["base.*"])
def step():
    update = hg.subtract(base | {"w": 2 * base["w"]}, base)
    mean = hg.Plain().decode(hg.Plain().encode(update, round_), round_)
    return mean, hg.add(base, mean)
first = step()
before = resident()
second = step()
print(resident() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_frozen_base_of_200_megabytes_takes_no_more_memory():
    assert int(subprocess.check_output([sys.executable, "-c", MEMORY])) < 10e6


@each(LOSSLESS_OR_CLOSE)
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_a_constant_mask_of_minus_infinity_passes(codec, key, dtype):
    mask = np.triu(np.full((4, 4), -np.inf), 1).astype(dtype)
    base, trained = ({"w": gaussian(500, seed=seed), "mask": mask.copy()} for seed in (0, 1))
    new = hg.add(base, mean_of(codec, key, [hg.subtract(trained, base)], like=base))
    server = hg.Broadcaster(codec, base)
    server.publish(trained)
    assert new["mask"].tobytes() == server.weights["mask"].tobytes() == mask.tobytes()
    with pytest.raises(hg.UpdateError, match="'mask' holds NaN or infinity"):
        mean_of(codec, key, [hg.subtract(trained | {"mask": mask.T}, base)], like=base)


@pytest.mark.parametrize("bias", [[2.5, -2.5], [2.0, -2.0]])
def test_integers_that_are_trained_to_floats_are_refused_by_name(key, bias):
    base, trained = {"w": gaussian(5), "b": np.array([0, 0])}, {"w": gaussian(5), "b": np.array(bias)}
    for call in (
        lambda: hg.subtract(trained, base),
        lambda: hg.add(base, trained),
        lambda: mean_of(hg.Plain(), key, [trained], like=base),
    ):
        with pytest.raises(hg.UpdateError, match="'b' starts as int64"):
            call()


def test_a_batch_counter_that_was_cast_to_float_passes():
    assert hg.subtract([gaussian(5), np.array(7.0)], [gaussian(5), np.array(3)])[1] == 0
