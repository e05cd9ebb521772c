"""A node's own settings, which no server can change."""

import os
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec

from hushgrad.codecs.registry import METHODS
from hushgrad.errors import HushgradError, MessageError
from hushgrad.protocol.sender_terms import Terms

PREFIX = "hushgrad-"
SIMULATION_FILE = "hushgrad-simulation.toml"
SEE_LOG = "the cause is in the node's log"


class Refusal(HushgradError):
    """The node will not answer, and tells the server why."""


class NodeSettings(Terms, frozen=True, kw_only=True):
    """A sender's terms, and whether a private node lets its metrics out."""

    share_metrics: bool = False

    def __post_init__(self) -> None:
        """Flower drops a setting that has spaces around its `=`, so no absence may mean less protection."""
        super().__post_init__()
        method = METHODS[self.method] if self.method else None
        if method and method.private and not self.private:
            raise ValueError(f"the method {self.method} needs `epsilon` or `budget`")
        if method and method.grouped and not self.group:
            raise ValueError(f"the method {self.method} needs `group`")
        if not (self.private or self.group or self.waives_privacy):
            raise ValueError(
                "they name no protection; set `epsilon` or `group` or, to let the server read each update, "
                "`waive_privacy=true` (Flower drops a setting that has spaces around its =)"
            )
        if self.group and not (self.identity and self.to):
            raise ValueError("`group` needs `identity` and `to`")
        if self.group and self.share_metrics:
            raise ValueError("`share_metrics` cannot go with `group`, whose metrics leave only as sums")


class _SimulatedSettings(NodeSettings, frozen=True, kw_only=True):
    """One person plays every party, and may use the same keys with a new state for each experiment."""

    def state_folder(self) -> Path:
        return self.state


def config_name(field: str) -> str:
    return PREFIX + field.replace("_", "-")


_FIELDS = {config_name(field): field for field in NodeSettings.__struct_fields__}


def in_node_config(error: Exception) -> str:
    """The error's text, with each setting (`name`, or msgspec's `$.name`) spelt as in the node's config."""
    fields = re.compile(rf"`(?:\$\.)?({'|'.join(_FIELDS.values())})(=[^`]*)?`")
    return fields.sub(lambda found: config_name(found[1]) + (found[2] or ""), str(error))


@contextmanager
def naming_settings() -> Iterator[None]:
    """Refuse in the words of the node's config, where a round breaks the settings or they cannot be used."""
    try:
        yield
    except MessageError as error:
        raise Refusal(in_node_config(error)) from error
    except (ValueError, OSError) as error:
        raise Refusal(f"this node's settings cannot be used: {in_node_config(error)}") from error


def read_settings(node_config: Mapping[str, Any]) -> NodeSettings:
    """Read the node's config. Simulated nodes have none: they share a file, and each gets its own state."""
    # A misspelt name must fail, not switch privacy off, so the net is wider than the prefix.
    own = {name: value for name, value in node_config.items() if name.lower().startswith("hush")}
    if own:
        return _convert(own, Path())
    shared = Path(os.environ.get("FLWR_HOME") or Path.home() / ".flwr").absolute() / SIMULATION_FILE
    if "partition-id" not in node_config or not shared.exists():
        raise Refusal(
            f"this node has no hushgrad settings: give {PREFIX}to and {PREFIX}state in its node config "
            f"or, for a simulation, in {SIMULATION_FILE} in Flower's home folder"
        )
    partition = str(node_config["partition-id"])
    text = shared.read_text(encoding="utf-8").replace("{partition-id}", partition)
    with naming_settings():
        node = _convert(tomllib.loads(text), shared.parent)
    own_state: dict[str, Any] = {"state": node.state / f"partition-{partition}"}
    return _SimulatedSettings(**msgspec.structs.asdict(node) | own_state)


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
