"""What the accuracy benchmarks of `Secure` share: federated rounds through the public interface."""

from typing import NamedTuple

import numpy as np

import hushgrad as hg


class Outcome(NamedTuple):
    """The final weights, and the mean size of a message and of a round, the first round included."""

    weights: dict | list
    upload_bytes: float
    download_bytes: float


def federate(bits, weights, rows, rounds, train, absence=0.0, seed=0):
    """Run under `Secure(bits)`, or under `Plain` if `bits` is None. All messages are signed.

    `rows` has each member's number of rows, and `train(weights, member, round_number)` gives its update.
    A member misses a round with probability `absence`, for which the group has two keepers.
    """
    codec, key = hg.Secure(bits) if bits else hg.Plain(), hg.SecretKey.generate()
    members = [hg.SecretKey.generate() for _ in rows]
    keeping = [hg.SecretKey.generate() for _ in range(2 if bits and absence else 0)]
    public = [[each.public_key for each in parties] for parties in (members, keeping)]
    group = hg.Group(*public, quorum=len(rows) // 2 if keeping else None) if bits else None
    own = {"to": key.public_key, "group": group}
    senders = [hg.Sender(codec, identity=each, state=hg.Memory(), **own) for each in members]
    keepers = [hg.Keeper(each, state=hg.Memory(), **own) for each in keeping]
    round_, uploads, downloads = hg.Round.open(codec, like=weights, group=group), [], []
    for number, draws in enumerate(np.random.default_rng(seed).random((rounds, len(rows)))):
        receiver = hg.Receiver(round_, key)
        for member in np.flatnonzero(draws >= absence).tolist():
            message = senders[member].send(
                train(weights, member, number), round_, rows[member] if bits else 1
            )
            receiver.add(message, 1 if bits else rows[member])
            uploads.append(len(message))
        for keeper in keepers:
            receiver.unlock(keeper.answer(receiver.request()))
        downloads.append(len(bytes(round_)))
        weights = hg.add(weights, receiver.mean())
        round_ = receiver.next_round(weights)
    return Outcome(weights, float(np.mean(uploads)), float(np.mean(downloads)))
