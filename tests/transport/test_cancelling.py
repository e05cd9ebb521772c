import numpy as np
import pytest
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

import hushgrad as hg
from hushgrad.transport.cancelling import PIECE_BYTES, CancellingMasks, counter_writer, gcm_writer


def stream(first, second, context, lane, words):
    """As docs/reference/formats/groups.md describes it."""
    info = b"hushgrad pair mask 1" + first.public_key.raw + second.public_key.raw + context
    key = HKDF(SHA256(), 32, None, info).derive(first.opening.exchange(second.public_key.sealing))
    blocks = [lane.to_bytes(4, "little") + piece.to_bytes(8, "little") + b"\0\0\0\2" for piece in range(3)]
    pieces = [Cipher(algorithms.AES(key), modes.CTR(b)).encryptor().update(bytes(2**17)) for b in blocks]
    return np.frombuffer(b"".join(pieces), words.dtype, words.size)


@pytest.mark.parametrize("length", [0, 37, 40_000])
def test_short_and_long_lanes_get_the_streams_of_the_format_in_every_round(length):
    receiver, before, own, after = (hg.SecretKey.generate() for _ in range(4))
    group = hg.Group([each.public_key for each in (before, own, after)])
    masks = CancellingMasks(own, group, receiver.public_key)
    for round_id in (bytes(32), bytes(range(32))):
        words = [np.full(length, 5, dtype) for dtype in ("i1", "i2", "i4", "i8")]
        masks.mask(words, round_id)
        context = receiver.public_key.raw + group.digest + round_id
        for lane, masked in enumerate(words):
            added, subtracted = (
                stream(*pair, context, lane, masked) for pair in [(own, after), (before, own)]
            )
            assert np.array_equal(masked, 5 + added - subtracted)


@pytest.mark.parametrize("length", [1, 8, 16, 1000, PIECE_BYTES])
def test_parties_on_different_processors_make_the_same_streams(length):
    writers = [writer(bytes(range(32))) for writer in (gcm_writer, counter_writer)]
    for nonce in (bytes(12), bytes(range(12)), bytes(12)):
        streams = [bytearray(length + 16) for _ in writers]
        for write, stream in zip(writers, streams, strict=True):
            write(nonce, memoryview(bytes(length)), memoryview(stream))
        assert streams[0][:length] == streams[1][:length] != bytes(length)
