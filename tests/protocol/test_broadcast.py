import numpy as np
import pytest
import torch

import hushgrad as hg
from support.exchange import COMPRESSORS, LOSSLESS_OR_CLOSE, each, flipped, gaussian, relative_error


def model(seed=0):
    return {
        "w": gaussian(30, 40, seed=seed),
        "half": gaussian(50, seed=seed).astype(np.float16),
        "norm.running_var": gaussian(8, seed=seed) ** 2,
        "base": gaussian(20),
        "ids": np.arange(4),
    }


def bits(weights):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in weights.items()}


@each(LOSSLESS_OR_CLOSE)
@pytest.mark.parametrize("joins", [range(0, 60, 3), [0, 59], [58]], ids=["skips", "long gap", "new"])
def test_a_client_that_skips_rounds_ends_with_the_same_bits(codec, joins):
    server, steady, skipping = hg.Broadcaster(codec, model(), frozen=["base"]), hg.Replica(), hg.Replica()
    for number in range(61):
        server.publish(model(number + 1))
        steady.apply(server.download(steady.version))
        assert steady.weights["norm.running_var"].min() >= 0
        if number in joins or number == 60:
            skipping.apply(server.download(skipping.version))
            assert bits(skipping.weights) == bits(steady.weights) == bits(server.weights)
    assert bits(steady.weights)["base"] == bits(model())["base"]
    np.testing.assert_array_equal(steady.weights["ids"], np.arange(4))


@each(COMPRESSORS)
def test_changes_are_small_and_what_they_leave_out_follows(codec):
    server = hg.Broadcaster(codec, model())
    for _ in range(25):
        before = server.version
        server.publish(model(1))
        assert len(server.download(before)) < len(server.download()) / 8
    assert relative_error(server.weights["w"], model(1)["w"]) < 1e-3


def test_a_damaged_or_misplaced_download_changes_nothing():
    server, client = hg.Broadcaster(hg.Ternary(), model()), hg.Replica()
    client.apply(server.download())
    server.publish(model(1))
    change, skipped = server.download(client.version), server.version
    server.publish(model(2))
    bad = [server.download(skipped), *(change[:length] for length in range(len(change)))]
    # The header and the trits. Between them, a scale's last bits may not even alter a float16 weight.
    for download in bad + [flipped(change, at) for at in [*range(48), *range(-200, 0)]]:
        with pytest.raises(hg.MessageError):
            client.apply(download)
    assert bits(client.weights) == bits(model())
    client.apply(change)
    client.apply(change)
    assert client.version == skipped


def test_both_sides_restart_from_what_they_stored():
    server, client, restarted = hg.Broadcaster(hg.Ternary(), model()), hg.Replica(), hg.Replica()
    server.publish(model(1))
    client.apply(server.download())
    restarted.apply(client.snapshot())
    successor = hg.Broadcaster(hg.Ternary(), server.weights)
    for side in (server, successor):
        side.publish(model(2))
    assert successor.download(restarted.version) == server.download(client.version)


def test_tied_torch_weights_are_sent_once_and_come_back_as_torch():
    shared = torch.ones(1000, dtype=torch.bfloat16)
    server = hg.Broadcaster(hg.Ternary(), {"in": shared, "out": shared})
    server.publish({"in": 2 * shared})
    assert len(server.download()) < 2 * shared.nbytes
    assert server.weights["out"].equal(2 * shared)


def test_private_codecs_and_bad_weights_are_refused():
    with pytest.raises(ValueError, match="not for downloads"):
        hg.Broadcaster(hg.Private(epsilon=1, clip=1), gaussian(3))
    server = hg.Broadcaster(hg.Ternary(), gaussian(3))
    with pytest.raises(hg.UpdateError, match="NaN"):
        server.publish(np.full(3, np.nan))
    np.testing.assert_array_equal(server.weights, gaussian(3))
    with pytest.raises(hg.StateError, match="no download"):
        hg.Replica().snapshot()
