"""A round knows its run and its weights, and a residual belongs to one run, receiver and model."""

import inspect
import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest

import hushgrad as hg
from support.exchange import COMPRESSORS, each, gaussian, relative_error

UPDATE = {"w": gaussian(40, 50), "b": gaussian(40, seed=1)}
ZEROS = {name: np.zeros_like(array) for name, array in UPDATE.items()}
CODEC = hg.Multilevel(0.25)
VERSION_1 = Path(__file__).parents[1] / "vectors"


def exchange(sender, key, update, round_):
    receiver = hg.Receiver(round_, key)
    receiver.add(sender.send(update, hg.Round.from_bytes(bytes(round_))))
    return receiver


def arrives(sender, key, update, round_):
    return exchange(sender, key, update, round_).mean()["w"]


@pytest.fixture(params=["memory", "folder"])
def state(request, tmp_path):
    return hg.Memory() if request.param == "memory" else tmp_path


def test_the_next_round_carries_the_residual_and_a_new_run_does_not(key, state):
    sender = hg.Sender(CODEC, key.public_key, state=state)
    first = hg.Round.open(CODEC, UPDATE)
    second = exchange(sender, key, UPDATE, first).next_round(UPDATE)
    assert (second.run.id, second.number) == (first.run.id, 1)
    assert arrives(sender, key, ZEROS, second).any()
    assert not arrives(sender, key, ZEROS, hg.Round.open(CODEC, UPDATE)).any()


@pytest.mark.parametrize(
    ("runs", "carried"), [((None, None), True), (("a", "a"), True), (("a", "b"), False), ((None, "a"), False)]
)
def test_rounds_opened_one_by_one_are_a_run_unless_named_apart(key, state, runs, carried):
    sender = hg.Sender(CODEC, key.public_key, state=state)
    arrives(sender, key, UPDATE, hg.Round.open(CODEC, UPDATE, run=runs[0]))
    assert arrives(sender, key, ZEROS, hg.Round.open(CODEC, UPDATE, run=runs[1])).any() == carried


def test_a_sender_that_missed_a_new_runs_first_round_drops_its_residual(key):
    sender = hg.Sender(CODEC, key.public_key)
    arrives(sender, key, UPDATE, hg.Round.open(CODEC, UPDATE))
    later = hg.Round.open(CODEC, UPDATE, after=hg.Round.open(CODEC, UPDATE))
    assert not arrives(sender, key, ZEROS, later).any()


@pytest.mark.parametrize("other", ["receiver", "identity", "model"])
def test_a_residual_stays_with_its_receiver_identity_and_model(key, state, other):
    sender = hg.Sender(CODEC, key.public_key, state=state)
    arrives(sender, key, UPDATE, hg.Round.open(CODEC, UPDATE))
    stranger = hg.SecretKey.generate()
    to, zeros = stranger if other == "receiver" else key, {"w": ZEROS["w"].T} if other == "model" else ZEROS
    second = hg.Sender(CODEC, to.public_key, state=state, identity=stranger if other == "identity" else None)
    assert not arrives(second, to, zeros, hg.Round.open(CODEC, zeros)).any()
    assert arrives(sender, key, ZEROS, hg.Round.open(CODEC, UPDATE)).any()


def test_a_folder_keeps_only_the_latest_residuals(key, tmp_path):
    sender = hg.Sender(CODEC, key.public_key, state=tmp_path)
    for size in range(3000, 3009):
        sender.send(gaussian(size), hg.Round.open(CODEC, gaussian(size)))
    assert sorted(path.stat().st_size // 4 for path in tmp_path.glob("residual-*")) == [
        3005,
        3006,
        3007,
        3008,
    ]


@each(COMPRESSORS | {"tight": lambda: hg.Multilevel(0.1)})
@pytest.mark.parametrize(
    "scales", [[1e6], [1, 1, 1e6], [1e3], [1e6, 1e6, 1e5], [1e30], [4.0**power for power in range(9, 0, -1)]]
)
def test_a_diverged_update_is_gone_within_three_rounds(key, codec, scales):
    sender = hg.Sender(codec, key.public_key)
    for seed, scale in enumerate([*scales, 1, 1]):
        update = {"w": scale * gaussian(100, 100, seed=seed)}
        mean = arrives(sender, key, update, hg.Round.open(codec, update))
    assert np.linalg.norm(mean) < (10 if len(scales) < 9 else 100) * np.linalg.norm(update["w"])


