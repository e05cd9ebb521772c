import hashlib
import json

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

import hushgrad as hg
from fuzz.targets import TARGETS
from hushgrad.transport.payload import Payload

EDITS = st.lists(st.tuples(st.integers(0, 20_000), st.integers(0, 2), st.binary(max_size=3)), max_size=3)


@pytest.mark.parametrize("name", TARGETS)
def test_mutated_input_is_refused_cleanly_or_is_sound(name):
    """`feed` raises on a crash, a changed sum, a value that is not finite or an accepted alteration."""
    target = TARGETS[name]()

    @settings(max_examples=150)
    @given(st.sampled_from(target.examples), EDITS)
    def check(example, edits):
        for position, removed, inserted in edits:
            position %= len(example) + 1
            example = example[:position] + inserted + example[position + removed :]
        target.feed(example)

    check()


def round_from(text):
    content = b"HGR\x01" + bytes(32) + text.encode()
    return hg.Round.from_bytes(content + hashlib.sha256(content).digest())


@pytest.mark.parametrize(
    "entries",
    [
        [["w", [2**40], "float32", "coded", None]],
        [["w", [0, 2**70], "float32", "frozen", None], ["v", [1], "float32", "coded", None]],
        [["w", [-1, -1], "float32", "coded", None]],
        [["w", [1.5], "float32", "coded", None]],
        [["w", [1], "object", "coded", None]],
        [["w", [1], "int64", "coded", None]],
        [["w", [1], "float32", "coded", None]] * 2,
        [["w", [1], "float32", "coded", None], ["v", [1], "float32", "tied", "v"]],
        [["w", [1], "float32", "coded", None], ["v", [2], "float32", "tied", "w"]],
        [["", [1], "float32", "coded", None], ["v", [1], "float32", "tied", None]],
        [],
    ],
)
def test_a_round_with_an_impossible_layout_is_refused(entries):
    with pytest.raises(hg.MessageError, match="malformed"):
        round_from(json.dumps(["ternary", {}, {"container": "mapping", "entries": entries}]))


@pytest.mark.parametrize("text", ["[" * 100_000, '["os",{},{}]', '["private",{"epsilon":NaN,"clip":1},{}]'])
def test_a_malformed_round_is_refused(text):
    with pytest.raises(hg.MessageError, match="malformed"):
        round_from(text)


def test_a_later_format_version_is_named():
    data = bytes(hg.Round.open(hg.Plain(), like=np.ones(1)))
    with pytest.raises(hg.MessageError, match="version 3"):
        hg.Round.from_bytes(b"HGR\x03" + data[4:])


@pytest.mark.parametrize("states_its_size", [True, False])
def test_a_payload_that_inflates_is_refused(states_its_size):
    round_ = hg.Round.open(hg.Ternary(), like=np.ones(100_000, np.float32))
    bomb = zstandard.ZstdCompressor(write_content_size=states_its_size).compress(bytes(100_000_000))
    payload = Payload(np.float32(1).tobytes(), len(bomb).to_bytes(3, "little") + bomb)
    with pytest.raises(hg.MessageError, match="do not fit"):
        hg.Ternary().decode(bytes(payload), round_)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("codec", [hg.Plain(), hg.Ternary()], ids=str)
def test_a_payload_with_a_value_that_is_not_finite_is_refused(codec, value):
    round_ = hg.Round.open(codec, like=np.ones(1, np.float32))
    payload = codec.encode(np.array([3], np.float32), round_)
    with pytest.raises(hg.MessageError, match=r"finite|NaN"):
        codec.decode(payload.replace(np.float32(3).tobytes(), np.float32(value).tobytes()), round_)


def test_a_key_file_that_names_another_curve_is_refused(key):
    # One changed letter turns X25519 into Ed448, whose key length OpenSSL then rejects in its own way.
    with pytest.raises(hg.StateError, match="damaged"):
        hg.SecretKey.from_bytes(bytes(key).replace(b"K2Vu", b"K2Vx"))
