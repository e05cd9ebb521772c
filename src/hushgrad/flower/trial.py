"""A trial federation's folder: every party's key, the group, and the settings of each node."""

import errno
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w

from hushgrad.base.checks import number_in, whole_number_in
from hushgrad.base.files import naming, sync_folder, write_atomically
from hushgrad.codecs.base import MIN_EPSILON
from hushgrad.codecs.registry import METHODS
from hushgrad.flower.client.node_config import SIMULATION_FILE, NodeSettings, config_name
from hushgrad.transport.group import MAX_PARTIES, Group
from hushgrad.transport.keys import SecretKey

CONNECTION = "trial"


def write_trial(
    folder: Path, nodes: int, method: str, epsilon: float | None, budget: float | None, port: int
) -> None:
    """Make `folder`, whole or not at all. It is a home folder for Flower, and only its owner may open it.

    Raises:
        ValueError: A setting is out of range, or a node would refuse it.
        OSError: The folder exists, or cannot be made.
    """
    grouped = METHODS[method].grouped
    whole_number_in("`nodes`", nodes, 2 if grouped else 1, MAX_PARTIES)
    whole_number_in("`port`", port, 1, 65535)
    terms: dict[str, Any] = {"method": method, "epsilon": epsilon, "budget": budget}
    _check_terms(terms, grouped)
    if os.path.lexists(folder):
        raise FileExistsError(
            errno.EEXIST, "It exists, and keys are never overwritten; name a new folder", folder
        )
    home = folder.resolve()
    partial = home.with_name(f".{home.name[:100]}.{os.urandom(6).hex()}.partial")
    try:
        with naming(folder, partial):
            partial.mkdir(0o700)
            _write_keys(partial, nodes, grouped)
            for name, content in _settings(home, nodes, terms, grouped, port):
                write_atomically(partial / name, tomli_w.dumps(content).encode())
            # This fails where another process has meanwhile put any file under that name.
            partial.rename(home)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    sync_folder(home.parent)


def _settings(
    home: Path, nodes: int, terms: dict[str, Any], grouped: bool, port: int
) -> Iterator[tuple[str, dict[str, Any]]]:
    for node in range(nodes):
        # The state is where a simulation keeps it, so that a key has one ledger either way.
        own = _paths(home, f"state/partition-{node}", node, grouped) | terms
        yield f"site-{node}.toml", {"partition-id": node, "num-partitions": nodes, **_as_config(own)}
    yield SIMULATION_FILE, _as_config(_paths(Path(), "state", "{partition-id}", grouped) | terms)
    link = {"address": f"127.0.0.1:{port}", "insecure": True}
    yield "config.toml", {"superlink": {"default": CONNECTION, CONNECTION: link}}


def _check_terms(terms: dict[str, Any], grouped: bool) -> None:
    for name in ("epsilon", "budget"):
        if terms[name] is not None:
            number_in(f"`{name}`", terms[name], MIN_EPSILON, 1e15)
            if not METHODS[terms["method"]].private:
                raise ValueError(f"the method {terms['method']} adds no noise, so it takes no `{name}`")
    if terms["budget"] and terms["budget"] < (terms["epsilon"] or 0):
        raise ValueError("`budget` is the total over all runs, so it cannot be less than `epsilon`")
    NodeSettings(**_paths(Path(), "state", 0, grouped), **terms)


def _write_keys(folder: Path, nodes: int, grouped: bool) -> None:
    keys = {name: SecretKey.generate() for name in ["coordinator", *(f"site-{n}" for n in range(nodes))]}
    for name, key in keys.items():
        key.save(folder / f"{name}.key")
        key.public_key.save(folder / f"{name}.pub")
    if grouped:
        del keys["coordinator"]
        Group({name: key.public_key for name, key in keys.items()}).save(folder / "group.json")


def _paths(home: Path, state: str, node: int | str, grouped: bool) -> dict[str, Any]:
    paths = {"to": home / "coordinator.pub", "state": home / state, "identity": home / f"site-{node}.key"}
    return paths | ({"group": home / "group.json"} if grouped else {})


def _as_config(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        config_name(name): str(value) if isinstance(value, Path) else value
        for name, value in settings.items()
        if value is not None
    }
