"""Rounds in pieces, with small pieces."""

import hashlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hushgrad as hg
from hushgrad.base.markers import MESSAGE
from hushgrad.model.weights.layout import Entry, Layout
from hushgrad.model.weights.pieces import InMemory, cut_into_pieces
from hushgrad.model.weights.values import Values
from hushgrad.protocol.receiving.opener import Opener
from hushgrad.protocol.sealing import Sealer
from hushgrad.transport.payload import Payload
from support.exchange import flipped, gaussian, relative_error
from support.readers.ternary import open_message

KEY = hg.SecretKey.generate()
LOSSY = [hg.Ternary(), hg.Multilevel(bits=2)]


def update(seed):
    shapes = {"a": (40, 50), "b": (7,), "long row": (2, 900), "norm.running_var": (5,)}
    return {name: gaussian(*shape, seed=seed) for name, shape in shapes.items()}


def flat(tensors):
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


def mean_of(round_, *messages):
    receiver = hg.Receiver(round_, KEY)
    for message in messages:
        receiver.add(message)
    return receiver.mean()


def split(bundle):
    """A bundle's head and its pieces with their lengths, as in docs/reference/formats/messages.md."""
    parts, at = [bundle[:20]], 20
    while at < len(bundle):
        parts.append(bundle[at : (at := at + 8 + int.from_bytes(bundle[at : at + 8], "little"))])
    return parts


@settings(max_examples=200)
@given(st.lists(st.lists(st.integers(0, 9), max_size=3), max_size=5), st.integers(1, 100))
def test_pieces_cover_every_value_once_in_wire_order(shapes, most):
    arrays = [gaussian(*shape, 1, seed=seed) for seed, shape in enumerate([*shapes, [2]])]
    layout = Layout.of(arrays, exact=[0])
    values = Values.of(arrays, layout)
    pieces = cut_into_pieces(layout, most)
    read = [array.ravel() for piece in pieces for array in piece.read(InMemory(values)).arrays]
    np.testing.assert_array_equal(np.concatenate(read), np.concatenate([a.ravel() for a in values.arrays]))
    assert all(0 < piece.layout.size <= most for piece in pieces)
    assert all(piece.layout.coded_size in (0, piece.layout.size) for piece in pieces)


@pytest.mark.parametrize("codec", [hg.Plain(), *LOSSY], ids=str)
def test_a_model_past_one_messages_limit_gets_pieces_by_itself(codec):
    layout = Layout("mapping", (Entry("w", (2**16, 2**16), "bfloat16"),))
    round_ = hg.Round.from_bytes(bytes(hg.Round.open(codec, like=layout)))
    assert [piece.layout.entries[0].shape for piece in round_.pieces] == [(512, 2**16)] * 128


def test_what_cannot_work_in_pieces_is_refused():
    with pytest.raises(ValueError, match="cannot work in pieces"):
        hg.Round.open(hg.Private(epsilon=1, clip=1), like=gaussian(9), piece_values=4)
    with pytest.raises(ValueError, match="piece_values"):
        hg.Round.open(hg.Plain(), like=gaussian(9), piece_values=0)
    with pytest.raises(ValueError, match="more than 16,384 pieces"):
        hg.Round.open(hg.Plain(), like=Layout("list", (Entry("0", (2**37,), "float32"),)), piece_values=1)


def test_plain_gives_the_exact_weighted_mean_by_a_second_channel(tmp_path):
    round_ = hg.Round.open(hg.Plain(), like=update(0), piece_values=700)
    receiver = hg.Receiver(round_, rule_channel=tmp_path)
    for seed, weight in [(1, 3), (2, 1)]:
        receiver.add(hg.Sender(hg.Plain(), rule_channel=tmp_path).send(update(seed), round_), weight)
    assert not list(tmp_path.iterdir())
    np.testing.assert_allclose(flat(receiver.mean()), (3 * flat(update(1)) + flat(update(2))) / 4, atol=1e-6)
    assert len(receiver.next_round(update(3)).pieces) == len(round_.pieces) > 5


@pytest.mark.parametrize(("mask", "on_disk"), [("keystream", True), ("orthogonal", False)])
@pytest.mark.parametrize("codec", LOSSY, ids=str)
def test_nothing_is_lost_when_the_pieces_change_between_rounds(codec, mask, on_disk, tmp_path):
    sender, owed = hg.Sender(codec, KEY.public_key, mask=mask, state=tmp_path if on_disk else None), 0
    for seed, most in enumerate([None, 700, 700, 1500, None, 700]):
        round_ = hg.Round.open(codec, like=update(0), piece_values=most)
        message = sender.send(update(seed), round_)
        assert sender.resend(round_) == message
        mean = mean_of(round_, message)
        np.testing.assert_array_equal(mean.pop("norm.running_var"), update(seed)["norm.running_var"])
        waiting = owed + flat(update(seed))[:-5]
        owed = waiting - flat(mean)
        assert sender.unsent == pytest.approx(np.sum(owed**2) / np.sum(waiting**2), rel=1e-3)
    kept = sum(path.stat().st_size for path in tmp_path.glob("residual-*"))
    assert kept == 4 * round_.layout.coded_size * on_disk


