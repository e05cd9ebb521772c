"""Each parser of outside bytes, as valid examples to mutate and a function that feeds it one input.

A function returns on a clean refusal or a sound result, and raises on anything else.
"""

import hashlib
import json
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import hushgrad as hg
from fuzz import tables
from hushgrad.base.framing import join_parts, take_part
from hushgrad.codecs.registry import METHODS, codec_named
from hushgrad.codecs.secure.lanes import signed, unpack_words
from hushgrad.model.weights.layout import Layout
from hushgrad.model.weights.values import Values
from hushgrad.privacy.ledger import Run
from hushgrad.protocol.formats.request import read_request
from hushgrad.protocol.formats.round_format import ID_BYTES
from hushgrad.protocol.state_folder import read_ledger_file
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import Payload

KEY = hg.SecretKey(bytes(range(64)))
MEMBERS = [hg.SecretKey(bytes([byte]) * 64) for byte in (8, 16, 24)]
GROUP = hg.Group(
    [member.public_key for member in MEMBERS], keepers=[MEMBERS[0].public_key, MEMBERS[1].public_key]
)
DIRECT = [name for name, method in METHODS.items() if not method.grouped]
GROUPED = [name for name, method in METHODS.items() if method.grouped]
SETTINGS = {
    "secure": {"bits": 2},
    "secure-dp": {"epsilon": 3, "rounds": 10, "clip": 1},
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
    if method in ("plain", "ternary", "multilevel", "secure"):
        odd["norm.running_var"] = normal(3)
    updates = [odd, {"sparse": normal(901) ** 9}, {"matrix": low_rank, "bias": normal(48)}]
    codec = codec_named(method, **SETTINGS.get(method, {}))
    if method in GROUPED:
        return [(hg.Round.open(codec, update, group=GROUP), update) for update in updates]
    return [(hg.Round(codec, Layout.of(update), bytes(32), Run("fuzz")), update) for update in updates]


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


def summed(round_, update):
    """A receiver that holds every member's message, and both keepers' answers."""
    receiver = hg.Receiver(round_, KEY)
    for member in MEMBERS:
        sender = hg.Sender(round_.codec, KEY.public_key, identity=member, group=GROUP, state=hg.Memory())
        receiver.add(sender.send(update, round_))
    for keeper in MEMBERS[:2]:
        receiver.unlock(hg.Keeper(keeper, GROUP, KEY.public_key, hg.Memory()).answer(receiver.request()))
    return receiver


def later_rounds(method):
    return [(summed(*case).next_round(case[1]), case[1]) for case in rounds_and_updates(method)]


def require_finite(arrays):
    if not all(np.isfinite(array).all() for array in arrays):
        raise AssertionError("a result is not finite")


def words(method):
    """Any sum of words, as a hostile member or keeper could bring about. The first byte picks the round."""
    cases = [round_ for round_, _ in rounds_and_updates(method) + later_rounds(method)]

    def feed(data):
        round_ = cases[int.from_bytes(data[:1]) % len(cases)]
        lanes = round_.scheme.lanes
        packed = np.resize(np.frombuffer(data[1:] or b"\0", np.uint8), sum(lane.nbytes for lane in lanes))
        sums = signed(unpack_words(packed.data, lanes), lanes)
        with suppress(hg.MessageError):
            total, weight = round_.scheme.decode(sums, 3)
            require_finite([total, 1 / weight])
        with suppress(hg.MessageError):
            replace(round_, parameters=round_.scheme.next_parameters(sums, 3))

    return Target([bytes([index, 0, 1, 0]) for index in range(len(cases))], feed)


def parameters(method):
    """Steps and bases, as a hostile receiver could choose them. The first byte picks the model."""
    cases = later_rounds(method)

    def feed(data):
        round_, update = cases[int.from_bytes(data[:1]) % len(cases)]
        try:
            round_ = replace(round_, parameters=data[1:])
        except ValueError:
            return
        with suppress(hg.UpdateError, hg.MessageError):
            require_finite(summed(round_, update).mean().values())

    return Target([bytes([index]) + round_.parameters for index, (round_, _) in enumerate(cases)], feed)


def requests():
    """Requests that the receiver has signed, so that the input gets through to the checks behind that."""
    round_, update = rounds_and_updates("secure")[0]

    def feed(data):
        signature = KEY.signing.sign(data[:4] + hashlib.sha256(data).digest())
        with suppress(hg.MessageError):
            hg.Keeper(MEMBERS[0], GROUP, KEY.public_key, hg.Memory()).answer(data + signature)
            if read_request(data + signature, None).bitmap not in (b"\3", b"\5", b"\6", b"\7"):
                raise AssertionError("a keeper answered for less than a quorum")

    return Target([summed(round_, update).request()[:-64]], feed)


def groups():
    def feed(data):
        with suppress(hg.StateError):
            group = hg.Group.from_bytes(data)
            if group.quorum < 2 or hg.Group.from_bytes(bytes(group)) != group:
                raise AssertionError("an unsafe group was read, or one that changes when it is saved")

    return Target([bytes(GROUP)], feed)


def rounds():
    """The input is a round with no checksum. The header of one that starts with a brace is then deflated."""

    def feed(data):
        if data.startswith(b"{"):
            data = join_parts([zlib.compress(data)], 4, b"HGR\2" + bytes(32))
        with suppress(hg.MessageError):
            hg.Round.from_bytes(data + hashlib.sha256(data).digest())

    written = [bytes(rounds_and_updates(method)[0][0])[:-ID_BYTES] for method in METHODS]
    headers = [zlib.decompress(take_part(each[36:], 4)[0]) for each in written]
    version_1 = b"HGR\1" + bytes(32) + json.dumps(json.loads(headers[0])["description"]).encode()
    return Target([*written, *headers, version_1], feed)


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
            if not 0 <= read_ledger_file(path)[0].ledger.total(1e-6) < np.inf:
                raise AssertionError("the ledger's total is not a number")

    return Target([(Path(folder.name) / "ledger.json").read_bytes()], feed)


def keys():
    def feed(data):
        for kind in (hg.SecretKey, hg.PublicKey):
            with suppress(hg.StateError):
                bytes(kind.from_bytes(data))

    return Target([bytes(KEY), bytes(KEY.public_key)], feed)


TARGETS = {
    **{f"payload-{method}": partial(payloads, method) for method in DIRECT},
    **{f"message-{method}": partial(messages, method) for method in DIRECT},
    **{f"payload-{method}": partial(words, method) for method in GROUPED},
    **{f"parameters-{method}": partial(parameters, method) for method in GROUPED},
    "request": requests,
    "group": groups,
    "round": rounds,
    "download": downloads,
    "ledger": ledgers,
    "key": keys,
    "study-file": lambda: Target(*tables.study_files()),
    "site-map": lambda: Target(*tables.site_maps()),
    "expression": lambda: Target(*tables.expressions()),
}
