"""Runs a study's parties as processes, through the command line. Each is forked with its imports done."""

import contextlib
import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

from hushgrad.cli import main
from tests.support.studies import Parties

# A server that has only imported: forking a process that has run polars or PyTorch can hang.
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["hushgrad.cli.study.display", "hushgrad.study.coordinating", "hushgrad.study.joining"]
)


def _logged(words: list[object], log: Path) -> None:
    # The records of these keys are no business of the user's own configuration.
    os.environ["XDG_CONFIG_HOME"] = str(log.parent / "configuration")
    with (
        log.open("w", buffering=1) as sys.stdout,
        log.with_suffix(".err").open("a", buffering=1) as sys.stderr,
    ):
        try:
            main(list(map(str, words)))
        finally:
            log.with_suffix(".cpu").write_text(str(time.process_time()))


def start(words: list[object], log: Path) -> multiprocessing.process.BaseProcess:
    process = _CONTEXT.Process(target=_logged, args=(words, log), daemon=True)
    process.start()
    return process


def finish(process: multiprocessing.process.BaseProcess, log: Path) -> str:
    process.join()
    if process.exitcode:
        raise RuntimeError(log.with_suffix(".err").read_text())
    return log.read_text()


def command(words: list[object], log: Path) -> str:
    return finish(start(words, log), log)


def log_of(parties: Parties, name: str) -> Path:
    return parties.folder / f"{name}.log"


def run_study(parties: Parties, own_folders: bool = False) -> dict[str, float]:
    """The coordinator's summary, with the seconds on the clock and of all parties' processors."""
    names, started = [*parties.tables, "hub"], time.monotonic()
    vias = {name: parties.folder / name / "letters" if own_folders else None for name in names}
    running = {name: start(parties.command(name, via=vias[name]), log_of(parties, name)) for name in names}
    with contextlib.ExitStack() as stack:
        for process in running.values():
            stack.callback(process.kill)
        printed = {name: finish(process, log_of(parties, name)) for name, process in running.items()}
    seconds = time.monotonic() - started
    cpu = sum(float(log_of(parties, name).with_suffix(".cpu").read_text()) for name in names)
    return json.loads(printed["hub"]) | {"seconds": seconds, "cpu": cpu, "load": os.getloadavg()[0]}
