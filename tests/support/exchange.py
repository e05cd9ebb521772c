import numpy as np
import pytest

import hushgrad as hg

COMPRESSORS = {"ternary": lambda: hg.Ternary(), "multilevel": lambda: hg.Multilevel(bits=2)}
LOSSLESS_OR_CLOSE = {"plain": lambda: hg.Plain(), **COMPRESSORS}
PRIVATE = {"sqsgd": lambda: hg.SqSGD(epsilon=8, clip=1.0), "private": lambda: hg.Private(epsilon=8, clip=1.0)}
CODECS = LOSSLESS_OR_CLOSE | PRIVATE
INTEGER_VALUED = COMPRESSORS | PRIVATE


def each(codecs):
    """Run a test once per codec, as its `codec` argument."""
    return pytest.mark.parametrize("codec", [make() for make in codecs.values()], ids=list(codecs))


def gaussian(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def mean_of(codec, key, updates, like=None, mask="keystream", **declared):
    """One round with a new sender per update, each of which reads the round from its bytes."""
    round_ = hg.Round.open(codec, like=updates[0] if like is None else like, **declared)
    receiver, public = hg.Receiver(round_, key), hg.Round.from_bytes(bytes(round_))
    for update in updates:
        receiver.add(hg.Sender(codec, to=key.public_key, mask=mask).send(update, public))
    return receiver.mean()


def relative_error(decoded, values):
    decoded, values = np.asarray(decoded, np.float64), np.asarray(values, np.float64)
    return np.sum((decoded - values) ** 2) / np.sum(values**2)


def flipped(data, position, bits=1):
    altered = bytearray(data)
    altered[position] ^= bits
    return bytes(altered)
