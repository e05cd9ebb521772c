"""The secure sum's protocol: who must answer, what is refused, and what the receiver cannot learn."""

import multiprocessing
import os
import random
import time
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

import hushgrad as hg
from hushgrad.protocol.formats.request import Request, to_bitmap, write_request
from support.exchange import flipped, gaussian, relative_error
from support.groups import Consortium
from support.readers import group as group_reader
from support.statistics import FALSE_ALARM, assert_frequencies

CODEC = hg.Secure(bits=32)
UPDATES = [gaussian(30, 7, seed=seed) for seed in range(5)]
WEIGHTS = [3, 1200, 20_000, 1, 70]
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def assert_mean_of(receiver, members):
    weights = [WEIGHTS[member] for member in members]
    expected = np.average([UPDATES[member].astype(float) for member in members], 0, weights)
    assert relative_error(receiver.mean(), expected) < 1e-8
    assert receiver.weight == pytest.approx(sum(weights))
    assert relative_error(receiver.total(), expected * sum(weights)) < 1e-8


def some(members):
    return {member: UPDATES[member] for member in members}


@pytest.mark.parametrize("keepers", [1, 2, "members"])
def test_every_set_of_at_least_a_quorum_gives_its_own_mean(keepers):
    for members in (each for size in (2, 3, 4) for each in combinations(range(4), size)):
        parties = Consortium(CODEC, 4, keepers, quorum=2)
        assert_mean_of(parties.play(parties.open(UPDATES[0]), some(members), WEIGHTS), members)


def test_a_missing_member_is_named_and_the_round_can_still_be_finished():
    parties = Consortium(CODEC, 3)
    round_ = parties.open(UPDATES[0])
    receiver = parties.collect(round_, some([0, 2]), WEIGHTS)
    assert receiver.missing == [parties.group.members[1]]
    for read in (receiver.mean, receiver.total):
        with pytest.raises(hg.StateError, match=r"needs all 3 members.*missing: 'site 1'"):
            read()
    with pytest.raises(hg.StateError, match="no keepers"):
        receiver.request()
    receiver.add(parties.senders[1].send(UPDATES[1], round_, WEIGHTS[1]))
    assert_mean_of(receiver, [0, 1, 2])


def test_each_slip_with_keepers_is_named_and_the_round_can_still_be_finished():
    parties = Consortium(CODEC, 5, keepers=2)
    round_ = parties.open(UPDATES[0])
    receiver = parties.collect(round_, some([0, 1]), WEIGHTS)
    with pytest.raises(hg.StateError, match="a quorum of 3 members and has 2"):
        receiver.request()
    message = parties.senders[3].send(UPDATES[3], round_, WEIGHTS[3])
    with pytest.raises(ValueError, match="sees no weight"):
        receiver.add(message, 5)
    receiver.add(message)
    with pytest.raises(hg.MessageError, match="repeat"):
        receiver.add(message)
    with pytest.raises(hg.StateError, match="has answered"):
        parties.senders[3].send(UPDATES[3], round_)
    with pytest.raises(hg.MessageError, match="'site 3' has already sent"):
        receiver.add(parties.sender(3, state=hg.Memory()).send(UPDATES[4], round_))
    request = receiver.request()
    with pytest.raises(hg.MessageError, match="'site 4' is late"):
        receiver.add(parties.senders[4].send(UPDATES[4], round_))
    first, second = (keeper.answer(request) for keeper in parties.keepers)
    assert parties.keeper(0).answer(receiver.request()) == first
    receiver.unlock(first)
    with pytest.raises(hg.MessageError, match="already answered"):
        receiver.unlock(first)
    with pytest.raises(
        hg.StateError, match=f"keeper's answer; missing: {parties.group.keepers[1].fingerprint}"
    ):
        receiver.mean()
    for wrong, call in (
        (message, receiver.unlock),
        (second, receiver.add),
        (second, parties.keepers[0].answer),
    ):
        with pytest.raises(hg.MessageError, match="this is not a hushgrad"):
            call(wrong)
    receiver.unlock(second)
    assert_mean_of(receiver, [0, 1, 3])


