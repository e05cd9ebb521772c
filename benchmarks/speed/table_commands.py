"""Processor time of the commands on tables, as whole processes with their imports.

    python -m benchmarks.speed.table_commands FOLDER            # predict and check
    python -m benchmarks.speed.table_commands FOLDER --study    # a study, first with no kernel compiled
    python -m benchmarks.speed.table_commands FOLDER --train    # `train`, likewise

FOLDER has a CSV file for each site. To time another release, put its source on PYTHONPATH. Compile the
source first (python -m compileall), as pip does.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

HUSHGRAD, REPEATS = ["-m", "hushgrad"], 7


def seconds(folder, *commands):
    """Of Python processes that run side by side."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    quiet = {"cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    running = [subprocess.Popen([sys.executable, *map(str, each)], **quiet) for each in commands]
    if any([each.wait() for each in running]):  # noqa: C419
        raise RuntimeError(f"one of these failed: {commands}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def short_commands(folder, files, label):
    (folder / "one.csv").write_text("".join(files[0].read_text().splitlines(keepends=True)[:2]))
    commands = {"Importing NumPy and polars": ["-c", "import numpy, polars"]}
    for model in ("linear", "trees"):
        options = ["--label", label, "--model", model, "--method", "secure", "--out", model]
        seconds(folder, [*HUSHGRAD, "train", files[0], "--clients", 2, *options])
        commands[f"`predict` of one row, {model}"] = [*HUSHGRAD, "predict", model, "one.csv"]
    for kinds in (["prediction"], ["table", "regression", "prediction"]):
        options = [word for kind in kinds for word in ("--analysis", kind)] + ["-o", study := len(kinds)]
        seconds(folder, [*HUSHGRAD, "study", "new", *files, "--label", label, "--describe", *options])
        commands[f"`study check`: {', '.join(kinds)}"] = [*HUSHGRAD, "study", "check", study, files[0]]
    turns = [[seconds(folder, each) for each in commands.values()] for _ in range(REPEATS)]
    least = list(map(min, zip(*turns, strict=True)))
    for name, taken in zip(commands, least, strict=True):
        print(f"| {name} | {taken:.2f} s | {taken / least[0]:.2f} |")


def study(folder, files, label):
    folder.mkdir()
    names = [file.stem for file in files]
    seconds(folder, *([*HUSHGRAD, "keygen", "-o", name] for name in ("hub", *names)))
    parties = ["--coordinator", "hub.pub", *(f"--site={name}={name}.pub" for name in names)]
    seconds(folder, [*HUSHGRAD, "study", "new", files[0], "--label", label, *parties, "-o", "study.toml"])

    def party(name, *words):
        return [
            *HUSHGRAD,
            "study",
            *words,
            f"--key={name}.key",
            "--via=store",
            f"--out={name}",
            "--timeout=200",
        ]

    joining = [party(file.stem, "join", "study.toml", file, f"--state={file.stem}.state") for file in files]
    return seconds(folder, party("hub", "run", "study.toml"), *joining)


def train(folder, files, label, *options):
    folder.mkdir()
    return seconds(folder, [*HUSHGRAD, "train", *files, "--label", label, "--out", "run", *options])


def first_and_later(folder, name, run, *given):
    """The first run has no compiled kernel to load."""
    folder.mkdir()
    os.environ["NUMBA_CACHE_DIR"] = str(folder / "kernels")
    first, *later = (run(folder / str(turn), *given) for turn in range(3))
    print(f"| {name} | {first:.1f} s | {min(later):.1f} s |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--label", default="disease")
    parser.add_argument("--study", action="store_true")
    parser.add_argument("--train", action="store_true")
    given = parser.parse_args()
    files = sorted(given.folder.resolve().glob("*.csv"))
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CONFIG_HOME"] = folder
        if given.study:
            first_and_later(Path(folder, "study"), "The study", study, files, given.label)
        for at, options in enumerate(["--epsilon 1", ""] * given.train):
            name = f"`train {options}`".replace(" `", "`")
            first_and_later(Path(folder, str(at)), name, train, files, given.label, *options.split())
        if not (given.study or given.train):
            short_commands(Path(folder), files, given.label)


if __name__ == "__main__":
    main()
