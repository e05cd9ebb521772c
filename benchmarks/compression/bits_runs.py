"""What the benchmarks of accuracy against bits share: federated rounds through the public interface."""

from typing import NamedTuple

import numpy as np

import hushgrad as hg
from hushgrad.codecs.registry import METHODS, codec_from


class Outcome(NamedTuple):
    """The final weights, and the mean size of a message and of a round, the first round included."""

    weights: dict | list
    upload_bytes: float
    download_bytes: float


def add_choices(parser):
    parser.add_argument("bits", type=float, nargs="+")
    parser.add_argument("--method", choices=["secure", "multilevel", "ternary"], default="secure")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="default: 0 1 2")
    parser.add_argument("--stateless", action="store_true", help="senders forget their residuals each round")


def federate(bits, options, weights, rows, rounds, train, absence=0.0, seed=0):
    """Run under the method of `options`, or under `Plain` if `bits` is 0. All messages are signed.

    `rows` has each member's number of rows, and `train(weights, member, round_number)` gives its update.
    A member misses a round with probability `absence`, for which the group has two keepers.
    """
    codec, key = codec_from(options.method if bits else "plain", bits=bits), hg.SecretKey.generate()
    grouped = METHODS[codec.name].grouped
    members = [hg.SecretKey.generate() for _ in rows]
    keeping = [hg.SecretKey.generate() for _ in range(2 if grouped and absence else 0)]
    public = [[each.public_key for each in parties] for parties in (members, keeping)]
    group = hg.Group(*public, quorum=len(rows) // 2 if keeping else None) if grouped else None
    own = {"to": key.public_key, "group": group}
    senders = [hg.Sender(codec, identity=each, state=hg.Memory(), **own) for each in members]
    keepers = [hg.Keeper(each, state=hg.Memory(), **own) for each in keeping]
    round_, uploads, downloads = hg.Round.open(codec, like=weights, group=group), [], []
    for number, draws in enumerate(np.random.default_rng(seed).random((rounds, len(rows)))):
        receiver = hg.Receiver(round_, key)
        for member in np.flatnonzero(draws >= absence).tolist():
            message = senders[member].send(
                train(weights, member, number), round_, rows[member] if grouped else 1
            )
            receiver.add(message, 1 if grouped else rows[member])
            uploads.append(len(message))
            if options.stateless:
                senders[member].forget_residual()
        for keeper in keepers:
            receiver.unlock(keeper.answer(receiver.request()))
        downloads.append(len(bytes(round_)))
        weights = hg.add(weights, receiver.mean())
        round_ = receiver.next_round(weights)
    return Outcome(weights, float(np.mean(uploads)), float(np.mean(downloads)))