def test_a_keeper_answers_one_set_of_a_quorum_and_only_for_its_receiver(tmp_path):
    parties = Consortium(CODEC, 4, keepers=1, quorum=3, folder=tmp_path)
    round_ = parties.open(UPDATES[0])

    def ask(present, key=parties.key, round_=round_):
        bitmap = present if isinstance(present, bytes) else to_bitmap(present)
        return parties.keeper(0).answer(write_request(Request(round_, bitmap), key))

    weaker = hg.Group(parties.group.members, parties.group.keepers, quorum=2)
    for arguments, cause in [
        (([1, 1, 0, 0],), "2 members, under the quorum of 3"),
        (([1, 1, 0, 0, 1],), "does not fit the group"),
        ((b"\x07\0",), "does not fit the group"),
        (([1, 1, 1, 0], hg.SecretKey.generate()), "not signed by this keeper's receiver"),
        (([1, 1, 0, 0], parties.key, hg.Round.open(CODEC, UPDATES[0], group=weaker)), "another group"),
    ]:
        with pytest.raises(hg.MessageError, match=cause):
            ask(*arguments)
    answer = ask([1, 1, 1, 0])
    ask([1, 1, 1, 1], round_=parties.open(UPDATES[0]))
    with pytest.raises(hg.StateError, match="another set of members"):
        ask([1, 1, 1, 1])
    receiver = parties.collect(round_, some([0, 1]), WEIGHTS)
    with pytest.raises(hg.MessageError, match="differs in 'site 2'"):
        receiver.unlock(answer)
    receiver.add(parties.senders[2].send(UPDATES[2], round_, WEIGHTS[2]))
    receiver.unlock(ask([1, 1, 1, 0]))
    assert_mean_of(receiver, [0, 1, 2])


def test_no_altered_request_or_answer_is_accepted():
    parties = Consortium(CODEC, 2, keepers=1)
    receiver = parties.collect(parties.open(np.ones(1)), [np.ones(1)] * 2)
    request = receiver.request()
    answer = parties.keepers[0].answer(request)
    for data, call in ((request, parties.keepers[0].answer), (answer, receiver.unlock)):
        for altered in [flipped(data, at) for at in range(len(data))] + [
            data[:at] for at in range(len(data))
        ]:
            with pytest.raises(hg.MessageError):
                call(altered)


def test_a_member_refuses_any_group_but_its_own():
    parties = Consortium(CODEC, 3)
    first, second, third = parties.group.members
    for other in (
        hg.Group([first, second]),
        hg.Group([first, third, second]),
        hg.Group([first, second, third], [second]),
    ):
        with pytest.raises(hg.MessageError, match="another group"):
            parties.senders[0].send(UPDATES[0], hg.Round.open(CODEC, UPDATES[0], group=other))
    round_, outsider = parties.open(UPDATES[0]), Consortium(CODEC, 3)
    with pytest.raises(hg.MessageError, match="another round"):
        hg.Receiver(round_, parties.key).add(outsider.senders[0].send(UPDATES[0], outsider.open(UPDATES[0])))


def test_settings_that_would_expose_a_member_are_refused(key):
    parties = Consortium(CODEC, 3)
    members = parties.group.members
    for options, cause in [
        ({"state": None}, "group needs a `state`"),
        ({"identity": None}, "own `identity`"),
        ({"identity": key}, "not a member"),
        ({"group": None}, "needs a `group`"),
        ({"group": hg.Group(members, [parties.key.public_key])}, "only keeper is the receiver"),
    ]:
        with pytest.raises(ValueError, match=cause):
            parties.sender(0, **options)
    with pytest.raises(ValueError, match="takes no `group`"):
        hg.Sender(hg.Plain(), key.public_key, group=parties.group)
    with pytest.raises(ValueError, match="keeper needs a `state`"):
        hg.Keeper(key, hg.Group(members, [key.public_key]), to=parties.key.public_key)
    with pytest.raises(ValueError, match=r"give the weight to Receiver\.add"):
        hg.Sender(hg.Plain(), key.public_key).send(UPDATES[0], hg.Round.open(hg.Plain(), UPDATES[0]), 5)


def test_masks_that_do_not_cancel_are_an_error_and_never_a_mean():
    parties = Consortium(CODEC, 3)
    parties.senders[1]._member._masks._context += b"."
    with pytest.raises(hg.MessageError, match="did not cancel"):
        parties.collect(parties.open(UPDATES[0]), UPDATES[:3]).mean()


@pytest.mark.parametrize("keepers", [0, 1], ids=["the round fails", "the member is late"])
@pytest.mark.parametrize("absent", [0, 2], ids=["at once", "after missing rounds"])
def test_what_no_sum_held_is_sent_again_exactly_once(keepers, absent, tmp_path):
    parties, zeros = Consortium(CODEC, 3, keepers, folder=tmp_path), np.zeros_like(UPDATES[0])
    receiver = parties.play(parties.open(zeros), UPDATES[:3])
    total, round_ = receiver.total(), receiver.next_round(zeros)
    parties.senders[2].send(UPDATES[4], round_)
    for _ in range(1 + absent):
        receiver = parties.play(round_, [UPDATES[3], zeros])
        total, round_ = total + (receiver.total() if keepers else 0), receiver.next_round(zeros)
    for _ in range(6):
        receiver = parties.play(round_, [zeros] * 3)
        total, round_ = total + receiver.total(), receiver.next_round(zeros)
    assert relative_error(total, sum(UPDATES) + absent * UPDATES[3]) < 1e-8


