import json
import math
import multiprocessing
import os
import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.stats import binom

import hushgrad as hg
from hushgrad.privacy.composition import epsilon_per_report, total_epsilon
from support.exchange import CODECS, COMPRESSORS, PRIVATE, each, flipped, gaussian, mean_of

UPDATE = gaussian(300)
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def answer(sender, update=UPDATE):
    return sender.send(update, hg.Round.open(sender.codec, like=update))


def private_sender(key, epsilon=1, **options):
    options.setdefault("state", hg.Memory())
    return hg.Sender(hg.Private(epsilon=epsilon, clip=1), to=key.public_key, **options)


def test_tight_totals_match_the_reference_values():
    assert total_epsilon(0.1, 100, 1e-6) == pytest.approx(4.775, abs=5e-4)
    assert total_epsilon(1, 100, 1e-6) == pytest.approx(83.53, abs=5e-3)
    assert total_epsilon(0.5, 7) == 3.5


@pytest.mark.parametrize("epsilon", [0.01, 0.3, 2, 400])
@pytest.mark.parametrize("reports", [1, 2, 17, 3000, 100_000])
def test_the_tight_total_uses_up_delta_and_no_more(epsilon, reports):
    total, truths = total_epsilon(epsilon, reports, 1e-5), np.arange(reports + 1)
    chances = binom.pmf(truths, reports, 1 / (1 + math.exp(-epsilon)))

    def delta(claim):
        return chances @ -np.expm1(np.minimum(claim - (2 * truths - reports) * epsilon, 0))

    assert delta(total) <= 1e-5 < delta(total * (1 - 1e-6))
    assert epsilon_per_report(total, reports, 1e-5) == pytest.approx(epsilon, rel=1e-6)


@each(PRIVATE)
def test_the_default_budget_is_one_report(codec, key):
    sender = hg.Sender(codec, to=key.public_key)
    answer(sender)
    with pytest.raises(hg.BudgetExceeded):
        answer(sender)
    assert sender.spent == 8


@pytest.mark.parametrize(("budget", "delta", "reports"), [(0.3, 0, 3), (0.39, 0, 3), (4.78, 1e-6, 100)])
def test_a_sender_stops_at_its_budget(key, budget, delta, reports):
    sender = private_sender(key, 0.1, budget=budget, delta=delta)
    for _ in range(reports):
        answer(sender)
    with pytest.raises(hg.BudgetExceeded, match="past the budget"):
        answer(sender)
    assert sender.spent <= budget


def test_reports_at_different_epsilons_add_up_plainly(key, tmp_path):
    for epsilon in (1, 2):
        sender = private_sender(key, epsilon, budget=4, delta=1e-3, state=tmp_path)
        answer(sender)
    assert sender.spent == 3


def test_a_server_cannot_weaken_the_codec(key):
    sender = private_sender(key, budget=100)
    for codec in (hg.Private(epsilon=2, clip=1), hg.Private(epsilon=1, clip=2), hg.Plain()):
        with pytest.raises(hg.MessageError, match="the round asks for"):
            sender.send(UPDATE, hg.Round.open(codec, like=UPDATE))
    assert sender.spent == 0


@each(CODECS)
@pytest.mark.parametrize("on_disk", [False, True])
def test_a_round_is_answered_once_and_resent_for_free(codec, key, on_disk, tmp_path):
    options = {"budget": 99 if codec.name in PRIVATE else None, "state": tmp_path if on_disk else hg.Memory()}
    sender = hg.Sender(codec, to=key.public_key, **options)
    first, second = (hg.Round.open(codec, like=UPDATE) for _ in range(2))
    sender.send(UPDATE, first)
    message = sender.send(UPDATE, second)
    sender = hg.Sender(codec, to=key.public_key, **options) if on_disk else sender
    for round_ in (first, hg.Round.from_bytes(bytes(second))):
        with pytest.raises(hg.StateError, match="has answered"):
            sender.send(UPDATE, round_)
    assert sender.resend(second) == message
    with pytest.raises(hg.StateError, match="none to resend"):
        sender.resend(first)
    assert sender.spent == (16 if codec.name in PRIVATE else 0)


@each(COMPRESSORS)
def test_a_new_process_each_round_sends_what_one_process_would(codec, key, tmp_path):
    lasting = hg.Sender(codec, to=key.public_key)
    for seed in range(3):
        update = {"a": gaussian(200, seed=seed), "b": gaussian(9, 9, seed=seed)}
        reordered = dict(reversed(update.items())) if seed % 2 else update
        means = []
        for sender, like in [
            (lasting, update),
            (hg.Sender(codec, key.public_key, state=tmp_path), reordered),
        ]:
            round_ = hg.Round.open(codec, like=like)
            receiver = hg.Receiver(round_, key)
            receiver.add(sender.send(update, round_))
            means.append(receiver.mean())
        np.testing.assert_equal(*means)
    assert len(list(tmp_path.glob("residual-*"))) == 1
    assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.iterdir())


