"""Ctrl-C during compiled code is raised when that next calls Python, and must come out as itself."""

import sys
from contextlib import suppress
from itertools import count

import numpy as np
import pytest

import hushgrad as hg
from support.exchange import gaussian

MATRIX = gaussian(90, 2) @ gaussian(2, 70, seed=1) + gaussian(90, 70, seed=2) / 3000
# Equal magnitudes take `Multilevel` through its second attempts.
TIES = np.sign(gaussian(9, 70))
# Only a kernel that returns an array calls Python. `Plain` and the locally private codecs have none.
CASES = {
    "ternary": (hg.Ternary(), MATRIX),
    "multilevel": (hg.Multilevel(2), MATRIX),
    "multilevel, ties": (hg.Multilevel(2), TIES),
    "multilevel, few bits": (hg.Multilevel(0.2), MATRIX),
    "multilevel, few bits and ties": (hg.Multilevel(0.2), TIES),
    "secure": (hg.Secure(0.5), MATRIX),
    "secure-dp": (hg.SecureDP(epsilon=1, rounds=9, clip=1), MATRIX),
}


@pytest.mark.parametrize(("codec", "update"), CASES.values(), ids=CASES)
def test_ctrl_c_in_any_kernel_is_a_keyboard_interrupt(codec, update, key):
    sites = [hg.SecretKey.generate() for _ in range(2)]
    group = hg.Group([site.public_key for site in sites]) if codec.name.startswith("secure") else None
    seen = set()

    def exchange():
        round_ = hg.Round.open(codec, update, group=group)
        receiver = hg.Receiver(round_, key)
        for site in sites[: 2 if group else 1]:
            sender = hg.Sender(codec, key.public_key, identity=site, group=group, state=hg.Memory())
            receiver.add(sender.send(update, round_))
        receiver.mean()

    def interrupt_each_place_once(frame, *_):
        """Numba calls back into Python for the type of each array or named tuple."""
        if frame.f_code.co_name != "_numba_unpickle":
            return
        call = frame.f_back.f_code, frame.f_back.f_lasti
        place = call, next(turns.setdefault(call, count()))
        if place[1] < 8 and place not in seen:
            seen.add(place)
            raise KeyboardInterrupt

    exchange()
    previous, interruptions = sys.gettrace(), 0
    while True:
        turns = {}
        sys.settrace(interrupt_each_place_once)
        try:
            exchange()
            break
        except KeyboardInterrupt:
            interruptions += 1
        finally:
            sys.settrace(previous)
    assert interruptions == len(seen)
    assert seen, "nothing was interrupted"


def test_ctrl_c_while_a_rule_is_opened_refuses_no_message(key):
    round_ = hg.Round.open(hg.Plain(), np.ones(2))
    message, previous = hg.Sender(hg.Plain(), key.public_key).send(np.ones(2), round_), sys.gettrace()
    for stop in count():
        receiver, calls = hg.Receiver(round_, key), count()

        def interrupt(frame, *_, calls=calls, stop=stop):
            if frame.f_back.f_code.co_name == "unseal" and next(calls) == stop:
                raise KeyboardInterrupt

        sys.settrace(interrupt)
        try:
            with suppress(KeyboardInterrupt):
                receiver.add(message)
        finally:
            sys.settrace(previous)
        assert receiver.count == (next(calls) <= stop)
        if receiver.count:
            break