@pytest.mark.parametrize("keepers", [0, "members"])
def test_two_honest_members_hide_their_updates_from_everyone_else(keepers):
    """The others remove every stream that they can derive, and use the keepers' answers as well."""
    updates, seen = [np.zeros(1000, np.float32), np.ones(1000, np.float32)], {False: [], True: []}
    parties = Consortium(CODEC, 4, keepers)
    for swapped in [False, True] * 12:
        round_ = parties.open(updates[0])
        receiver, order = hg.Receiver(round_, parties.key), updates[:: -1 if swapped else 1] + updates
        messages = [
            sender.send(update, round_) for sender, update in zip(parties.senders, order, strict=True)
        ]
        for message in messages:
            receiver.add(message)
        view = group_reader.View(bytes(round_), parties.key.raw, round_.lanes)
        colluders = [identity.raw for identity in parties.identities[2:]]
        first = view.without_streams(view.words(messages[0]), 0, colluders)
        guesses = [first]
        if keepers:
            answer = view.answer_words(parties.keepers[0].answer(receiver.request()))
            own = view.answer_without_streams(answer, 0, colluders)
            guesses.append([mine - theirs for mine, theirs in zip(first, own, strict=True)])
        seen[swapped] += [np.frombuffer(view.packed(guess), np.uint8) for guess in guesses]
    counts = [np.bincount(np.concatenate(seen[swapped]), minlength=256) for swapped in seen]
    for each in counts:
        assert_frequencies(each, np.full(256, 1 / 256))
    assert stats.chi2_contingency(counts).pvalue > FALSE_ALARM


@pytest.mark.parametrize("keepers", [0, "members"])
def test_the_format_page_is_enough_to_remove_a_members_masks(keepers):
    """With every other key, all that is left of zeros is zeros, and the check's 1."""
    parties, zeros = Consortium(CODEC, 3, keepers), np.zeros(40_000, np.float32)
    round_ = parties.open(zeros)
    view = group_reader.View(bytes(round_), parties.key.raw, round_.lanes)
    secrets = [each.raw for index, each in enumerate(parties.identities) if keepers or index != 1]
    words = view.without_streams(view.words(parties.senders[1].send(zeros, round_)), 1, secrets)
    remains = [lane % (1 << bits) for lane, (_, bits) in zip(words, round_.lanes, strict=True)]
    assert remains[-1].tolist() == [1] and not max(remains, key=len).any()


def answer_until_killed(parties, rounds, log):
    """A member that is also a keeper, asked each round for a new update and for another set."""
    sender, keeper = parties.sender(0), parties.keeper(0)
    with log.open("ab", buffering=0) as file:
        for index, round_ in rounds:
            absent = os.urandom(1)[0] % 3
            request = write_request(Request(round_, to_bitmap([m != absent for m in range(3)])), parties.key)
            for kind, call, arguments in [
                (f"message {os.urandom(4).hex()}", sender.send, (np.ones(3), round_)),
                (f"answer {absent}", keeper.answer, (request,)),
            ]:
                try:
                    call(*arguments)
                    file.write(f"{index} {kind}\n".encode())
                except hg.StateError as error:
                    assert "has answered" in str(error)


def test_killed_at_any_point_no_member_or_keeper_answers_twice(tmp_path):
    parties, log, rng = Consortium(CODEC, 3, "members", folder=tmp_path), tmp_path / "log", random.Random(0)
    parties.play(parties.open(np.ones(3)), [np.ones(3)] * 3)
    rounds = [parties.open(np.ones(3)) for _ in range(400)]
    log.touch()
    for _ in range(60):
        lines = log.read_text().splitlines()
        size, start = log.stat().st_size, max(int(lines[-1].split()[0]) - 1, 0) if lines else 0
        process = FORK.Process(
            target=answer_until_killed, args=(parties, list(enumerate(rounds))[start:], log)
        )
        process.start()
        while process.is_alive() and log.stat().st_size == size:
            time.sleep(0.0005)
        time.sleep(rng.uniform(0, 0.01))
        process.kill()
        process.join()
        assert process.exitcode in (0, -9)
    released = {tuple(line.split()) for line in log.read_text().splitlines()}
    assert len(released) == len({(index, kind) for index, kind, _ in released}) >= 2
