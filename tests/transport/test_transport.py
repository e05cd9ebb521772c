import pickle
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import hushgrad as hg
from hushgrad.codecs.ternary.entropy import read_trits
from hushgrad.transport.envelope import Envelope
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import Payload
from support.exchange import CODECS, COMPRESSORS, INTEGER_VALUED, each, flipped, gaussian, mean_of

UPDATE = {"w": gaussian(5, 7), "b": gaussian(4)}
MASKS = pytest.mark.parametrize("mask", ["keystream", "orthogonal"])


@pytest.fixture(params=["sealed", "channel", "both"])
def delivery(request, key, tmp_path):
    """The sender's options and the receiver's."""
    channel = {"rule_channel": tmp_path / "rules"} if request.param != "sealed" else {}
    sealed = request.param != "channel"
    return {"to": key.public_key if sealed else None, **channel}, {"key": key if sealed else None, **channel}


@given(
    arrays(np.int16, st.integers(0, 40), elements=st.integers(-999, 999)), st.binary(min_size=32, max_size=32)
)
def test_turned_vector_is_orthogonal_and_is_undone(vector, rule):
    turned = OrthogonalMask(rule).apply(vector, 3)
    padded = np.append(vector, [0] * (vector.size % 2)).astype(np.int64)
    assert padded @ turned == 0
    assert sorted(np.abs(turned)) == sorted(np.abs(padded))
    np.testing.assert_array_equal(OrthogonalMask(rule).undo(turned, 3, vector.size), vector)


@pytest.mark.parametrize("size", [300_000, 300_001])
def test_long_vectors_are_paired_across_their_whole_length(size):
    vector = np.arange(1, size + 1)
    turned = OrthogonalMask(bytes(32)).apply(vector, 0)
    assert vector @ turned[:size] == 0
    assert np.mean(np.abs(np.abs(turned[:size]) - vector)) == pytest.approx(size / 3, rel=0.02)
    np.testing.assert_array_equal(OrthogonalMask(bytes(32)).undo(turned, 0, size), vector)


def test_all_twelve_turns_of_four_values_are_equally_likely():
    """Chi-squared with 11 degrees of freedom passes 49 with probability under 1e-6."""
    turns = [OrthogonalMask(rule.to_bytes(32, "big")).apply(np.arange(1, 5), 0) for rule in range(2400)]
    counts = np.unique(turns, axis=0, return_counts=True)[1]
    assert len(counts) == 12
    assert np.sum((counts - 200) ** 2 / 200) < 49


@pytest.mark.parametrize("size", [1000, 1001])
def test_an_eavesdropper_sees_a_vector_orthogonal_to_the_update(key, size):
    codec, update = hg.Ternary(), gaussian(size)
    round_ = hg.Round.open(codec, like=update)
    message = hg.Sender(codec, to=key.public_key, mask="orthogonal").send(update, round_)
    seen = read_trits(Payload.from_bytes(Envelope.parse(message).body).integers, size + size % 2)
    decoded = codec.decode(codec.encode(update, round_), round_)
    assert np.sign(decoded) @ seen[:size] == 0
    assert np.count_nonzero(seen) == np.count_nonzero(decoded)
    assert decoded.max().tobytes() not in message


@MASKS
def test_each_delivery_round_trips_and_removes_its_rule(delivery, mask, tmp_path):
    codec = hg.Ternary()
    round_ = hg.Round.open(codec, like=UPDATE)
    receiver = hg.Receiver(round_, **delivery[1])
    receiver.add(hg.Sender(codec, mask=mask, **delivery[0]).send(UPDATE, round_))
    np.testing.assert_equal(receiver.mean(), codec.decode(codec.encode(UPDATE, round_), round_))
    assert not list(tmp_path.glob("rules/*"))


