"""The names, shapes and dtypes of a model, and which of its tensors travel."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np

from hushgrad.base.buffers import I64
from hushgrad.errors import UpdateError
from hushgrad.model.arrays import DTYPES, FLOATS, device_of, dtype_name, is_array, memory_key, numpy_dtype

Container: TypeAlias = Literal["array", "list", "mapping"]
Role: TypeAlias = Literal["coded", "exact", "frozen", "tied", "integer"]
Names: TypeAlias = Iterable[str | int]

MAX_ENTRIES = 100_000
MAX_SENT_VALUES = 2**31 - 2
MAX_VALUES = 2**37
MAX_DIMENSIONS = 32
_STORED_INTEGER_ROLE = "whole"  # the format's word for an entry of integers or booleans
_STATISTICS = ("running_mean", "running_var", "moving_mean", "moving_variance")


@dataclass(frozen=True)
class Entry:
    """One tensor. `source` names the entry that a tied one repeats."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    role: Role = "coded"
    source: str | None = None

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def holder(self) -> str:
        """The name under which this entry's values are kept."""
        return self.name if self.source is None else self.source

    @property
    def nbytes(self) -> int:
        return self.size * numpy_dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Layout:
    """A model's entries in its own order. `devices` says, locally, which of them are PyTorch tensors."""

    container: Container
    entries: tuple[Entry, ...]
    devices: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(
        cls, like: Any, frozen: Names = (), exact: Names = (), tied: Mapping[str, str] | None = None
    ) -> Self:
        """Describe `like`. `frozen` and `exact` hold names or shell patterns; `tied` maps copy to source."""
        container, tensors = name_tensors(like)
        entries = {name: _entry(name, tensor) for name, tensor in tensors.items()}
        sources = _tie_sources(tensors, entries, tied or {})
        frozen_names = {sources.get(name, name) for name in _matching("frozen", frozen, entries)}
        exact_names = {sources.get(name, name) for name in _matching("exact", exact, entries)}
        exact_names |= _statistics(container, list(entries.values()))
        for name, entry in entries.items():
            if entry.role == "integer":
                continue
            if sources.get(name, name) in frozen_names:
                entries[name] = replace(entry, role="frozen")
            elif name in sources:
                entries[name] = replace(entry, role="tied", source=sources[name])
            elif name in exact_names:
                entries[name] = replace(entry, role="exact")
        devices = {name: device_of(tensor) for name, tensor in tensors.items()}
        return cls(container, tuple(entries.values()), devices).checked()

    @classmethod
    def from_json(cls, fields: Any) -> Self:
        """The inverse of `json`. Anything malformed raises ValueError, TypeError or KeyError."""
        entries = tuple(
            Entry(name, tuple(shape), dtype, "integer" if role == _STORED_INTEGER_ROLE else role, source)
            for name, shape, dtype, role, source in fields["entries"]
        )
        layout = cls(fields["container"], entries)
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
            and entry.dtype in DTYPES
            and entry.role in get_args(Role)
            and (entry.role == "integer") == (entry.dtype not in FLOATS)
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
        if self.size > MAX_SENT_VALUES or sum(entry.size for entry in self.entries) > MAX_VALUES:
            raise ValueError(
                f"the model passes the limit of {MAX_SENT_VALUES:,} values sent or {MAX_VALUES:,} in all"
            )
        if not self.size:
            raise ValueError("the model has no floating-point values to send")
        return self

    @cached_property
    def json(self) -> str:
        stored = {"integer": _STORED_INTEGER_ROLE}
        rows = [[e.name, e.shape, e.dtype, stored.get(e.role, e.role), e.source] for e in self.entries]
        return json.dumps({"container": self.container, "entries": rows}, separators=(",", ":"))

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
        """The entries that hold the model's values: all but the tied copies."""
        return tuple(entry for entry in self.entries if entry.role != "tied")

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
        return contain(self.container, {entry.name: tensors[entry.name] for entry in self.entries})


def name_tensors(update: Any) -> tuple[Container, Mapping[str, Any]]:
    """Give each tensor of an array, a list or a mapping its name. A list's names are its indices."""
    if is_array(update):
        return "array", {"0": update}
    if isinstance(update, list | tuple):
        return "list", {str(index): tensor for index, tensor in enumerate(update)}
    if isinstance(update, Mapping) and all(isinstance(name, str) for name in update):
        return "mapping", update
    raise UpdateError(
        "expected an array, a list of arrays or a mapping of text names to arrays "
        f"(such as a state dict), not this {type(update).__name__}"
    )


def contain(container: Container, tensors: dict[str, Any]) -> Any:
    """The inverse of `name_tensors`."""
    if container == "mapping":
        return tensors
    listed = list(tensors.values())
    return listed if container == "list" else listed[0]


def _entry(name: str, tensor: Any) -> Entry:
    dtype = dtype_name(name, tensor)
    return Entry(name, tuple(tensor.shape), dtype, "coded" if dtype in FLOATS else "integer")


def _matching(option: str, patterns: Names, entries: Mapping[str, Entry]) -> set[str]:
    names: set[str] = set()
    for pattern in map(str, [patterns] if isinstance(patterns, str) else patterns):
        found = [pattern] if pattern in entries else [name for name in entries if fnmatchcase(name, pattern)]
        if not found:
            raise ValueError(f"{option} names {pattern!r}, which matches no tensor of the model")
        names.update(found)
    return names


def _tie_sources(
    tensors: Mapping[str, Any], entries: Mapping[str, Entry], declared: Mapping[str, str]
) -> dict[str, str]:
    """Map each tied copy to the first name, in sorted order, of the tensors that it is tied to."""
    holders: dict[Any, set[str]] = {}
    groups = {name: holders.setdefault(memory_key(tensor), set()) for name, tensor in tensors.items()}
    for name, group in groups.items():
        group.add(name)
    for copy, source in declared.items():
        pair = [entries.get(copy), entries.get(source)]
        if None in pair or len({(entry.shape, entry.dtype) for entry in pair if entry}) != 1:
            raise ValueError(f"tied tensors {copy!r} and {source!r} must exist, with one shape and dtype")
        merged = groups[copy] | groups[source]
        groups.update(dict.fromkeys(merged, merged))
    return {name: min(group) for name, group in groups.items() if name != min(group)}


def _statistics(container: Container, entries: list[Entry]) -> set[str]:
    """BatchNorm's running statistics: a lossy codec could turn a variance negative."""
    if container == "mapping":
        return {entry.name for entry in entries if entry.name.removesuffix(":0").endswith(_STATISTICS)}
    # A list has lost its names, but PyTorch's order remains: mean, variance, batch counter.
    return {
        entry.name
        for mean, variance, counter in zip(entries, entries[1:], entries[2:], strict=False)
        if (counter.shape, counter.dtype, len(mean.shape)) == ((), "int64", 1)
        and mean.shape == variance.shape
        for entry in (mean, variance)
    }
