import multiprocessing
import random
import signal
import time
from contextlib import suppress

import numpy as np
import pytest

import hushgrad as hg
from support.groups import Consortium

FORK = multiprocessing.get_context("fork")
ROUNDS, RUNS = 60, 3


def answer_until_refused(sites, log):
    """The receiver asks without end, and starts a new run whenever it is refused."""
    sender = sites.sender(0, budget=RUNS)
    with log.open("ab", buffering=0) as released:
        for run in range(RUNS + 1):
            with suppress(hg.BudgetExceeded):
                while True:
                    sender.send(hg.PerPerson(np.ones((5, 2))), sites.open(np.zeros(2), run=f"run {run}"))
                    released.write(bytes([run]))
                    time.sleep(0.002)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_killed_and_restarted_100_times_a_site_never_passes_its_budget(tmp_path):
    sites, log = (
        Consortium(hg.SecureDP(epsilon=1, rounds=ROUNDS, clip=1), 2, folder=tmp_path),
        tmp_path / "log",
    )
    sites.collect(sites.open(np.zeros(2)), {1: hg.PerPerson(np.ones((5, 2)))})  # compiles before the forks
    log.touch()
    rng, killed = random.Random(0), 0
    for _ in range(100):
        before, process = log.stat().st_size, FORK.Process(target=answer_until_refused, args=(sites, log))
        process.start()
        while process.is_alive() and log.stat().st_size == before:
            time.sleep(0.0002)
        time.sleep(rng.uniform(0, 0.005))
        process.kill()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        killed += process.exitcode != 0
    answer_until_refused(sites, log)
    released = np.bincount(list(log.read_bytes()))
    assert len(released) == RUNS and released.max() <= ROUNDS
    # A kill loses at most the one message that was charged and not yet noted.
    assert killed > 10 and released.sum() >= RUNS * ROUNDS - killed
    assert sites.sender(0, budget=RUNS).spent == RUNS