@MASKS
@pytest.mark.parametrize("signed", [False, True])
def test_altered_cut_repeated_and_foreign_messages_change_nothing(delivery, mask, signed):
    codec = hg.Ternary()
    round_, other_round = (hg.Round.open(codec, like=UPDATE) for _ in range(2))
    identity = hg.SecretKey.generate() if signed else None
    sender = hg.Sender(codec, mask=mask, identity=identity, **delivery[0])
    message, foreign = sender.send(UPDATE, round_), sender.send(UPDATE, other_round)
    receiver = hg.Receiver(round_, **delivery[1])
    bad = [flipped(message, at, bits) for at in range(len(message)) for bits in (1, 2, 4, 8, 128)]
    bad += [message[:length] for length in range(len(message))]
    bad += [message + b"\0", foreign, message[:13] + foreign[13:], message.hex(), None]
    for candidate in bad:
        with pytest.raises(hg.MessageError):
            receiver.add(candidate)
    with pytest.raises(hg.MessageError, match="another round"):
        receiver.add(foreign)
    receiver.add(message)
    with pytest.raises(hg.MessageError, match="repeat"):
        receiver.add(message)
    assert receiver.count == 1
    np.testing.assert_equal(receiver.mean(), codec.decode(codec.encode(UPDATE, round_), round_))


@each(CODECS)
@pytest.mark.parametrize("by_channel", [False, True])
def test_a_wrong_key_is_refused(codec, key, by_channel, tmp_path):
    round_, channel = hg.Round.open(codec, like=UPDATE), tmp_path if by_channel else None
    message = hg.Sender(codec, key.public_key, channel).send(UPDATE, round_)
    with pytest.raises(hg.MessageError, match="another key"):
        hg.Receiver(round_, hg.SecretKey.generate(), channel).add(message)
    hg.Receiver(round_, key, channel).add(message)


def test_a_missing_or_altered_rule_is_refused(delivery, tmp_path):
    sending, receiving = ({**options, "rule_channel": tmp_path} for options in delivery)
    round_ = hg.Round.open(hg.Plain(), like=UPDATE)
    message = hg.Sender(hg.Plain(), **sending).send(UPDATE, round_)
    [path], receiver = tmp_path.iterdir(), hg.Receiver(round_, **receiving)
    rule = path.read_bytes()
    for altered in [b"", rule + b"\0", *(flipped(rule, at) for at in range(len(rule)))]:
        path.write_bytes(altered)
        with pytest.raises(hg.MessageError, match="cannot be opened"):
            receiver.add(message)
    path.unlink()
    with pytest.raises(hg.MessageError, match="not on the second channel"):
        receiver.add(message)
    path.write_bytes(rule)
    receiver.add(message)
    np.testing.assert_equal(receiver.mean(), UPDATE)


@each(CODECS)
def test_a_send_is_retried_with_nothing_lost_once_the_channel_is_back(codec, key, tmp_path):
    channel = tmp_path / "rules"
    channel.write_text("a file where the folder should be")
    round_, sender = hg.Round.open(codec, like=UPDATE), hg.Sender(codec, rule_channel=channel)
    with pytest.raises(hg.ChannelError):
        sender.send(UPDATE, round_)
    assert sender.spent == 0
    channel.unlink()
    receiver = hg.Receiver(round_, rule_channel=channel)
    receiver.add(sender.send(UPDATE, round_))
    if codec.name in COMPRESSORS:
        np.testing.assert_equal(receiver.mean(), mean_of(codec, key, [UPDATE]))


def test_no_rule_is_left_by_a_refused_update_or_a_closed_round(tmp_path):
    sender = hg.Sender(hg.Plain(), rule_channel=tmp_path)
    closed, still_open = (hg.Round.open(hg.Plain(), like=gaussian(2)) for _ in range(2))
    with pytest.raises(hg.UpdateError):
        sender.send(np.array([1, np.nan]), closed)
    assert not list(tmp_path.iterdir())
    sender.send(gaussian(2), closed)
    message = sender.send(gaussian(2), still_open)
    hg.Receiver(closed, rule_channel=tmp_path).close()
    hg.Receiver(still_open, rule_channel=tmp_path).add(message)
    assert not list(tmp_path.iterdir())


