"""Both payloads, against decoders written from docs/reference/formats/private.md alone."""

import hashlib
import hmac

import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import hadamard

import hushgrad as hg
from hushgrad.model.weights.values import Values
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import Payload
from support.statistics import assert_mean

SEED, NONCE = bytes(range(32)), bytes(range(8))
PRIVATE_GAIN, SQSGD_GAIN = 2.71753, 0.230480


def round_of(codec, size):
    return hg.Round(codec, hg.Round.open(codec, like=np.zeros(size)).layout, SEED)


def decode(codec, size, integers, hidden=NONCE):
    return codec.decode(bytes(Payload(hidden, integers)), round_of(codec, size))


def bits(data, count):
    return np.array([data[index // 8] >> index % 8 & 1 for index in range(count)])


def round_stream(label, count):
    cipher = Cipher(algorithms.AES(hmac.digest(SEED, label, "sha256")), modes.CTR((2).to_bytes(16)))
    return cipher.encryptor().update(bytes(count))


def report_stream(words, signs):
    stream = hashlib.shake_256(SEED + NONCE).digest(8 * words + signs)
    numbers = [int.from_bytes(stream[8 * index :][:8], "little") for index in range(words)]
    return numbers, 1 - 2 * bits(stream[8 * words :], signs)


@pytest.mark.parametrize("size", [3, 512 * 19 + 7])
def test_private_decodes_as_specified(size):
    (word, _), signs = report_stream(2, 3 * 512)
    row = 2 * bits(bytes(range(64)), 512) - 1
    for diagonal in signs.reshape(3, 512)[::-1]:
        row = diagonal * (hadamard(512) @ row) / np.sqrt(512)
    flips, shifts = round_stream(b"private signs", size + 512), round_stream(b"private shifts", 64)
    expected = []
    for b, j in (divmod(index, 512) for index in range(size)):
        shift = int.from_bytes(shifts[2 * b :][:2], "little")
        flip = flips[b // 8 * 512 + j] >> b % 8 & 1
        expected.append((-1) ** (flip + (word >> 1 & b).bit_count()) * row[(j + shift) % 512] / PRIVATE_GAIN)
    np.testing.assert_allclose(
        decode(hg.Private(8, 1), size, bytes(range(64))), expected, rtol=1e-5, atol=1e-12
    )


def test_sqsgd_decodes_as_specified():
    words, signs = report_stream(6, 6)
    chosen = set()
    for last, word in zip(range(14, 20), words, strict=True):
        chosen.add(last if word % (last + 1) in chosen else word % (last + 1))
    vector = np.array([0, 1, 2, 2, 0, 1]) - 1.0
    vector[2:] = hadamard(4) @ vector[2:] / 2
    vector[:4] = hadamard(4) @ vector[:4] / 2
    expected = np.zeros(20)
    expected[sorted(chosen)] = signs * vector / SQSGD_GAIN
    decoded = decode(hg.SqSGD(2, 1, levels=3, coordinates=6), 20, bytes.fromhex("a404"))
    np.testing.assert_allclose(decoded, expected, rtol=1e-5, atol=1e-12)


def test_fixed_vectors():
    np.testing.assert_allclose(
        decode(hg.Private(8, 1), 3, bytes(range(64))), [0.13823, -0.80500, -1.09773], atol=1e-5
    )
    sqsgd = hg.SqSGD(1, 1, levels=2, coordinates=4)
    np.testing.assert_allclose(
        decode(sqsgd, 6, b"\x07"), [0.0, -4.77054, 0.0, -4.77054, 4.77054, -4.77054], atol=1e-5
    )


@pytest.mark.parametrize(
    ("hidden", "integers", "fault"),
    [
        (NONCE[:7], b"\0\0", "length"),
        (NONCE, b"\0", "length"),
        (NONCE, b"\0\0\0", "larger"),
        (NONCE, b"\3\0", "level"),
        (NONCE, b"\0\x10", "stray bits"),
        (NONCE, b"\0\4", "padding"),
    ],
)
def test_malformed_reports_are_refused(hidden, integers, fault):
    with pytest.raises(hg.MessageError, match=fault):
        decode(hg.SqSGD(2, 1, levels=3, coordinates=5), 20, integers, hidden)


CODECS = st.just(hg.Private(8, 1)) | st.builds(
    hg.SqSGD, st.just(3), st.just(1), st.integers(2, 300), st.integers(1, 9)
)


@given(CODECS, st.integers(1, 600), st.sampled_from([None, OrthogonalMask(SEED)]), st.data())
def test_any_bytes_are_refused_whole_or_add_a_finite_report(codec, size, orthogonal, data):
    round_ = round_of(codec, size)
    length = codec.max_payload(round_.layout) - 8 + data.draw(st.sampled_from([0, 0, 0, -1, 1]))
    integers, total = data.draw(st.binary(min_size=length, max_size=length)), codec.new_sum(round_.frame)
    try:
        total.add(Payload(NONCE, integers), 1.0, orthogonal)
    except hg.MessageError:
        assert not total.total().any()
    else:
        assert length == codec.max_payload(round_.layout) - 8 and np.isfinite(total.total()).all()


@pytest.mark.parametrize("codec", [hg.Private(16, 1), hg.SqSGD(400, 1)], ids=lambda codec: codec.name)
def test_the_orthogonal_mask_hides_the_direction_until_it_is_undone(codec):
    update = np.full(64, 1 / 8)
    round_, alongs = round_of(codec, 64), []
    for number in range(400):
        orthogonal = OrthogonalMask(number.to_bytes(32))
        payload = codec.pack(Values.of(update, round_.layout), round_.frame, None, orthogonal)
        with_rule, without = codec.new_sum(round_.frame), codec.new_sum(round_.frame)
        with_rule.add(payload, 1.0, orthogonal)
        without.add(payload, 1.0, None)
        alongs.append([with_rule.total() @ update, without.total() @ update])
    assert_mean(alongs, [1, 0], deviation=0.3)
