"""The names, shapes and dtypes of a model, and which of its tensors travel."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np

from hushgrad.base.buffers import I64
from hushgrad.model.weights.arrays import (
    DTYPES,
    FLOATS,
    INTEGERS,
    OPAQUE,
    device_of,
    dtype_of,
    is_sparse,
    numpy_dtype,
    unsupported,
)
from hushgrad.model.weights.containers import Container, Tree, contain, flatten
from hushgrad.model.weights.tensor_roles import Names as Names
from hushgrad.model.weights.tensor_roles import Roles

Role: TypeAlias = Literal["coded", "exact", "frozen", "tied", "integer"]

MAX_ENTRIES = 100_000
MAX_SENT_VALUES = 2**31 - 2  # in one payload
MAX_VALUES = 2**37
MAX_DIMENSIONS = 32
_STORED_INTEGER_ROLE = "whole"  # the format's word for an entry of integers or booleans
_STORED_CONSTANT_ROLE = "constant"


@dataclass(frozen=True)
class Entry:
    """One tensor. `source` names the entry that a tied one repeats.

    A `constant` is a frozen entry that nobody declared so: a module's buffer that is no statistic.
    """

    name: str
    shape: tuple[int, ...]
    dtype: str
    role: Role = "coded"
    source: str | None = None
    constant: bool = False

    @classmethod
    def of(cls, name: str, tensor: Any, roles: Roles) -> Self:
        dtype = dtype_of(tensor)
        if is_sparse(tensor) and (name in roles.frozen or dtype in INTEGERS):
            return cls(name, (), OPAQUE, "frozen", constant=name in roles.constants)
        shape = () if dtype == OPAQUE else tuple(map(int, tensor.shape))
        if dtype in INTEGERS:
            return cls(name, shape, dtype, "integer")
        if name in roles.frozen:
            return cls(name, shape, dtype, "frozen", constant=name in roles.constants)
        if dtype not in FLOATS:
            raise unsupported(name, tensor)
        if name in roles.sources:
            return cls(name, shape, dtype, "tied", roles.sources[name])
        return cls(name, shape, dtype, "exact" if name in roles.exact else "coded")

    @classmethod
    def from_row(cls, row: Any) -> Self:
        role: Any
        name, shape, dtype, role, source = row
        constant = role == _STORED_CONSTANT_ROLE
        if constant or role == _STORED_INTEGER_ROLE:
            role = "frozen" if constant else "integer"
        return cls(name, tuple(shape), dtype, role, source, constant)

    @property
    def row(self) -> list[Any]:
        """The entry as a round stores it."""
        role = _STORED_INTEGER_ROLE if self.role == "integer" else self.role
        role = _STORED_CONSTANT_ROLE if self.constant else role
        return [self.name, self.shape, self.dtype, role, self.source]

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def holder(self) -> str:
        """The name under which this entry's values are kept."""
        return self.name if self.source is None else self.source

    @property
    def nbytes(self) -> int:
        return 0 if self.dtype == OPAQUE else self.size * numpy_dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Layout:
    """A model's entries in its own order, and the `tree` of its containers unless that is a flat one.

    The rest is known only where the model itself was seen: the `devices` that its arrays live on, its
    `opaque` entries, which entries are `statistics`, which are `fragile` (see `guarded`), and which are
    `resting` (see `at_rest`).
    """

    container: Container
    entries: tuple[Entry, ...]
    devices: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    tree: Tree | None = field(default=None, repr=False)
    opaque: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    statistics: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    fragile: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    resting: frozenset[str] = field(default=frozenset(), compare=False, repr=False)

    @classmethod
    def of(
        cls, like: Any, frozen: Names = (), exact: Names = (), tied: Mapping[str, str] | None = None
    ) -> Self:
        """Describe `like`. `frozen` and `exact` hold names or shell patterns; `tied` maps copy to source."""
        container, tensors, tree = flatten(like)
        roles = Roles.of(like, tensors, frozen, exact, tied or {})
        entries = tuple(Entry.of(name, tensor, roles) for name, tensor in tensors.items())
        devices = {e.name: device_of(tensors[e.name]) for e in entries if e.dtype != OPAQUE}
        opaque = {name: tensor for name, tensor in tensors.items() if name not in devices}
        kinds = roles.statistics, roles.fragile, roles.resting
        return cls(container, entries, devices, tree, opaque, *kinds).checked()

    def at_rest(self) -> Self:
        """This layout with the statistics of layers in `eval()` as constants, which never travel."""
        if not self.resting:
            return self
        entries = tuple(
            replace(e, role="frozen", source=None, constant=True) if e.name in self.resting else e
            for e in self.entries
        )
        statistics = self.statistics - self.resting
        return replace(self, entries=entries, statistics=statistics, resting=frozenset()).checked()

    def guarded(self, guard: bool = True) -> Self:
        """This layout with its `fragile` tensors exact, since errors could spoil a statistic; or coded."""
        now: Role = "exact" if guard else "coded"
        names = self.fragile & {entry.name for entry in self.sent if entry.role != now}
        entries = tuple(replace(e, role=now) if e.name in names else e for e in self.entries)
        return replace(self, entries=entries) if names else self

    @classmethod
    def from_json(cls, fields: Any) -> Self:
        """The inverse of `json`. Anything malformed raises ValueError, TypeError or KeyError."""
        entries = tuple(map(Entry.from_row, fields["entries"]))
        tree = Tree.from_json(fields["tree"]) if "tree" in fields else None
        layout = cls(fields["container"], entries, tree=tree)
        if tree and list(tree.names()) != [entry.name for entry in entries]:
            raise ValueError("the layout's tree does not hold its entries")
        if layout.container not in get_args(Container) or len(layout.by_name) != len(entries):
            raise ValueError("the layout has an unknown container or a repeated name")
        if layout.container == "array" and len(entries) != 1:
            raise ValueError("the layout of a single array must have one entry")
        for entry in entries:
            if not layout._well_formed(entry):
                raise ValueError(f"the entry {entry.name!r} is malformed")
        return layout.checked()

    def _well_formed(self, entry: Entry) -> bool:
        source = None if entry.source is None else self.by_name.get(entry.source)
        return (
            isinstance(entry.name, str)
            and len(entry.shape) <= MAX_DIMENSIONS
            and all(type(length) is int and length >= 0 for length in entry.shape)
            and math.prod(max(length, 1) for length in entry.shape) <= MAX_VALUES
            and (entry.dtype in DTYPES or entry.dtype == OPAQUE)
            and entry.role in get_args(Role)
            and (entry.role == "integer") == (entry.dtype in INTEGERS)
            and (entry.dtype in FLOATS or entry.role in ("integer", "frozen"))
            and (
                entry.source is None
                if entry.role != "tied"
                else source is not None
                and source.role in ("coded", "exact")
                and (source.shape, source.dtype) == (entry.shape, entry.dtype)
            )
        )

    def checked(self) -> Self:
        """Refuse a model that is empty or past the limits."""
        if len(self.entries) > MAX_ENTRIES:
            raise ValueError(f"the model has {len(self.entries):,} tensors; the limit is {MAX_ENTRIES:,}")
        if sum(entry.size for entry in self.entries) > MAX_VALUES:
            raise ValueError(f"the model passes the limit of {MAX_VALUES:,} values")
        if not self.size:
            raise ValueError("the model has no floating-point values to send, or all of them are frozen")
        return self

    @cached_property
    def json(self) -> str:
        fields = {"container": self.container, "entries": [entry.row for entry in self.entries]}
        return json.dumps(fields | ({"tree": self.tree.json} if self.tree else {}), separators=(",", ":"))

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two layouts exactly when a residual of one fits the other."""
        shapes = [[entry.name, entry.shape] for entry in self.coded]
        return hashlib.sha256(json.dumps(shapes).encode()).hexdigest()[:32]

    @cached_property
    def by_name(self) -> dict[str, Entry]:
        return {entry.name: entry for entry in self.entries}

    def with_role(self, role: Role) -> tuple[Entry, ...]:
        entries = [entry for entry in self.entries if entry.role == role]
        # Sorted names keep a stored residual valid when a mapping is reordered.
        return tuple(sorted(entries, key=lambda e: e.name) if self.container == "mapping" else entries)

    @cached_property
    def coded(self) -> tuple[Entry, ...]:
        return self.with_role("coded")

    @cached_property
    def exact(self) -> tuple[Entry, ...]:
        return self.with_role("exact")

    @cached_property
    def tied(self) -> tuple[Entry, ...]:
        return self.with_role("tied")

    @cached_property
    def sent(self) -> tuple[Entry, ...]:
        """The entries that travel, in wire order."""
        return self.coded + self.exact

    @cached_property
    def stored(self) -> tuple[Entry, ...]:
        """The entries that hold the model's values: all arrays but the tied copies."""
        return tuple(entry for entry in self.entries if entry.role != "tied" and entry.dtype != OPAQUE)

    @cached_property
    def constants(self) -> tuple[str, ...]:
        return tuple(entry.name for entry in self.entries if entry.constant)

    @cached_property
    def bounds(self) -> I64:
        """Entry `i` of `sent` covers `bounds[i]:bounds[i + 1]` of the flat update."""
        return np.cumsum([0, *(entry.size for entry in self.sent)], dtype=np.int64)

    @cached_property
    def coded_bounds(self) -> I64:
        return self.bounds[: len(self.coded) + 1]

    @cached_property
    def size(self) -> int:
        return sum(entry.size for entry in self.sent)

    @cached_property
    def coded_size(self) -> int:
        return sum(entry.size for entry in self.coded)

    @cached_property
    def exact_bytes(self) -> int:
        return sum(entry.nbytes for entry in self.exact)

    @cached_property
    def exact_part(self) -> "Layout":
        """The layout of the exact entries alone."""
        return Layout("list", self.exact)

    def contain(self, tensors: Mapping[str, Any]) -> Any:
        """Put one tensor per entry into the model's own kind of container."""
        return contain(self.container, {entry.name: tensors[entry.name] for entry in self.entries}, self.tree)
