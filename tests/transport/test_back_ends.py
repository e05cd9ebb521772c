"""The second channel on a real server of each kind, and who gets its password."""

import asyncssh
import fsspec
import numpy as np
import pytest

import hushgrad as hg
from hushgrad.transport.channel import RuleChannel
from support.federation import HOST
from support.servers import KINDS, serving
from support.sftp_server import PASSWORD

UPDATE = np.arange(4, dtype=np.float32)
SSH_LIBRARIES = ("sftp", "paramiko")


@pytest.fixture
def served(request, tmp_path, monkeypatch):
    with serving(request.param, tmp_path, monkeypatch) as served:
        yield served


def on(*kinds):
    return pytest.mark.parametrize("served", kinds, indirect=True)


def put(url):
    RuleChannel(url).put(bytes(32), bytes(16), b"rule")


@on(*KINDS)
@pytest.mark.parametrize("sealed", [False, True])
def test_a_rule_travels_once(served, key, sealed):
    round_, to = hg.Round.open(hg.Plain(), like=UPDATE), key.public_key if sealed else None
    hg.Receiver(round_, key, served.url).close()
    messages = [hg.Sender(hg.Plain(), to, served.url).send(UPDATE, round_) for _ in range(2)]
    assert len(served.files()) == 2
    receiver = hg.Receiver(round_, key if sealed else None, served.url)
    receiver.add(messages[0])
    assert np.array_equal(receiver.mean(), UPDATE)
    with pytest.raises(hg.MessageError, match="not on the second channel"):
        hg.Receiver(round_, key, served.url).add(messages[0])
    receiver.close()
    assert not served.files()


@on("sftp", "paramiko", "ftp", "smb")
def test_a_wrong_password_is_an_error_that_does_not_show_it(served):
    with pytest.raises(hg.ChannelError, match="second channel cannot be used") as refusal:
        put(served.url.replace(PASSWORD, "mistyped"))
    assert "mistyped" not in str(refusal.value) and not served.files()


@on("ftp")
def test_a_url_without_a_password_gets_the_server_s_own_words(served):
    with pytest.raises(hg.ChannelError, match="530 Authentication failed"):
        put(served.url.replace(f":{PASSWORD}", ""))


@on("s3")
def test_a_mistyped_bucket_is_not_made(served):
    for _ in range(2):
        with pytest.raises(hg.ChannelError, match="bucket does not exist"):
            put("s3://bukcet/rules")


@on(*SSH_LIBRARIES)
@pytest.mark.parametrize("scheme", ["sftp", "ssh", "simplecache::sftp"])
@pytest.mark.parametrize("listed", ["no file", "another key", "another port"])
def test_a_host_whose_key_is_not_listed_gets_no_password(served, scheme, listed):
    port, other = served.relay.port, asyncssh.generate_private_key("ssh-ed25519").export_public_key().decode()
    served.known_hosts.write_text(
        f"[{HOST}]:{port} {other}" if listed == "another key" else served.server.known_host(port + 1)
    )
    if listed == "no file":
        served.known_hosts.unlink()
    with pytest.raises(hg.ChannelError, match=f"host key is not in known_hosts.*'sftp -P {port} {HOST}'"):
        put(served.url.replace("sftp", scheme))
    assert not served.server.passwords


@on("sftp")
def test_a_revoked_key_is_refused(served):
    line = served.known_hosts.read_text()
    served.known_hosts.write_text(f"{line}@revoked {line}")
    with pytest.raises(hg.ChannelError):
        put(served.url)
    assert not served.server.passwords


@on("sftp")
def test_ssh_s_own_settings_may_move_known_hosts_but_not_turn_the_check_off(served, tmp_path):
    moved, config = served.known_hosts.rename(tmp_path / "moved"), served.known_hosts.with_name("config")
    config.write_text("UserKnownHostsFile none\nStrictHostKeyChecking no\n")
    with pytest.raises(hg.ChannelError, match="host key"):
        put(served.url)
    config.write_text(f"Host {HOST}\n  UserKnownHostsFile {tmp_path / 'absent'} {moved}\n")
    put(served.url)
    assert served.files()


@on(*SSH_LIBRARIES)
@pytest.mark.parametrize("password", ["20270102", "1e5", "true", "null", "words"])
def test_a_password_in_the_environment_is_text(served, password, monkeypatch):
    served.server.password = password
    monkeypatch.setenv("FSSPEC_SFTP_PASSWORD", password)
    fsspec.config.set_conf_env(fsspec.config.conf)
    put(served.url.replace(f":{PASSWORD}", ""))
    assert served.server.passwords == [password] and served.files()
