"""The Python interface: whole `Sender.send` and `Receiver.add` calls, beside EDEN and beside encryption."""

import os
import tempfile
import time
from collections import defaultdict
from functools import partial

import numpy as np
import phe
import tenseal
import torch

import hushgrad as hg
from benchmarks.compression.peers import Eden, flatten
from benchmarks.speed.secure import member_seconds
from benchmarks.timing import Row, best_seconds
from hushgrad.base.threads import run_all, spans
from hushgrad.privacy.ledger import Ledger
from hushgrad.protocol.state import Record
from hushgrad.protocol.state_folder import FolderStore

KEY = hg.SecretKey.generate()
TERNARY, SQSGD = hg.Ternary(), hg.SqSGD(epsilon=400, clip=1)
CODECS = {
    "Plain": hg.Plain(),
    "Ternary": TERNARY,
    "Multilevel 0.1": hg.Multilevel(bits=0.1),
    "Multilevel 0.5": hg.Multilevel(bits=0.5),
    "Multilevel 1": hg.Multilevel(bits=1),
    "SqSGD": SQSGD,
    "Private": hg.Private(epsilon=8, clip=1),
}
COMPRESSORS = ["Ternary", "Multilevel 0.1", "Multilevel 0.5", "Multilevel 1"]
# A sender's first two calls fill fresh memory, and are not counted.
TURNS, WARMING, COUNTED = 3, 2, 4


def new_sender(codec, mask="keystream"):
    return hg.Sender(
        codec, KEY.public_key, mask=mask, budget=1e9 if codec.private else None, state=hg.Memory()
    )


def sending(codec, update, mask, times):
    """A call to make so many `times`: one sender over several rounds, so that its residual is in use."""
    sender, rounds = new_sender(codec, mask), [hg.Round.open(codec, like=update) for _ in range(times)]
    return lambda: sender.send(update, rounds.pop())


def adding(codec, update, mask, times):
    round_ = hg.Round.open(codec, like=update)
    messages = [new_sender(codec, mask).send(update, round_) for _ in range(times)]
    receiver = hg.Receiver(round_, KEY)
    return lambda: receiver.add(messages.pop())


def send_seconds(codec, update, mask="keystream", repeats=7):
    return best_seconds(sending(codec, update, mask, repeats + 1), repeats)


def add_seconds(codec, update, mask="keystream", repeats=7):
    return best_seconds(adding(codec, update, mask, repeats + 1), repeats)


def eden_calls(update):
    """Encoding and decoding at 1 bit: of the flat update, and tensor by tensor."""
    eden, calls = Eden(1), {"send": [], "add": []}
    for parts in ([flatten(update)], [tensor.ravel() for tensor in update.values()]):
        calls["send"].append(partial(_each, eden.encode, parts))
        calls["add"].append(partial(_each, eden.decode, _each(eden.encode, parts)))
    return calls


def _each(function, items):
    return [function(item) for item in items]


def _processor_seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def eden_rows(update):
    """Processor times. The sides take turns, so that a busy moment counts against neither.

    A residual makes some rounds far easier than others. So every turn replays the same rounds, and our time
    is the mean over those rounds of each one's least.
    """
    eden, times = eden_calls(update), defaultdict(list)
    ours = {
        (name, direction): partial(make, CODECS[name], update, "keystream")
        for name in COMPRESSORS
        for direction, make in (("send", sending), ("add", adding))
    }
    for name in ("Ternary", "Multilevel 1"):
        ours[f"{name}, orthogonal mask,", "send"] = partial(sending, CODECS[name], update, "orthogonal")
    for _ in range(TURNS):
        for direction, calls in eden.items():
            times[direction] += map(_processor_seconds, calls)
        for work, make in ours.items():
            call = make(WARMING + COUNTED)
            times[work].append([_processor_seconds(call) for _ in range(WARMING + COUNTED)][WARMING:])
    for name, direction in ours:
        peer = "EDEN's encoding" if direction == "send" else "EDEN's decoding"
        headline = name in ("Ternary", "Multilevel 0.5")
        seconds = np.min(times[name, direction], axis=0).mean()
        yield Row(f"{name} {direction}", seconds, peer, min(times[direction]), headline)


def worst_rows(rows_by_update):
    """For each call, its row on the update where it leads EDEN least."""
    for rows in zip(*rows_by_update.values(), strict=True):
        row, update = min(zip(rows, rows_by_update, strict=True), key=lambda pair: pair[0].ratio)
        yield row._replace(work=f"{row.work}, {update}")


