"""A study's store on a real server of each kind."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import hushgrad as hg
from hushgrad.study.store.store import Store
from hushgrad.study.store.waiting import Limits
from support.letters import Post
from support.servers import KINDS, serving
from support.sftp_server import PASSWORD

BOX = f"{'a' * 16}-{'b' * 16}"


@pytest.fixture(params=KINDS)
def served(request, tmp_path, monkeypatch):
    with serving(request.param, tmp_path, monkeypatch) as served:
        yield served


def shorten_deadlines(monkeypatch, seconds):
    monkeypatch.setattr("hushgrad.transport.location.CALL_SECONDS", seconds, raising=False)


def test_a_server_behaves_as_a_folder(served):
    store = Store(served.url)
    assert (store.read(BOX, "reply"), store.boxes("reply")) == (None, [])
    store.remove(BOX, "reply")
    for letter in (bytes(range(256)) * 1000, b"shorter"):
        store.write(BOX, "reply", letter)
        assert (store.read(BOX, "reply"), store.boxes("reply")) == (letter, [BOX])
    store.remove(BOX, "request", "reply")
    assert store.read(BOX, "reply") is None and not served.files()


def test_parties_that_start_together_reach_a_quorum_without_one(served):
    # The threads of one process share SMB's connection, and would spoil each other's first login.
    assert not Store(served.url).boxes("present")
    post = Post(served.url, timeout=20, patience=0)
    attending = [post.start("north"), post.start("south")]
    assert post.ask(b"first", needed=2) == post.echoes(b"first", ["north", "south"])
    post.link._limits = Limits(20, 20)
    post.finish(attending)
    assert f"{post.ends['east'].box}.request" in served.files()


def test_a_silent_connection_is_given_up_for_a_new_one(served, monkeypatch):
    store = Store(served.url)
    store.write(BOX, "reply", b"letter")
    served.relay.silence(for_good=True)
    with monkeypatch.context() as patch, ThreadPoolExecutor(1) as thread:
        shorten_deadlines(patch, 0.2)
        try:
            error = thread.submit(store.read, BOX, "reply").exception(20)
        except TimeoutError:
            served.relay.close()
            raise
    assert isinstance(error, hg.ChannelError) and "no answer" in str(error) and PASSWORD not in str(error)
    served.relay.silence()
    assert store.read(BOX, "reply") == b"letter"


@pytest.mark.parametrize("served", ["sftp"], indirect=True)
def test_the_timeout_fires_at_both_ends_of_a_silent_store(served, monkeypatch):
    post = Post(served.url, names=["north"])
    attending = post.start("north")
    post.ask(b"first")
    shorten_deadlines(monkeypatch, 1)
    post.ask(b"after which no call has the long deadline")
    served.relay.silence(for_good=True)
    with ThreadPoolExecutor(1) as thread:
        object.__setattr__(post.limits, "timeout", 1)
        try:
            errors = [each.exception(30) for each in (thread.submit(post.ask, b"second"), attending)]
        finally:
            served.relay.close()
    for error in errors:
        assert isinstance(error, TimeoutError) and "the store cannot be used: it gave no answer" in str(error)
