"""Playing every party of a round by files, in the working directory."""

import json

import numpy as np

from support.cli import run
from support.exchange import gaussian


def model(seed):
    return {"w": gaussian(20, 30, seed=seed), "b": gaussian(5, seed=seed), "steps": np.array(seed)}


def succeeds(command):
    result = run(*command.split())
    assert result.code == 0, result.err
    return result


def fails(command, cause):
    result = run(*command.split())
    assert result.code != 0
    assert cause in result.err.splitlines()[-1]
    assert all(line.startswith(("refused", "Compiling")) for line in result.err.splitlines()[:-1])
    return result


def facts(path):
    return json.loads(succeeds(f"inspect {path} --json").out)
