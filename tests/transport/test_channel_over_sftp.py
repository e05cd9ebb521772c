"""The second channel against a real server."""

import numpy as np
import pytest

import hushgrad as hg
from support.servers import isolate_ssh
from support.sftp_server import PASSWORD, SftpServer

UPDATE = np.array([0.9, -0.1, 0.5, -0.7, 0.05, 0.3], np.float32)
SENT = 0.7 * np.array([1, 0, 1, -1, 0, 0])


@pytest.fixture
def server(tmp_path, monkeypatch):
    (tmp_path / "served").mkdir()
    server = SftpServer(tmp_path / "served")
    isolate_ssh(tmp_path / "home", monkeypatch).write_text(server.known_host())
    server.start()
    yield server
    server.stop()


def rules(server):
    return list(server.root.rglob("*.rule"))


@pytest.mark.parametrize("mask", ["keystream", "orthogonal"])
@pytest.mark.parametrize("sealed", [False, True])
def test_a_rule_travels_and_is_removed_once_used(server, key, sealed, mask):
    round_ = hg.Round.open(hg.Ternary(), like=UPDATE)
    sender = hg.Sender(hg.Ternary(), key.public_key if sealed else None, server.url, mask)
    message = sender.send(UPDATE, round_)
    [rule] = rules(server)
    assert rule.read_bytes() not in message
    assert sealed or rule.parent.stat().st_mode & 0o077 == 0

    receiver = hg.Receiver(round_, key if sealed else None, server.url)
    receiver.add(message)
    np.testing.assert_allclose(receiver.mean(), SENT, rtol=1e-6)
    assert not rules(server)
    with pytest.raises(hg.MessageError, match="not on the second channel"):
        hg.Receiver(round_, key, server.url).add(message)


def test_closing_a_round_removes_its_unused_rules_alone(server):
    rounds = [hg.Round.open(hg.Ternary(), like=UPDATE) for _ in range(2)]
    messages = [hg.Sender(hg.Ternary(), rule_channel=server.url).send(UPDATE, round_) for round_ in rounds]
    hg.Receiver(rounds[0], rule_channel=server.url).close()
    assert len(rules(server)) == 1
    hg.Receiver(rounds[1], rule_channel=server.url).add(messages[1])


def test_an_outage_loses_no_residual_and_no_message(server, tmp_path):
    sender = hg.Sender(hg.Ternary(), rule_channel=server.url, state=tmp_path / "state")
    sender.send(UPDATE, hg.Round.open(hg.Ternary(), like=UPDATE))
    round_ = hg.Round.open(hg.Ternary(), like=UPDATE)

    server.stop()
    for _ in range(2):  # once on the broken connection, once with none
        with pytest.raises(hg.ChannelError, match="second channel") as refusal:
            sender.send(UPDATE, round_)
        assert PASSWORD not in str(refusal.value)
    server.start()
    message = sender.send(UPDATE, round_)

    receiver = hg.Receiver(round_, rule_channel=server.url)
    server.stop()
    with pytest.raises(hg.ChannelError, match="second channel"):
        receiver.add(message)
    server.start()
    receiver.add(message)

    expected = hg.Ternary().decode(hg.Ternary().encode(2 * UPDATE - SENT, round_), round_)
    np.testing.assert_allclose(receiver.mean(), expected, rtol=1e-6)


def test_an_outage_or_a_wrong_password_spends_no_budget(server, key):
    codec = hg.Private(epsilon=8, clip=1)
    round_ = hg.Round.open(codec, like=UPDATE)
    locked_out = hg.Sender(codec, key.public_key, server.url.replace(PASSWORD, "mistyped"))
    with pytest.raises(hg.ChannelError):
        locked_out.send(UPDATE, round_)
    sender = hg.Sender(codec, key.public_key, server.url)
    server.stop()
    with pytest.raises(hg.ChannelError):
        sender.send(UPDATE, round_)
    assert locked_out.spent == sender.spent == 0

    server.start()
    hg.Receiver(round_, key, server.url).add(sender.send(UPDATE, round_))
    assert sender.spent == 8
