"""A default study in which each party gets SIGKILL at 20 random points, and is started again.

python -m benchmarks.study.kills FOLDER [LABEL]
"""

import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.study.runs import command, finish, log_of, start
from hushgrad.federation.coordinator import stored_state
from hushgrad.federation.state_file import read_checkpoint
from hushgrad.protocol.state_folder import read_ledger_file
from tests.support.studies import Parties

KILLS, STEPS = 20, 104


def steps_done(parties: Parties) -> int:
    checkpoint = parties.out("hub") / "coordinator.state"
    if not checkpoint.exists():
        return 0
    return stored_state(read_checkpoint(checkpoint, "")).index


def run_with_kills(parties: Parties) -> Counter[str]:
    """A party's last kill comes once training has ended, while the results go round."""
    draws, names, kills = random.Random(0), ["hub", *parties.tables], Counter[str]()
    points = {name: sorted([*draws.sample(range(STEPS), KILLS - 1), STEPS]) for name in names}
    running = {name: start(parties.command(name), log_of(parties, name)) for name in names}
    while any(points.values()) and running["hub"].is_alive():
        time.sleep(draws.uniform(0, 0.1))
        done = steps_done(parties)
        for name in names:
            if points[name] and points[name][0] <= done:
                points[name].pop(0)
                running[name].kill()
                running[name].join()
                kills[name] += running[name].exitcode < 0
                running[name] = start(parties.command(name), log_of(parties, name))
    for name, process in running.items():
        finish(process, log_of(parties, name))
    return kills


def main(data: str, label: str = "disease") -> None:
    with tempfile.TemporaryDirectory(prefix="study-") as folder:
        parties = Parties(folder, {file.stem: file for file in sorted(Path(data).glob("*.csv"))})
        command(parties.new("--label", label), parties.folder / "new.log")
        print("Kills:", dict(run_with_kills(parties)))
        models = {(parties.out(name) / "model.safetensors").read_bytes() for name in ["hub", *parties.tables]}
        print(f"Different models: {len(models)}. Files left in the store: {len(list(parties.via.iterdir()))}")
        for name in parties.tables:
            for path in sorted(parties.state(name).glob("*/ledger.json")):
                ledger = read_ledger_file(path)[0].ledger
                used = ", ".join(f"{run.used} of {run.rounds} rounds" for run in ledger.reservations)
                print(f"{name}, {path.parent.name}: epsilon {ledger.spent(1e-6):g}, {used}")


if __name__ == "__main__":
    main(*sys.argv[1:])
