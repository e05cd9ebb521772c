"""A node's own settings, which no server can change."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flwr.supercore.utils import get_flwr_home

from hushgrad.errors import HushgradError

if TYPE_CHECKING:
    from hushgrad.transport.masks import MaskKind

PREFIX = "hushgrad-"
SIMULATION_FILE = "hushgrad-simulation.toml"

_PATH, _TEXT, _NUMBER, _FLAG = "a path", "text", "a number", "true or false"
_KINDS = {
    "state": _PATH,
    "to": _PATH,
    "identity": _PATH,
    "rule-channel": _TEXT,
    "mask": _TEXT,
    "epsilon": _NUMBER,
    "budget": _NUMBER,
    "delta": _NUMBER,
    "share-metrics": _FLAG,
}
_TYPES = {_PATH: (str,), _TEXT: (str,), _NUMBER: (int, float), _FLAG: (bool,)}


class Refusal(HushgradError):
    """The node will not answer, and tells the server why."""


@dataclass(frozen=True)
class NodeSettings:
    state: Path
    to: Path | None = None
    identity: Path | None = None
    rule_channel: str | None = None
    mask: "MaskKind" = "keystream"
    epsilon: float | None = None  # the most that one report may spend
    budget: float | None = None
    delta: float = 0.0
    share_metrics: bool = False

    @property
    def private(self) -> bool:
        return self.epsilon is not None or self.budget is not None


def read_settings(node_config: Mapping[str, Any]) -> NodeSettings:
    """Read `--node-config`. Simulated nodes have none: they share a file, and each gets its own state."""
    # A misspelt name must fail, not switch privacy off, so the net is wider than the prefix.
    own = {name: value for name, value in node_config.items() if name.lower().startswith("hush")}
    if own:
        return NodeSettings(**_fields(own, Path()))
    shared = get_flwr_home().absolute() / SIMULATION_FILE
    if "partition-id" not in node_config or not shared.exists():
        raise Refusal(
            f"this node has no hushgrad settings: give {PREFIX}to and {PREFIX}state in --node-config "
            f"or, for a simulation, in {SIMULATION_FILE} in Flower's home folder"
        )
    fields = _fields(tomllib.loads(shared.read_text(encoding="utf-8")), shared.parent)
    fields["state"] /= f"partition-{node_config['partition-id']}"
    return NodeSettings(**fields)


def _fields(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    fields = {
        name.removeprefix(PREFIX).replace("-", "_"): _checked(name, value, folder)
        for name, value in settings.items()
    }
    if "state" not in fields:
        raise Refusal(f"this node's settings lack {PREFIX}state, the folder for its ledger and residual")
    return fields


def _checked(name: str, value: Any, folder: Path) -> Any:
    kind = _KINDS.get(name.removeprefix(PREFIX)) if name.startswith(PREFIX) else None
    if kind is None:
        known = ", ".join(PREFIX + known for known in _KINDS)
        raise Refusal(f"this node has an unknown setting, {name}; the settings are {known}")
    if type(value) not in _TYPES[kind]:
        raise Refusal(f"this node's {name} must be {kind}")
    if kind != _PATH:
        return value
    path = folder / Path(value).expanduser()
    # Otherwise, starting the node from another folder would start a fresh ledger.
    if not path.is_absolute():
        raise Refusal(f"this node's {name} must be an absolute path")
    return path
