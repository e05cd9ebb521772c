"""The Python interface: whole `Sender.send` and `Receiver.add` calls, beside EDEN and beside encryption."""

import os
import tempfile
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


def new_sender(codec, mask="keystream"):
    return hg.Sender(
        codec, KEY.public_key, mask=mask, budget=1e9 if codec.private else None, state=hg.Memory()
    )


def send_seconds(codec, update, mask="keystream", repeats=7):
    """One sender over several rounds, so that its residual is in use."""
    sender, rounds = new_sender(codec, mask), [hg.Round.open(codec, like=update) for _ in range(repeats + 1)]
    return best_seconds(lambda: sender.send(update, rounds.pop()), repeats)


def add_seconds(codec, update, mask="keystream", repeats=7):
    round_ = hg.Round.open(codec, like=update)
    messages = [new_sender(codec, mask).send(update, round_) for _ in range(repeats + 1)]
    receiver = hg.Receiver(round_, KEY)
    return best_seconds(lambda: receiver.add(messages.pop()), repeats)


def eden_seconds(update):
    """Encoding and decoding at 1 bit: on the flat update, then tensor by tensor."""
    eden, times = Eden(1), []
    for parts in ([flatten(update)], [tensor.ravel() for tensor in update.values()]):
        messages = list(map(eden.encode, parts))
        directions = [(eden.encode, parts), (eden.decode, messages)]
        times.append([best_seconds(partial(_each, *direction), 2) for direction in directions])
    return times


def _each(function, items):
    return [function(item) for item in items]


def large_rows(update):
    flat, by_tensor = eden_seconds(update)
    encoding, decoding = map(min, flat, by_tensor)
    yield Row(
        "EDEN's encoding, tensor by tensor", by_tensor[0], "EDEN's encoding of one flat vector", flat[0]
    )
    for name in COMPRESSORS:
        headline = name in ("Ternary", "Multilevel 0.5")
        yield Row(f"{name} send", send_seconds(CODECS[name], update), "EDEN's encoding", encoding, headline)
        yield Row(f"{name} add", add_seconds(CODECS[name], update), "EDEN's decoding", decoding, headline)
    for name in ("Ternary", "Multilevel 1"):
        ours = send_seconds(CODECS[name], update, "orthogonal", 3)
        yield Row(f"{name} send, orthogonal mask", ours, "EDEN's encoding", encoding)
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