def test_a_damaged_missing_or_older_ledger_is_refused(key, tmp_path):
    sender, path = private_sender(key, budget=9, state=tmp_path), tmp_path / "ledger.json"
    answer(sender)
    older = path.read_bytes()
    answer(sender)
    good = path.read_bytes()
    edited = json.dumps(json.loads(good) | {"record": {}}).encode()
    for damaged in [b"", b"[]", b"7", edited, *(flipped(good, at) for at in range(len(good)))]:
        path.write_bytes(damaged)
        with pytest.raises(hg.StateError, match="damaged"):
            private_sender(key, budget=9, state=tmp_path)
        assert path.read_bytes() == damaged
    path.unlink()
    with pytest.raises(hg.StateError, match="missing"):
        private_sender(key, budget=9, state=tmp_path)
    path.write_bytes(older)
    with pytest.raises(hg.StateError, match="older"):
        answer(sender)
    path.write_bytes(good)
    assert sender.spent == 2


def test_a_damaged_residual_is_refused_until_it_is_dropped(key, tmp_path):
    sender = hg.Sender(hg.SqSGD(epsilon=1, clip=1), to=key.public_key, budget=9, state=tmp_path)
    answer(sender)
    [path] = tmp_path.glob("residual-*")
    path.write_bytes(flipped(path.read_bytes(), 5))
    with pytest.raises(hg.StateError, match="damaged"):
        answer(sender)
    sender.forget_residual()
    answer(sender)
    assert sender.spent == 2


def test_no_report_leaves_when_the_ledger_cannot_be_written(key, tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    sender = private_sender(key, state=tmp_path)
    with monkeypatch.context() as patch, pytest.raises(hg.StateError, match="No space"):
        patch.setattr(os, "fsync", full_disk)
        answer(sender)
    assert sender.spent == 0
    answer(sender)


def release_reports(codec, key, folder, budget):
    """Send until the budget stops it, noting each released report as one byte of a file."""
    sender = hg.Sender(codec, to=key.public_key, budget=budget, state=folder / "state")
    with (folder / "released").open("ab", buffering=0) as log:
        try:
            while answer(sender):
                log.write(b".")
        except hg.BudgetExceeded:
            pass


@each(PRIVATE)
def test_killed_100_times_a_sender_never_passes_its_budget(codec, key, tmp_path):
    answer(hg.Sender(codec, to=key.public_key, state=tmp_path / "warm-up"))
    (tmp_path / "released").touch()
    rng, charged = random.Random(0), 0

    def released():
        return (tmp_path / "released").stat().st_size

    for _ in range(100):
        # The budget stays ahead, and the kill waits for a report, so that every kill lands among sends.
        before, allowed = released(), charged + 4
        process = FORK.Process(target=release_reports, args=(codec, key, tmp_path, 8 * allowed))
        process.start()
        while process.is_alive() and released() == before:
            time.sleep(0.0002)
        time.sleep(rng.uniform(0, 0.004))
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        now = hg.Sender(codec, to=key.public_key, state=tmp_path / "state").spent / 8
        assert charged < now <= allowed
        assert released() - before <= now - charged
        charged = now
    before = released()
    release_reports(codec, key, tmp_path, 8 * charged)
    assert released() == before <= charged


def test_processes_on_one_folder_share_one_budget(key, tmp_path):
    codec = hg.Private(epsilon=8, clip=1)
    answer(hg.Sender(codec, to=key.public_key))
    processes = [FORK.Process(target=release_reports, args=(codec, key, tmp_path, 8 * 40)) for _ in range(4)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    assert (tmp_path / "released").stat().st_size == 40


@each(PRIVATE)
def test_reports_differ_after_seeding_and_forking(codec):
    round_ = hg.Round.open(codec, like=UPDATE)
    reports = FORK.SimpleQueue()

    def report():
        np.random.seed(0)
        random.seed(0)
        reports.put(codec.encode(UPDATE, round_))

    report()
    for _ in range(2):
        process = FORK.Process(target=report)
        process.start()
        process.join()
        assert process.exitcode == 0
    report()
    assert len({reports.get() for _ in range(4)}) == 4


@each(CODECS)
def test_eight_threads_and_a_forked_worker_send_large_updates(codec, key, without_noise):
    update = gaussian(1500, 1500)
    round_ = hg.Round.open(codec, like=update)
    receiver = hg.Receiver(round_, key)

    def send(_=None):
        receiver.add(hg.Sender(codec, to=key.public_key).send(update, round_))

    hg.set_threads(2)
    try:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(send, range(8)))
        worker = FORK.Process(target=send)
        worker.start()
        worker.join(120)
        hg.set_threads(1)
        alone = mean_of(codec, key, [update])
    finally:
        hg.set_threads(None)
    assert (receiver.count, worker.exitcode) == (8, 0)
    # A sum of eight private reports may round in its last bit.
    np.testing.assert_allclose(receiver.mean(), alone, rtol=0, atol=1e-6 if codec.private else 0)


def test_threads_on_one_sender_share_one_budget(key):
    sender = private_sender(key, budget=20)
    with ThreadPoolExecutor(8) as pool:
        sends = [pool.submit(answer, sender) for _ in range(64)]
    assert sum(send.exception() is None for send in sends) == sender.spent == 20


def test_no_residual_is_stored_where_every_value_travels_exactly(key, tmp_path):
    sender = hg.Sender(hg.Ternary(), to=key.public_key, state=tmp_path)
    round_ = hg.Round.open(sender.codec, like={"sums": UPDATE}, exact="*")
    receiver = hg.Receiver(round_, key)
    receiver.add(sender.send({"sums": UPDATE}, round_))
    np.testing.assert_array_equal(receiver.mean()["sums"], UPDATE)
    assert sender.has_answered(round_) and not list(tmp_path.glob("residual-*"))
