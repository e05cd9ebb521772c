"""What needs a process of its own: start-up, the file commands and peak memory."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import hushgrad as hg
from benchmarks.timing import Row, best_seconds
from hushgrad.codecs.registry import codec_named
from hushgrad.model.checkpoints.tensor_files import write_tensors

SETTINGS = {
    "plain": {},
    "ternary": {},
    "multilevel": {"bits": 1},
    "sqsgd": {"epsilon": 8, "clip": 1},
    "private": {"epsilon": 8, "clip": 1},
}
BARE = """
import numba, numpy as np
@numba.njit(cache=True)
def total(values):
    return values.sum()
total(np.ones(100, np.float32))
"""
SMALL_SEND = """
import numpy as np, hushgrad as hg
codec, update = hg.{codec!r}, np.linspace(-1, 1, 100, dtype=np.float32)
hg.Sender(codec, to=hg.SecretKey.generate().public_key).send(update, hg.Round.open(codec, like=update))
"""
# Linux: writing 5 to clear_refs resets the peak resident size.
MEMORY = """
import re, numpy as np, hushgrad as hg
def resident(field):
    return 1024 * int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1])
def extra(work):
    open("/proc/self/clear_refs", "w").write("5")
    before = resident("VmRSS")
    kept = work()
    print((resident("VmHWM") - before) / update.nbytes)
    return kept
codec, key, rng = hg.{codec!r}, hg.SecretKey.generate(), np.random.default_rng(0)
def send():
    return hg.Sender(codec, to=key.public_key).send(update, round_)
def receive():
    receiver = hg.Receiver(round_, key)
    for message in messages:
        receiver.add(message)
    return receiver
for rows in (200, 10_000):  # The first size loads the kernels.
    update = rng.standard_normal((rows, 10_000), np.float32)
    update *= rng.standard_exponential((rows, 1), np.float32)
    round_ = hg.Round.open(codec, like=update)
    messages = [extra(send), send(), send(), send()]
    extra(receive)
    extra(lambda: receive().mean())
"""


def python(*arguments, folder=None):
    return subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True).stdout


def start_up_rows():
    with tempfile.TemporaryDirectory() as folder:
        script = Path(folder) / "bare.py"
        script.write_text(BARE)
        bare = best_seconds(partial(python, script), 9)
    for method, settings in SETTINGS.items():
        ours = best_seconds(
            partial(python, "-c", SMALL_SEND.format(codec=codec_named(method, **settings))), 9
        )
        yield Row(f"Fresh process, one small {method} send", ours, "A bare numba process", bare)
    ours = best_seconds(partial(python, "-m", "hushgrad", "--help"))
    yield Row("`hushgrad --help`", ours, "A bare numba process", bare)


def command_table(update):
    """Seconds for whole commands, with the sender's state on disk."""
    yield ["Method", "`pack`", "`merge` of 4 messages"]
    for method, settings in SETTINGS.items():
        with tempfile.TemporaryDirectory() as folder:
            times = _command_seconds(Path(folder), codec_named(method, **settings), update)
        yield [method, *(f"{seconds:.2f}" for seconds in times)]


def _command_seconds(folder, codec, update):
    def hushgrad(command):
        python("-m", "hushgrad", *command.split(), folder=folder)

    def pack(state="state"):
        budget = "--budget 1000" if codec.private else ""
        own = f"--state {state} {budget} -o {state}.out"
        hushgrad(f"pack update.safetensors --is-update --round round --to a.pub {own}")

    def open_round():
        (folder / "round").write_bytes(bytes(hg.Round.open(codec, like=update, run="speed")))

    hushgrad("keygen -o a")
    write_tensors(folder / "update.safetensors", update)
    packing = best_seconds(lambda: (open_round(), pack()), 3)
    for state in "123":
        pack(state)
    merge = "merge round state.out 1.out 2.out 3.out --key a.key -o mean.safetensors"
    return packing, best_seconds(partial(hushgrad, merge), 3)


def memory_table():
    """Extra peak memory at 100M float32 values, in models. A residual is 1 and a float64 sum is 2."""
    yield ["Method", "Sender", "Receiver, adding", "Receiver, with the mean that it returns"]
    for method, settings in SETTINGS.items():
        peaks = python("-c", MEMORY.format(codec=codec_named(method, **settings))).split()[-3:]
        yield [method, *(f"{float(peak):.2f}" for peak in peaks)]
