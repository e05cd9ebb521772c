"""`Secure` against the array work of Flower's SecAgg+ client: ten members, on one core.

Flower's side is its own quantising, masking and serialising functions, with no key agreement and no server.
"""

import os
import time

import numpy as np
from flwr.common import ndarray_to_bytes
from flwr.common.secure_aggregation import ndarrays_arithmetic as arithmetic
from flwr.common.secure_aggregation.quantization import quantize
from flwr.common.secure_aggregation.secaggplus_utils import pseudo_rand_gen

import hushgrad as hg
from benchmarks.timing import Row

MEMBERS, ROUNDS = 10, 5
LAYERS = [(1024, 784), (1024, 1024), (1024, 1024), (1024, 1024), (1024, 1024), (10, 1024)]
# The defaults of Flower's SecAggPlusWorkflow.
CLIPPING_RANGE, QUANTISATION_RANGE, MODULUS = 8.0, 1 << 22, 1 << 32


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


def flower_client(arrays):
    words = quantize(arithmetic.parameters_multiply(arrays, 0.5), CLIPPING_RANGE, QUANTISATION_RANGE)
    words = arithmetic.factor_combine(QUANTISATION_RANGE // 2, words)
    shapes = [array.shape for array in words]
    # One mask of its own, and one for each other member.
    for _ in range(MEMBERS):
        words = arithmetic.parameters_addition(words, pseudo_rand_gen(os.urandom(32), MODULUS, shapes))
    return [ndarray_to_bytes(array) for array in arithmetic.parameters_mod(words, MODULUS)]


def play_round(round_, key, senders, update):
    """The next round, and the seconds of each send. Each member reads the round from its bytes."""
    receiver, sends = hg.Receiver(round_, key), []
    for sender in senders:
        message, seconds = timed(sender.send, update, hg.Round.from_bytes(bytes(round_)), 1000)
        receiver.add(message)
        sends.append(seconds)
    return receiver.next_round(receiver.mean()), sends


def under_way(bits, update):
    """A run's second round, the receiver's key and the members. The first round has wider words."""
    codec, key = hg.Secure(bits), hg.SecretKey.generate()
    identities = [hg.SecretKey.generate() for _ in range(MEMBERS)]
    group = hg.Group([identity.public_key for identity in identities])
    senders = [
        hg.Sender(codec, to=key.public_key, identity=identity, group=group, state=hg.Memory())
        for identity in identities
    ]
    round_, _ = play_round(hg.Round.open(codec, like=update, group=group), key, senders, update)
    return round_, key, senders


def member_seconds(bits, update):
    """A send, and one member's share of all the rest of a round."""
    (round_, key, senders), times = under_way(bits, update), []
    for _ in range(2):
        (round_, sends), whole = timed(play_round, round_, key, senders, update)
        times.append((np.median(sends), (whole - sum(sends)) / MEMBERS))
    return np.min(times, axis=0)


def compare(bits, update):
    """Each side's least time. A round's sends count by their median."""
    round_, key, senders = under_way(bits, update)
    times = []
    for _ in range(ROUNDS):
        (round_, sends), whole = timed(play_round, round_, key, senders, update)
        times.append((np.median(sends), whole, timed(flower_client, update)[1]))
    send, whole, flower = np.min(times, axis=0)
    yield Row(f"Secure {bits:g} send", send, "SecAgg+'s client", flower, headline=True)
    yield Row(f"Secure {bits:g}, a whole round", whole, f"{MEMBERS} of SecAgg+'s clients", MEMBERS * flower)


def rows(update=None):
    if update is None:
        shapes = [each for layer in LAYERS for each in (layer, layer[:1])]
        update = [np.random.default_rng(0).standard_normal(shape, np.float32) / 100 for shape in shapes]
    return [row for bits in (0.3, 8) for row in compare(bits, update)]