@pytest.mark.parametrize("loud", [0, 7])
def test_multilevels_bits_go_where_the_error_is(loud):
    codec = hg.Multilevel(bits=0.5)
    tensors = [gaussian(128, 128, seed=index) * (1 if index == loud else 0.01) for index in range(8)]
    errors = []
    for most in (None, 128 * 128):
        round_ = hg.Round.open(codec, like=tensors, piece_values=most)
        message = hg.Sender(codec, KEY.public_key).send(tensors, round_)
        errors.append(relative_error(np.array(mean_of(round_, message)), np.array(tensors)))
    assert errors[1] < 1.3 * errors[0]
    assert len(message) <= 20 + 8 * (8 + 109) + 0.5 * 8 * 128 * 128 / 8 + 8 * 40


@pytest.mark.parametrize("signed", [False, True])
def test_a_missing_swapped_or_altered_piece_is_refused_and_changes_nothing(signed):
    round_ = hg.Round.open(hg.Plain(), like=gaussian(30), piece_values=10)
    identity = hg.SecretKey.generate() if signed else None
    ours, theirs = (
        hg.Sender(hg.Plain(), KEY.public_key, identity=identity).send(gaussian(30, seed=seed), round_)
        for seed in (1, 2)
    )
    (head, a, b, c), (other_head, _, _, other_c) = split(ours), split(theirs)
    receiver = hg.Receiver(round_, KEY)
    for parts in [
        (head, a, b),
        (head, a, c, b),
        (head, a, b, b),
        (head, a, b, c, c),
        (head, a, b, other_c),
        (other_head, a, b, c),
        (head, a, b, flipped(c, -1)),
        (a[8:],),
        *((ours[:end],) for end in range(0, len(ours), 7)),
    ]:
        with pytest.raises(hg.MessageError):
            receiver.add(b"".join(parts))
    receiver.add(ours)
    with pytest.raises(hg.MessageError, match="repeat"):
        receiver.add(ours)
    np.testing.assert_array_equal(receiver.mean(), gaussian(30, seed=1))


def test_an_authentic_piece_that_does_not_decode_is_refused_when_it_is_added():
    round_ = hg.Round.open(hg.Plain(), like=gaussian(20), piece_values=10)
    head, first, _ = split(hg.Sender(hg.Plain(), KEY.public_key).send(gaussian(20), round_))
    nan = Payload(np.full(10, np.nan, np.float32).tobytes())
    last = Sealer(KEY.public_key, None, "keystream", None).seal(round_.piece(1).id + head, lambda _: nan)
    with pytest.raises(hg.MessageError, match=r"piece 2: .*NaN"):
        hg.Receiver(round_, KEY).add(head + first + len(last).to_bytes(8, "little") + last)


def test_a_fault_in_the_last_piece_leaves_the_state_as_it_was(tmp_path):
    sender = hg.Sender(hg.Ternary(), KEY.public_key, state=tmp_path)
    sender.send(update(0), hg.Round.open(hg.Ternary(), like=update(0), piece_values=700))
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    round_, spoiled = hg.Round.open(hg.Ternary(), like=update(0), piece_values=700), update(1)
    spoiled["long row"][-1, -1] = np.nan
    with pytest.raises(hg.UpdateError, match="'long row' holds NaN"):
        sender.send(spoiled, round_)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before
    sender.send(update(1), round_)


def test_each_piece_of_a_secure_sum_has_its_own_mask():
    sites = [hg.SecretKey.generate() for _ in range(2)]
    group, codec, zeros = hg.Group([site.public_key for site in sites]), hg.Secure(32), np.zeros(2000)
    round_ = hg.Round.open(codec, like=zeros, group=group, piece_values=1000)
    sender = hg.Sender(codec, KEY.public_key, identity=sites[0], group=group, state=hg.Memory())
    head, *pieces = split(sender.send(zeros, round_))
    first, second = (
        np.frombuffer(
            Opener(round_, KEY, None)
            .open(piece[8:], MESSAGE, None, round_.piece(index), head)
            .payload.hidden,
            np.uint8,
        )
        for index, piece in enumerate(pieces)
    )
    # Of over 4,000 independent bytes, one in 256 agrees. A tenth would be far rarer than once in a million.
    assert np.mean(first == second) < 0.1


def test_a_reader_of_the_format_page_opens_every_piece(tmp_path):
    values = {"b": gaussian(3), "a": gaussian(5, 4, seed=1)}
    round_ = hg.Round.open(hg.Plain(), like=values, piece_values=9)
    head, *pieces = split(hg.Sender(hg.Plain(), KEY.public_key, identity=KEY).send(values, round_))
    KEY.save(tmp_path / "key")
    round_id, read = bytes(round_)[-32:], []
    for index, piece in enumerate(pieces):
        seed = hashlib.sha256(b"piece" + index.to_bytes(4, "little") + round_id).digest()
        hidden, _, _ = open_message(
            piece[8:], round_id[:8] + seed[8:] + head, (tmp_path / "key").read_bytes(), {}
        )
        read.append(np.frombuffer(hidden, "<f4"))
    assert head[:4] == b"HGP\x01" and [part.size for part in read] == [8, 8, 7]
    np.testing.assert_array_equal(np.concatenate(read), flat(values))
