"""The exchange of letters, with faults in the store and among the parties."""

import shutil
import threading
import time
from types import SimpleNamespace

import pytest

import hushgrad as hg
from hushgrad.study.store.letters import Letter
from hushgrad.study.store.store import Store
from hushgrad.study.store.waiting import Limits
from support.letters import LAST, Post
from support.servers import isolate_ssh
from support.sftp_server import PASSWORD, SftpServer


def once_told(post, texts, action):
    """Act when each party, or under None the coordinator, has said its text. No delay is then too short."""

    def wait():
        deadline = time.monotonic() + 60
        while time.monotonic() < deadline and not all(texts[n] in " ".join(post.told[n]) for n in texts):
            time.sleep(0.01)
        action()

    threading.Thread(target=wait).start()


def test_requests_reach_everyone_and_only_foreign_files_remain(tmp_path):
    (tmp_path / "minutes.txt").write_text("not ours")
    post = Post(tmp_path)
    attending = [post.start(name) for name in post.names]
    post.link.call_roll(post.names, 3)
    for request in (b"first", b"second", bytes(200_000)):
        assert post.ask(request) == post.echoes(request)
        assert not [*tmp_path.glob("*.request"), *tmp_path.glob("*.reply")]
    post.finish(attending)
    assert [path.name for path in tmp_path.iterdir()] == ["minutes.txt"]


@pytest.mark.parametrize("slot", ["request", "reply"])
@pytest.mark.parametrize("fault", ["altered", "half-written", "deleted", "replayed", "misdelivered", "wiped"])
def test_a_fault_in_the_store_ends_in_a_retry(slot, fault, tmp_path, monkeypatch):
    post, write, earlier, struck = Post(tmp_path / "store"), Store.write, {}, []
    north, south = post.ends["north"].box, post.ends["south"].box

    def faulty(store, box, written_slot, letter):
        if (box, written_slot) == (north, slot) and armed and not struck:
            struck.append(fault)
            if fault == "wiped":
                shutil.rmtree(tmp_path / "store", ignore_errors=True)
            if fault in ("deleted", "wiped"):
                return
            altered = letter[:130] + bytes([letter[130] ^ 1]) + letter[131:]
            faults = {"altered": altered, "half-written": letter[:100], "replayed": earlier[north, slot]}
            letter = faults.get(fault, earlier[south, slot])
        earlier[box, written_slot] = letter
        write(store, box, written_slot, letter)

    armed = False
    monkeypatch.setattr(Store, "write", faulty)
    attending = [post.start(name) for name in post.names]
    post.ask(b"first")
    armed = True
    assert post.ask(b"second") == post.echoes(b"second")
    post.finish(attending)
    assert struck and set(post.parties["north"].requests) == {b"first", b"second", LAST}
    assert not list((tmp_path / "store").iterdir())


def test_everyone_hears_who_is_missing_and_the_wait_ends(tmp_path):
    post = Post(tmp_path)
    post.limits = post.link._limits = limits = SimpleNamespace(timeout=120, patience=120)
    north, south = post.start("north"), post.start("south", digest="cd" * 32)
    heard = {None: "for 'south', 'east' ('south' has", "north": "for 'south', 'east'.", "south": "abab"}
    once_told(post, heard, lambda: setattr(limits, "timeout", 0))
    with pytest.raises(TimeoutError, match=r"for 'south', 'east' \('south' has joined another study, cdcd"):
        post.link.call_roll(post.names, 3)
    with pytest.raises(TimeoutError, match="for 'south', 'east'"):
        north.result()
    with pytest.raises(TimeoutError, match="it runs another study, abab"):
        south.result()
    assert "Waiting for 'south', 'east'." in post.told["north"]
    assert not post.parties["north"].requests


def test_a_party_says_when_its_store_holds_no_request(tmp_path):
    post = Post(tmp_path, names=["north"])
    post.limits = SimpleNamespace(timeout=120)
    once_told(post, {"north": "Waiting"}, lambda: setattr(post.limits, "timeout", 0))
    with pytest.raises(TimeoutError, match="no request from it"):
        post.start("north").result()


def test_an_absent_party_is_waited_for_once_and_may_come_back(tmp_path):
    post = Post(tmp_path, patience=0)
    attending = [post.start("north"), post.start("south")]
    assert post.ask(b"first", needed=2) == post.echoes(b"first", ["north", "south"])
    assert "Going on without 'east'." in post.told[None]

    # A round that waited for it again would now never end.
    post.link._limits = Limits(60, 10**6)
    assert len(post.ask(b"second", needed=2)) == 2
    attending.append(post.start("east"))
    assert any(len(post.ask(b"%d" % number, needed=2)) == 3 for number in range(1000))
    assert post.ask(b"again", needed=2) == post.echoes(b"again")
    post.finish(attending)


