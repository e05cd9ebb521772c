"""Memory and speed of `round`, `pack` and `merge` on a bfloat16 checkpoint in shards, with two senders.

    python -m benchmarks.speed.large_checkpoint SCRATCH [--layers 34] [--method multilevel --bits 0.1]

The default has 2.5 billion values, and needs 55 GB under SCRATCH until it ends. Each command is set against
the library's calls for the same work, on one layer in memory. Times are processor times, which leave out
waiting for the disk. "User" also leaves out the system's work of copying files and lending memory.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import ml_dtypes
import numpy as np

import hushgrad as hg
from hushgrad.codecs.registry import codec_named
from hushgrad.model.checkpoints.tensor_files import write_tensors

WIDTH, INNER, RANK = 2048, 8192, 16
LAYER = dict.fromkeys("qkvo", (WIDTH, WIDTH)) | dict.fromkeys(("up", "gate", "down"), (INNER, WIDTH))
LAYER |= {"norm": (WIDTH,)}
SENDERS = {"north": 1, "south": 2}
SHARDS = {"base": 4, "north": 3, "south": 5}


def layer(sender=0):
    """The base's weights, or a sender's: a change of low rank, and as much noise."""
    base, own, tensors = np.random.default_rng(0), np.random.default_rng(sender), {}
    for name, shape in LAYER.items():
        weights = 0.02 * base.standard_normal(shape, np.float32)
        if sender:
            weights += 5e-4 * own.standard_normal(shape, np.float32)
        if sender and len(shape) == 2:
            left, right = (own.standard_normal((length, RANK), np.float32) for length in shape)
            weights += 5e-4 / RANK**0.5 * left @ right.T
        tensors[name] = weights.astype(ml_dtypes.bfloat16)
    return tensors


def save(folder, sender, layers, shards):
    """Layers differ by a shift. The embeddings, of about a tenth of the values, are larger than a piece."""
    tensors, places = layer(sender), {}
    folder.mkdir()
    for shard, numbers in enumerate(np.array_split(range(layers), shards)):
        part = {f"{n}.{name}": np.roll(array, n, 0) for n in numbers for name, array in tensors.items()}
        if not shard:
            part["embeddings"] = np.tile(tensors["up"], (max(layers * 2 // 5, 1), 1))
        file = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        write_tensors(folder / file, part, {"format": "pt"})
        places |= dict.fromkeys(part, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))


def timed(call):
    """The result, then user and all processor time."""
    before = resource.getrusage(resource.RUSAGE_SELF)
    result = call()
    after = resource.getrusage(resource.RUSAGE_SELF)
    user = after.ru_utime - before.ru_utime
    return result, np.array([user, user + after.ru_stime - before.ru_stime])


def in_memory(method, settings):
    """Each command's work by the library, in seconds a value. The best of three, after one that warms up."""
    codec, key, base = codec_named(method, **settings), hg.SecretKey.generate(), layer()
    sites = {hg.SecretKey.generate(): layer(sender) for sender in SENDERS.values()}
    group = hg.Group([site.public_key for site in sites]) if method == "secure" else None

    def pack(round_, site):
        round_.check_weights(base)
        sender = hg.Sender(codec, key.public_key, identity=site, group=group, state=hg.Memory())
        return sender.send(hg.subtract(sites[site], base), round_)

    def merge(round_, messages):
        round_.check_weights(base)
        receiver = hg.Receiver(round_, key)
        for message in messages:
            receiver.add(message)
        return hg.add(base, receiver.mean()), receiver.succession()

    def once():
        round_, opening = timed(lambda: hg.Round.open(codec, like=base, group=group))
        messages, packing = zip(*(timed(lambda site=site: pack(round_, site)) for site in sites), strict=True)
        return np.array([opening, packing[0], timed(lambda: merge(round_, messages))[1]]) / round_.layout.size

    return dict(zip(["round", "pack", "merge"], np.min([once() for _ in range(4)][1:], 0), strict=True))


def command(folder, words):
    """Its peak of resident memory in GiB, then user and all processor time."""
    process = subprocess.Popen([sys.executable, "-m", "hushgrad", *words.split()], cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"hushgrad {words} failed")
    return usage.ru_maxrss / 2**20, np.array([usage.ru_utime, usage.ru_utime + usage.ru_stime])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--layers", type=int, default=34)
    parser.add_argument("--method", default="multilevel")
    parser.add_argument("--bits", type=float, default=0.1)
    given = parser.parse_args()
    settings = {"bits": given.bits} if given.method in ("multilevel", "secure") else {}
    group = "--group group" if given.method == "secure" else ""
    # A child starts with its parent's peak of memory, so the large arrays are made elsewhere.
    with tempfile.TemporaryDirectory(dir=given.scratch) as scratch:
        with ProcessPoolExecutor(1, get_context("spawn")) as worker:
            reference = worker.submit(in_memory, given.method, settings).result()
            for name, shards in SHARDS.items():
                folder, shards = Path(scratch, name), min(shards, given.layers)
                worker.submit(save, folder, SENDERS.get(name, 0), given.layers, shards).result()
        steps = [f"keygen -o {name}" for name in ("server", *SENDERS)] + [
            "group north.pub south.pub -o group"
        ]
        bits = f"--bits {given.bits}" if settings else ""
        steps += [f"round base --method {given.method} {bits} {group} -o round"]
        steps += [
            f"pack {name} --base base --round round --to server.pub --identity {name}.key {group} "
            f"--state {name}.state -o {name}.message"
            for name in SENDERS
        ]
        steps += ["merge round north.message south.message --key server.key --base base -o merged"]
        results = [(step.split()[0], *command(scratch, step)) for step in steps]
        size = hg.Round.from_bytes(Path(scratch, "round").read_bytes()).layout.size
    print(
        f"{size:,} values\ncommand  peak GiB  ns a value: user, all  in memory: user, all  speed: user, all"
    )
    for name, peak, seconds in results:
        if name in reference:
            ours, theirs = 1e9 * seconds / size, 1e9 * reference[name]
            pairs = ("{:12.2f} {:8.2f}".format(*pair) for pair in (ours, theirs, theirs / ours))
            print(f"{name:8} {peak:8.2f}", *pairs)


if __name__ == "__main__":
    main()
