"""The containers that hold a model's tensors: taking them apart by name, and building them again."""

import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias

from hushgrad.errors import UpdateError
from hushgrad.model.weights.arrays import is_array

Container: TypeAlias = Literal["array", "list", "mapping"]

SEPARATOR = "/"
_KINDS: dict[str, type] = {"dict": dict, "list": list, "tuple": tuple}
# What DistributedDataParallel, Opacus and torch.compile put into the names of the module that they wrap.
_WRAPPERS = ("module", "_module", "_orig_mod")


@dataclass(frozen=True)
class Tree:
    """One container, with a branch for each key: another tree, or None for an entry.

    `own_type`, such as a named tuple's, is known only where the model itself was seen.
    """

    kind: str
    branches: tuple[tuple[str | int, "Tree | None"], ...]
    own_type: Any = field(default=None, compare=False)

    @classmethod
    def from_json(cls, fields: Any) -> Self:
        kind, branches = fields
        if kind not in _KINDS or not all(type(key) in (str, int) for key, _ in branches):
            raise ValueError("the layout's tree is malformed")
        return cls(kind, tuple((key, None if sub is None else cls.from_json(sub)) for key, sub in branches))

    @property
    def json(self) -> list[Any]:
        return [self.kind, [[key, branch and branch.json] for key, branch in self.branches]]

    def names(self, prefix: str = "") -> Iterator[str]:
        for key, branch in self.branches:
            yield from branch.names(f"{prefix}{key}{SEPARATOR}") if branch else [f"{prefix}{key}"]

    def fill(self, tensors: Iterator[Any]) -> Any:
        """The container again, around the next of `tensors`."""
        items = {key: branch.fill(tensors) if branch else next(tensors) for key, branch in self.branches}
        if self.kind == "dict":
            return self.own_type(items) if self.own_type else items
        return self.own_type(*items.values()) if self.own_type else _KINDS[self.kind](items.values())


def is_module(model: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(model, torch.nn.Module)


def flatten(model: Any) -> tuple[Container, Mapping[str, Any], Tree | None]:
    """A model's entries by name, and its tree unless it is a single array, a flat list or a flat mapping.

    A list's names are its indices, and a nested entry's name is its path. A module stands for its state dict.
    """
    if is_module(model):
        model = model.state_dict(keep_vars=True)
    if not isinstance(model, Mapping | list | tuple):
        if is_array(model):
            return "array", {"0": model}, None
        raise UpdateError(
            "expected an array, a PyTorch module, or a list or mapping of arrays "
            f"(such as a state dict), not this {type(model).__name__}"
        )
    tensors: dict[str, Any] = {}
    tree = _gather(model, "", tensors)
    if isinstance(model, Mapping):
        flat = all(branch is None and isinstance(key, str) for key, branch in tree.branches)
        return "mapping", tensors, None if flat else tree
    flat = tree.kind == "list" and not any(branch for _, branch in tree.branches)
    return "list", tensors, None if flat else tree


def contain(container: Container, tensors: dict[str, Any], tree: Tree | None) -> Any:
    """The inverse of `flatten`."""
    if tree:
        return tree.fill(iter(tensors.values()))
    if container == "mapping":
        return tensors
    listed = list(tensors.values())
    return listed if container == "list" else listed[0]


def _gather(node: Any, prefix: str, tensors: dict[str, Any]) -> Tree:
    branches = []
    for key, child in _items(node):
        name, branch = f"{prefix}{key}", None
        if type(key) not in (str, int):
            raise UpdateError(f"the key {key!r} is a {type(key).__name__}; name tensors by text or integers")
        if _holds_arrays(child):
            branch = _gather(child, name + SEPARATOR, tensors)
        elif name in tensors:
            raise UpdateError(f"two entries have the name {name!r}")
        else:
            tensors[name] = child
        branches.append((key, branch))
    if isinstance(node, Mapping):
        return Tree("dict", tuple(branches), None if isinstance(node, dict) else type(node))
    kind = "list" if isinstance(node, list) else "tuple"
    return Tree(kind, tuple(branches), type(node) if hasattr(node, "_fields") else None)


def _items(node: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(node, Mapping):
        return ((str.__str__(key) if isinstance(key, str) else key, child) for key, child in node.items())
    return zip(getattr(node, "_fields", range(len(node))), node, strict=True)


def _holds_arrays(node: Any) -> bool:
    """A container with no array in it, such as a module's extra state, counts as one entry."""
    if not isinstance(node, list | tuple | Mapping):
        return False
    return any(is_array(child) or _holds_arrays(child) for _, child in _items(node))


def prefix_fault(sides: Mapping[str, Collection[str]]) -> str | None:
    """Words for two sets of names that differ by a prefix, or None. Each set has a label for its key."""
    first, second = sides
    for longer, shorter in (first, second), (second, first):
        extra = [name for name in sides[longer] if name not in sides[shorter]]
        missing = {name for name in sides[shorter] if name not in sides[longer]}
        if found := _surplus(extra, missing):
            prefix, name, bare = found
            return (
                f"names in {longer} carry the prefix {prefix!r}, unlike those in {shorter} ({name!r} against "
                f"{bare!r}); use the same model on both sides, without a wrapper around it"
            )
    return None


def _surplus(extra: list[str], missing: set[str]) -> tuple[str, str, str] | None:
    """A prefix, an extra name, and the missing name that it is without that prefix."""
    for name in extra:
        parts = name.split(".")
        wrappers = "".join(f"{part}." for part in parts[:-1] if part in _WRAPPERS)
        candidates = {".".join(parts[:cut]) + ".": ".".join(parts[cut:]) for cut in range(1, len(parts))}
        candidates[wrappers] = ".".join(part for part in parts if part not in _WRAPPERS)
        for prefix, bare in candidates.items():
            if bare in missing:
                return prefix, name, bare
    return None
