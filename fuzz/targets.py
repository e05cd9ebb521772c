"""Each parser of outside bytes, as valid examples to mutate and a function that feeds it one input.

A function returns on a clean refusal or a sound result, and raises on anything else.
"""

import hashlib
import json
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import hushgrad as hg
from hushgrad.codecs.registry import METHODS, codec_named
from hushgrad.model.layout import Layout
from hushgrad.model.values import Values
from hushgrad.protocol.round import ID_BYTES
from hushgrad.protocol.state import read_ledger_file
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import Payload

KEY = hg.SecretKey(bytes(range(64)))
SETTINGS = {
    "multilevel": {"bits": 3},
    "sqsgd": {"epsilon": 8, "clip": 1, "levels": 5, "coordinates": 16},
    "private": {"epsilon": 8, "clip": 1},
}


class Target(NamedTuple):
    examples: list[bytes]
    feed: Callable[[bytes], None]


def rounds_and_updates(method):
    """Small models, for many runs a second, that between them reach each part of a codec."""
    rng = np.random.default_rng(0)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    low_rank = normal(48, 2) @ normal(2, 64) + 0.02 * normal(48, 64) * np.exp(normal(64))
    odd = {"a": normal(7).astype(np.float16), "empty": normal(0), "scalar": normal().astype(np.float64)}
    if method in ("plain", "ternary", "multilevel"):
        odd["norm.running_var"] = normal(3)
    updates = [odd, {"sparse": normal(901) ** 9}, {"matrix": low_rank, "bias": normal(48)}]
    codec = codec_named(method, **SETTINGS.get(method, {}))
    return [(hg.Round(codec, Layout.of(update), bytes(32)), update) for update in updates]


def payloads(method):
    """Authenticated payloads, as a hostile sender could make them. The first byte picks model and mask."""
    cases = [
        (round_, update, orthogonal)
        for round_, update in rounds_and_updates(method)
        for orthogonal in [None, OrthogonalMask(bytes(32))][: 1 + round_.codec.integer_valued]
    ]

    def feed(data):
        round_, _, orthogonal = cases[int.from_bytes(data[:1]) % len(cases)]
        total = round_.codec.new_sum(round_.frame)
        try:
            total.add(Payload.from_bytes(data[1:]), 1e100, orthogonal)
        except hg.MessageError:
            if total.total().any():
                raise AssertionError("a refused payload changed the sum") from None
        else:
            if not np.isfinite(total.total()).all():
                raise AssertionError("the sum is not finite")

    examples = [
        bytes([index])
        + bytes(round_.codec.pack(Values.of(update, round_.layout), round_.frame, None, orthogonal))
        for index, (round_, update, orthogonal) in enumerate(cases)
    ]
    return Target(examples, feed)


def messages(method):
    round_, update = rounds_and_updates(method)[0]
    channel = "memory://fuzz"
    examples = [
        hg.Sender(round_.codec, to, rule_channel, mask, identity=identity).send(update, round_)
        for mask in ["keystream", "orthogonal"][: 1 + round_.codec.integer_valued]
        for to, rule_channel in [(KEY.public_key, None), (None, channel), (KEY.public_key, channel)]
        for identity in (None, KEY)
    ]
    receiver = hg.Receiver(round_, KEY, channel, keep_rules=True)

    def feed(data):
        """The input edits a valid message: which, where, how much to remove, and what to insert."""
        which, position, removed = data[:3].ljust(3, b"\0")
        original = examples[which % len(examples)]
        position, inserted = position * len(original) // 256, data[3:]
        end = position + (len(inserted) if removed % 2 else removed // 2)
        message = original[:position] + inserted + original[end:]
        # The originals are never added, so no altered copy is refused merely as a repeat.
        if message not in examples:
            with suppress(hg.MessageError):
                receiver.add(message)
                raise AssertionError("an altered message was accepted")

    edits = [bytes([which, position, 1, 0]) for which in range(len(examples)) for position in (10, 99, 250)]
    return Target(edits, feed)


def rounds():
    def feed(data):
        with suppress(hg.MessageError):
            hg.Round.from_bytes(data + hashlib.sha256(data).digest())

    return Target([bytes(rounds_and_updates(method)[0][0])[:-ID_BYTES] for method in METHODS], feed)


def downloads():
    weights = rounds_and_updates("ternary")[0][1]
    server = hg.Broadcaster(hg.Ternary(), weights)
    start, first = server.download(), server.version
    server.publish(hg.add(weights, weights))

    def feed(data):
        replica = hg.Replica()
        replica.apply(start)
        with suppress(hg.MessageError):
            replica.apply(data)
        # Downloads are not signed, and the fuzzer can learn a hash from the comparison with it.
        if replica.version not in (first, data[20:36].hex()):
            raise AssertionError("a download led to weights other than those that it names")

    return Target([server.download(first), server.download()], feed)


def ledgers():
    folder = tempfile.TemporaryDirectory()
    round_, update = rounds_and_updates("sqsgd")[0]
    hg.Sender(round_.codec, KEY.public_key, state=folder.name).send(update, round_)

    def feed(data):
        path = Path(folder.name) / "ledger.json"
        # A right checksum lets the input through to the checks behind it.
        with suppress(ValueError, TypeError, RecursionError):
            content = {name: value for name, value in dict(json.loads(data)).items() if name != "sha256"}
            checksum = hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
            data = json.dumps(content | {"sha256": checksum}).encode()
        path.write_bytes(data)
        with suppress(hg.StateError):
            if not 0 <= read_ledger_file(path)[0].spent(1e-6) < np.inf:
                raise AssertionError("the ledger's total is not a number")

    return Target([(Path(folder.name) / "ledger.json").read_bytes()], feed)


def keys():
    def feed(data):
        for kind in (hg.SecretKey, hg.PublicKey):
            with suppress(hg.StateError):
                bytes(kind.from_bytes(data))

    return Target([bytes(KEY), bytes(KEY.public_key)], feed)


TARGETS = {
    **{f"payload-{method}": partial(payloads, method) for method in METHODS},
    **{f"message-{method}": partial(messages, method) for method in METHODS},
    "round": rounds,
    "download": downloads,
    "ledger": ledgers,
    "key": keys,
}
