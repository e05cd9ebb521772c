"""`Receiver.add_all`, against `add` on the same messages."""

import pickle

import numpy as np
import pytest

import hushgrad as hg

CODEC, UPDATE = hg.Private(epsilon=8, clip=1), np.linspace(-1, 1, 50)


def altered(message, position):
    changed = bytearray(message)
    changed[position] ^= 1
    return changed


def mixed_batch(key, round_, folder):
    """Sound messages of every kind, and one of every fault."""

    def send(to=key.public_key, asked=round_, **settings):
        return hg.Sender(CODEC, to, **settings).send(UPDATE, asked)

    identity, first = hg.SecretKey.generate(), send()
    (folder / "message").write_bytes(send())
    return [
        first,
        altered(send(identity=hg.SecretKey.generate()), -1),
        send(identity=identity),
        memoryview(send(mask="orthogonal")),
        first,
        send(identity=identity),
        altered(send(), 20),
        altered(send(), -1),
        send(to=identity.public_key),
        send(asked=hg.Round.open(CODEC, like=UPDATE)),
        send(rule_channel=folder / "rules"),
        send(to=None, rule_channel=folder / "rules"),
        folder / "message",
        send() + bytes(100_000),
        b"",
        "text",
        send(),
    ]


def test_a_batch_gives_the_sum_and_the_refusals_of_add(key, tmp_path):
    round_ = hg.Round.open(CODEC, like=UPDATE)
    messages = mixed_batch(key, round_, tmp_path)
    weights, expected = range(1, len(messages) + 1), {}
    single, batch = (hg.Receiver(round_, key, tmp_path / "rules", keep_rules=True) for _ in range(2))
    for position, (message, weight) in enumerate(zip(messages, weights, strict=True)):
        try:
            single.add(message, weight)
        except hg.MessageError as error:
            expected[position] = str(error)
    with pytest.raises(hg.BatchError, match=r"10 of the messages .* position 1: .*signature") as caught:
        batch.add_all(iter(messages), weights)
    assert {
        at: str(error) for at, error in pickle.loads(pickle.dumps(caught.value)).refused.items()
    } == expected
    assert batch.count == single.count == 7
    np.testing.assert_array_equal(batch.mean(), single.mean())


def test_a_batch_admits_only_listed_senders(key):
    round_, listed = hg.Round.open(CODEC, like=UPDATE), hg.SecretKey.generate()
    senders = [hg.Sender(CODEC, key.public_key, identity=each) for each in (None, listed, key)]
    with pytest.raises(hg.BatchError) as caught:
        hg.Receiver(round_, key, senders=[listed.public_key]).add_all(s.send(UPDATE, round_) for s in senders)
    assert list(caught.value.refused) == [0, 2]


@pytest.mark.parametrize(
    ("weights", "cause"), [([1], "2 messages, but 1 weights"), ([1, 0], "weight must be")]
)
def test_weights_that_do_not_fit_add_nothing(weights, cause, key):
    round_ = hg.Round.open(CODEC, like=UPDATE)
    receiver = hg.Receiver(round_, key)
    messages = [hg.Sender(CODEC, key.public_key).send(UPDATE, round_) for _ in range(2)]
    with pytest.raises(ValueError, match=cause):
        receiver.add_all(messages, weights)
    with pytest.raises(ValueError, match="single one"):
        receiver.add_all(messages[0])
    assert receiver.count == 0