@each(INTEGER_VALUED)
def test_the_orthogonal_mask_serves_every_integer_codec(codec, key):
    """The mean of 400 private reports has deviation under 0.01: a false-alarm rate under 1e-6."""
    update = np.full(33, 0.15, np.float32)
    if codec.name not in COMPRESSORS:
        codec = replace(
            codec, epsilon=64, **({"levels": 4, "coordinates": 64} if codec.name == "sqsgd" else {})
        )
    mean = mean_of(codec, key, [update] * (1 if codec.name in COMPRESSORS else 400), mask="orthogonal")
    assert mean.mean() == pytest.approx(0.15, abs=0.05)


def test_bad_settings_are_refused(key):
    round_ = hg.Round.open(hg.Plain(), like=UPDATE)
    for make, cause in [
        (lambda: hg.Sender(hg.Plain()), "public key"),
        (lambda: hg.Sender(hg.Plain(), to=key), "PublicKey"),
        (lambda: hg.Sender(hg.Plain, to=key.public_key), "expected a codec"),
        (lambda: hg.Sender(hg.Plain(), to=key.public_key, mask="orthogonal"), "needs integers"),
        (lambda: hg.Sender(hg.Ternary(), to=key.public_key, mask="xor"), "unknown mask"),
        (lambda: hg.Sender(hg.Ternary(), to=key.public_key, budget=1), "no privacy"),
        (lambda: hg.Sender(hg.Ternary(), rule_channel=""), "folder or"),
        (lambda: hg.Sender(hg.Plain(), to=hg.PublicKey(bytes(64))).send(UPDATE, round_), "not a usable"),
        (lambda: hg.Receiver(round_), "secret key"),
        (lambda: hg.Receiver(round_, key.public_key), "SecretKey"),
        (lambda: hg.Receiver(round_, key, senders=[]), "at least one"),
        (lambda: hg.Receiver(bytes(round_), key), "from_bytes"),
    ]:
        with pytest.raises(ValueError, match=cause):
            make()


def test_only_listed_senders_are_taken_and_each_once(key):
    listed, second, stranger = (hg.SecretKey.generate() for _ in range(3))
    round_ = hg.Round.open(hg.Plain(), like=UPDATE)
    receiver = hg.Receiver(round_, key, senders=[listed.public_key, second.public_key])

    def message(identity):
        return hg.Sender(hg.Plain(), to=key.public_key, identity=identity).send(UPDATE, round_)

    receiver.add(message(listed))
    for identity, cause in [(stranger, "not listed"), (None, "not signed"), (listed, "already sent")]:
        with pytest.raises(hg.MessageError, match=cause):
            receiver.add(message(identity))
    renamed = message(stranger).replace(stranger.public_key.signer, second.public_key.signer)
    with pytest.raises(hg.MessageError, match="signature"):
        receiver.add(renamed)
    receiver.add(message(second))
    assert receiver.count == 2


def test_key_files_are_private_and_never_overwritten(key, tmp_path):
    key.save(tmp_path / "a.key")
    key.public_key.save(tmp_path / "a.pub")
    assert (tmp_path / "a.key").stat().st_mode & 0o777 == 0o600
    with pytest.raises(FileExistsError, match=r"a\.key"):
        hg.SecretKey.generate().save(tmp_path / "a.key")
    assert hg.SecretKey.load(tmp_path / "a.key") == key == pickle.loads(pickle.dumps(key))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.key", "a.pub"]
    assert key.raw.hex()[:16] not in repr(key)
    shutil.copy(tmp_path / "a.key", tmp_path / "wrong.pub")
    with pytest.raises(hg.StateError, match="not a hushgrad public key"):
        hg.PublicKey.load(tmp_path / "wrong.pub")
    mailed = b"\xef\xbb\xbfOur key:\r\n\r\n" + bytes(key.public_key).replace(b"\n", b"\r\n")
    assert hg.PublicKey.from_bytes(mailed) == hg.PublicKey.load(tmp_path / "a.pub") == key.public_key