def test_a_replayed_reply_does_not_make_rounds_wait_for_an_absent_party(tmp_path):
    post = Post(tmp_path, patience=0.2)
    attending, east = [post.start("north"), post.start("south")], post.end_of("east")
    post.ask(b"first", needed=2)
    late = east.seal(Letter(Letter.new("request", b"first").topic, "reply", b""))
    for request in (b"second", b"third", b"fourth"):
        Store(tmp_path).write(east.box, "reply", late)
        post.ask(request, needed=2)
    post.finish(attending)
    assert post.told[None].count("'east' is back.") == 1


def test_a_party_that_comes_after_the_end_finds_the_results_and_tidies_up(tmp_path):
    post = Post(tmp_path, patience=0)
    attending = [post.start("north"), post.start("south")]
    post.ask(b"first", needed=2)
    post.link._limits = Limits(60, 60)
    post.finish(attending)
    assert len(list(tmp_path.iterdir())) == 1
    post.start("east").result(60)
    assert post.parties["east"].requests == [LAST]
    assert not list(tmp_path.iterdir())


def test_a_spent_budget_stops_the_study_and_its_details_stay_at_the_site(tmp_path):
    def refuse(request):
        raise hg.BudgetExceeded("a private detail")

    post = Post(tmp_path, names=["north"])
    post.parties["north"].answer = refuse
    attending = post.start("north")
    with pytest.raises(hg.StateError, match=r"'north' has spent its privacy budget$"):
        post.ask(b"first")
    with pytest.raises(hg.BudgetExceeded):
        attending.result()


def test_an_sftp_outage_is_ridden_out_and_the_password_never_shows(tmp_path, monkeypatch):
    server = SftpServer(tmp_path)
    isolate_ssh(tmp_path / "home", monkeypatch).write_text(server.known_host())
    server.start()
    try:
        with pytest.raises(hg.ChannelError, match="the store cannot be used") as refusal:
            Store(server.url.replace(PASSWORD, "wrong-password")).prepare()
        assert "wrong-password" not in str(refusal.value)
        post = Post(server.url, names=["north", "south"])
        attending = [post.start(name) for name in post.names]
        post.ask(b"first")
        server.stop()
        once_told(post, {None: "the store cannot be used"}, server.start)
        assert post.ask(b"second") == post.echoes(b"second")
        post.finish(attending)
    finally:
        server.stop()
    told = " ".join(text for texts in post.told.values() for text in texts)
    assert "the store cannot be used" in told and PASSWORD not in told
    assert not list((tmp_path / "rules").iterdir())


def test_a_party_whose_state_fails_stops_with_the_cause(tmp_path, monkeypatch):
    def fail(request):
        raise hg.StateError("the disk is full")

    monkeypatch.setattr("hushgrad.study.store.attending._REPLAY_SECONDS", 0.1)
    post = Post(tmp_path, names=["north"])
    post.parties["north"].answer, end = fail, post.ends["north"]
    Store(tmp_path).write(end.box, "request", end.seal(Letter.new("request", b"first")))
    with pytest.raises(hg.StateError, match="the disk is full"):
        post.start("north").result()


@pytest.mark.parametrize("error", [hg.StateError("the ledger is held"), PermissionError(13, "held", "final")])
def test_a_party_whose_state_fails_for_a_while_says_so_and_tries_again(tmp_path, error):
    def answer(request):
        if not any("held" in text for text in post.told["north"]):
            raise error
        return echo(request)

    post = Post(tmp_path, names=["north"], timeout=10)
    echo, post.parties["north"].answer = post.parties["north"].answer, answer
    attending = post.start("north")
    assert post.ask(b"first") == post.echoes(b"first")
    post.finish([attending])


def test_a_short_timeout_blames_the_state_and_not_the_coordinator(tmp_path):
    def fail(request):
        raise hg.StateError("the disk is full")

    post = Post(tmp_path, names=["north"], timeout=0.2)
    post.parties["north"].answer, end = fail, post.ends["north"]
    Store(tmp_path).write(end.box, "request", end.seal(Letter.new("request", b"first")))
    with pytest.raises(hg.StateError, match="the disk is full"):
        post.start("north").result()
