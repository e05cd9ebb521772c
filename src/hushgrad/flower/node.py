"""A node's own settings, which no server can change."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from flwr.supercore.utils import get_flwr_home

from hushgrad.errors import HushgradError
from hushgrad.protocol.terms import Terms

PREFIX = "hushgrad-"
SIMULATION_FILE = "hushgrad-simulation.toml"


class Refusal(HushgradError):
    """The node will not answer, and tells the server why."""


class NodeSettings(Terms, frozen=True, kw_only=True):
    """A sender's terms, and whether a private node lets its metrics out."""

    share_metrics: bool = False


_FIELDS = {PREFIX + field.replace("_", "-"): field for field in NodeSettings.__struct_fields__}


def in_node_config(error: Exception) -> str:
    """The error's text, with each setting (`name`, or msgspec's `$.name`) spelt as in the node's config."""
    fields = re.compile(rf"`(?:\$\.)?({'|'.join(_FIELDS.values())})(=[^`]*)?`")
    return fields.sub(lambda found: PREFIX + found[1].replace("_", "-") + (found[2] or ""), str(error))


def read_settings(node_config: Mapping[str, Any]) -> NodeSettings:
    """Read the node's config. Simulated nodes have none: they share a file, and each gets its own state."""
    # A misspelt name must fail, not switch privacy off, so the net is wider than the prefix.
    own = {name: value for name, value in node_config.items() if name.lower().startswith("hush")}
    if own:
        return _convert(own, Path())
    shared = get_flwr_home().absolute() / SIMULATION_FILE
    if "partition-id" not in node_config or not shared.exists():
        raise Refusal(
            f"this node has no hushgrad settings: give {PREFIX}to and {PREFIX}state in its node config "
            f"or, for a simulation, in {SIMULATION_FILE} in Flower's home folder"
        )
    node = _convert(tomllib.loads(shared.read_text(encoding="utf-8")), shared.parent)
    return msgspec.structs.replace(node, state=node.state / f"partition-{node_config['partition-id']}")


def _convert(settings: Mapping[str, Any], folder: Path) -> NodeSettings:
    def absolute(_: type, value: str) -> Path:
        # Otherwise, starting the node from another folder would start a fresh ledger.
        if not (path := folder / Path(value).expanduser()).is_absolute():
            raise ValueError("Expected an absolute path")
        return path

    if unknown := sorted(settings.keys() - _FIELDS.keys()):
        known = ", ".join(_FIELDS)
        raise Refusal(f"this node has an unknown setting, {unknown[0]}; the settings are {known}")
    try:
        return msgspec.convert({_FIELDS[k]: v for k, v in settings.items()}, NodeSettings, dec_hook=absolute)
    except msgspec.ValidationError as error:
        raise Refusal(f"this node's settings cannot be used: {in_node_config(error)}") from error