def sqsgd_rows(update):
    copy = best_seconds(flatten(update).copy, 15)
    yield Row("SqSGD send", send_seconds(SQSGD, update, repeats=15), "One copy of the update", copy)


def thread_rows(update):
    def row(work, seconds):
        hg.set_threads(2)
        two = seconds()
        hg.set_threads(1)
        return Row(f"{work}, two threads", two, "One thread", seconds())

    # What memory bandwidth allows: a pass that does nothing but read and write.
    values, total = flatten(update), flatten(update)

    def add_span(span):
        total[slice(*span)] += values[slice(*span)]

    yield row(
        "NumPy's `+=`", lambda: best_seconds(lambda: run_all(add_span, spans(total.size), total.size), 11)
    )
    for name in COMPRESSORS:
        yield row(f"{name} send", partial(send_seconds, CODECS[name], update))
        yield row(f"{name} add", partial(add_seconds, CODECS[name], update))


def ledger_rows():
    def seconds(codec, answered, **budget):
        with tempfile.TemporaryDirectory() as folder:
            store, update = FolderStore(folder), np.ones(100, np.float32)
            reports = ((codec.epsilon, answered),) if budget and answered else ()
            store.commit(Record(Ledger(reports, answered=os.urandom(16 * answered))), {})
            rounds = [hg.Round.open(codec, like=update) for _ in range(21)]
            # A new sender each time, as in a new process, so that it reads the whole state.
            sender = partial(hg.Sender, codec, KEY.public_key, state=folder, **budget)
            return best_seconds(lambda: sender().send(update, rounds.pop()), 20)

    for name, budget in [("Ternary", {}), ("Private", {"budget": 1e9, "delta": 1e-6})]:
        old, new = (seconds(CODECS[name], answered, **budget) for answered in (100_000, 0))
        yield Row(f"A {name} send with a state folder, after 100,000 rounds", old, "A new folder", new)


def encryption_rows(update):
    """Seconds a value. Both peers also hide each update from the server, which sealing does not."""
    values = flatten(update)
    ours = send_seconds(TERNARY, update) / values.size
    public_key, few = phe.generate_paillier_keypair(n_length=2048)[0], values[:50].tolist()
    paillier = best_seconds(partial(_each, public_key.encrypt, few), 2) / len(few)
    yield Row("Ternary send, a value", ours, "Paillier, 2048 bits (`phe`)", paillier)
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, 8192, coeff_mod_bit_sizes=[60, 40, 40], n_threads=1)
    context.global_scale, slots = 2**40, values[:4096].tolist()
    ckks = best_seconds(partial(tenseal.ckks_vector, context, slots), 20) / len(slots)
    yield Row("Ternary send, a value", ours, "CKKS, degree 8192 (`tenseal`)", ckks)


def shapes(real):
    """Inputs of every kind. The made-up ones are heavy-tailed, with rows of different scales."""
    rng = np.random.default_rng(7)

    def made_up(*shape):
        values = rng.standard_normal(shape, np.float32)
        values *= rng.standard_exponential(shape, np.float32)
        return values * rng.standard_exponential((*shape[:-1], 1), np.float32)

    as_torch = {name: torch.from_numpy(tensor) for name, tensor in real.items()}
    yield "100 values", made_up(100), 200
    yield "100k values", made_up(250, 400), 30
    yield "1,000 tensors of 1,000", [made_up(25, 40) for _ in range(1000)], 7
    yield "Real, NumPy", real, 5
    yield "Real, PyTorch", as_torch, 5
    yield "Real, bfloat16", {name: tensor.bfloat16() for name, tensor in as_torch.items()}, 5
    yield "One tensor of 10M", made_up(2500, 4000), 5
    yield "One tensor of 100M", made_up(10_000, 10_000), 3


def coverage_table(real):
    """Milliseconds to send and to add, for each codec and input."""
    columns = {name: (codec, "keystream") for name, codec in CODECS.items()}
    columns["Ternary, orthogonal"] = (TERNARY, "orthogonal")
    yield ["Input", *columns, "Secure 0.3"]
    for label, update, repeats in shapes(real):
        times = [
            [1e3 * seconds(codec, update, mask, repeats) for seconds in (send_seconds, add_seconds)]
            for codec, mask in columns.values()
        ]
        times.append(1e3 * member_seconds(0.3, update))
        yield [label, *(f"{float(f'{send:.2g}'):g} / {float(f'{add:.2g}'):g}" for send, add in times)]