@pytest.mark.parametrize(
    "rate",
    [
        lambda done: 1 - done,
        lambda done: 1 + math.cos(math.pi * done),
        lambda done: 0.1 ** (done // 0.3),
        lambda done: float(done < 0.1),
    ],
    ids=["linear", "cosine", "steps", "then zeros"],
)
def test_an_ordinary_run_loses_nothing_of_its_residual(key, rate):
    codec, state = hg.Multilevel(0.1), hg.Memory()
    sender, owed = hg.Sender(codec, key.public_key, state=state), 0
    for index in range(40):
        update = {"w": rate(index / 40) * (UPDATE["w"] + gaussian(40, 50, seed=index))}
        owed += update["w"].astype(float) - arrives(sender, key, update, hg.Round.open(codec, update))
    [residual] = (part.view(np.float32) for name, part in state.export().items() if "residual" in name)
    assert relative_error(residual, owed.ravel()) < 1e-9


def test_unsent_is_the_share_of_the_error(key, state):
    sender = hg.Sender(CODEC, key.public_key, state=state)
    assert sender.unsent is None
    update = {"w": UPDATE["w"]}
    mean = arrives(sender, key, update, hg.Round.open(CODEC, update))
    assert sender.unsent == pytest.approx(relative_error(mean, update["w"]), rel=1e-5)


@pytest.mark.parametrize("codec", [hg.Ternary(), hg.SqSGD(8, 1)], ids=["ternary", "sqsgd"])
def test_ctrl_c_at_any_call_leaves_the_update_to_arrive_once(key, codec):
    def interrupted_at(stop):
        """Whether the send got that far, and the state after the call has been repeated."""
        state, round_, calls = hg.Memory(), hg.Round.open(codec, UPDATE), 0
        sender = hg.Sender(codec, key.public_key, state=state, budget=99 if codec.private else None)
        sender.send(UPDATE, hg.Round.open(codec, UPDATE))

        def trace(frame, event, _):
            nonlocal calls
            # Python looks for signals at calls and loops, never as it leaves a `with` block.
            counted = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
            calls += counted
            if counted and calls == stop:
                raise KeyboardInterrupt

        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            message = sender.send(UPDATE, round_)
        except KeyboardInterrupt:
            message = sender.send(UPDATE, round_)
        finally:
            sys.settrace(previous)
        receiver = hg.Receiver(round_, key)
        receiver.add(message)
        [residual] = (part.view(np.float32) for name, part in state.export().items() if "residual" in name)
        return calls >= stop, sender.spent, receiver.mean()["w"], np.linalg.norm(residual)

    _, spent, mean, left = interrupted_at(math.inf)
    stop, reached = 0, True
    while reached:
        stop += 1
        reached, spent_now, mean_now, left_now = interrupted_at(stop)
        assert spent_now == spent and left_now == pytest.approx(left, rel=0.1 if codec.private else 0)
        if not codec.private:
            np.testing.assert_array_equal(mean_now, mean)
    assert stop > 30


def test_a_round_knows_its_weights():
    weights = {"w": UPDATE["w"], "frozen": gaussian(3), "count": np.array(3)}
    round_ = hg.Round.from_bytes(bytes(hg.Round.open(CODEC, weights, frozen="frozen")))
    round_.check_weights({"w": np.asfortranarray(weights["w"], np.float64)})
    moved = weights["w"].copy()
    moved[17, 3] = np.nextafter(moved[17, 3], 9)
    with pytest.raises(hg.UpdateError, match="not the weights that the round was opened from"):
        round_.check_weights(weights | {"w": moved})
    hg.Round.open(CODEC, round_.layout).check_weights({"w": moved})


def test_privacy_is_not_undone_unasked_and_no_figure_claims_it_afterwards(key, state):
    private = hg.Sender(hg.Private(2, 1), key.public_key, budget=8, state=state)
    private.send(UPDATE, hg.Round.open(private.codec, UPDATE))
    plain, round_ = hg.Sender(hg.Plain(), key.public_key, state=state), hg.Round.open(hg.Plain(), UPDATE)
    for call in (plain.check_budget, lambda: plain.send(UPDATE, round_)):
        with pytest.raises(hg.StateError, match="would undo their privacy"):
            call()
    assert private.spent == 2
    hg.Sender(hg.Plain(), key.public_key, state=state, waive_privacy=True).send(UPDATE, round_)
    assert private.spent == plain.spent == math.inf


def test_a_budget_needs_a_state(key):
    with pytest.raises(ValueError, match=r"budget needs a `state`.*Memory"):
        hg.Sender(hg.Private(8, 1), key.public_key, budget=80)


def test_only_the_sender_of_a_message_resends_it(key, state):
    round_, other = hg.Round.open(CODEC, UPDATE), hg.SecretKey.generate()
    sender = hg.Sender(CODEC, key.public_key, state=state)
    message = sender.send(UPDATE, round_, label="north")
    assert sender.resend(round_) == sender.resend(round_, label="north") == message
    for options in ({"to": other.public_key}, {"to": key.public_key, "identity": other}):
        with pytest.raises(hg.StateError, match="another receiver, or from another identity"):
            hg.Sender(CODEC, state=state, **options).resend(round_)
    with pytest.raises(hg.StateError, match="another update"):
        sender.resend(round_, label="south")


def test_every_answered_round_stays_on_a_small_ledger(key, tmp_path, monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)
    rounds = [hg.Round.open(hg.Plain(), np.ones(1)) for _ in range(600)]
    sender = hg.Sender(hg.Plain(), key.public_key, state=tmp_path)
    for round_ in rounds[:-1]:
        sender.send(np.ones(1), round_)
    restarted = hg.Sender(hg.Plain(), key.public_key, state=tmp_path)
    assert [restarted.has_answered(round_) for round_ in rounds] == [True] * 599 + [False]
    assert (tmp_path / "ledger.json").stat().st_size < 3000
    next(tmp_path.glob("answered-*")).unlink()
    with pytest.raises(hg.StateError, match="never reset"):
        hg.Sender(hg.Plain(), key.public_key, state=tmp_path)


def test_a_residual_of_version_1_is_carried_on(key, tmp_path):
    stored = json.loads((VERSION_1 / "v1-residual.json").read_text())
    for name, content in stored["files"].items():
        (tmp_path / name).write_bytes(bytes.fromhex(content))
    zeros, codec = {"w": np.zeros((4, 5), np.float32)}, hg.Ternary()
    sender, round_, total = (
        hg.Sender(codec, key.public_key, state=tmp_path),
        hg.Round.open(codec, zeros, run="x"),
        0,
    )
    for _ in range(20):
        receiver = exchange(sender, key, zeros, round_)
        total, round_ = total + receiver.mean()["w"], receiver.next_round(zeros)
    np.testing.assert_allclose(total.ravel(), stored["unsent"], atol=1e-5)
    assert len(list(tmp_path.glob("residual-*"))) == 1
