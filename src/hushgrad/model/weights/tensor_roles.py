"""Deciding which tensors are frozen, exact or tied, from what the user declares and what the model shows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Self, TypeAlias

from hushgrad.model.weights.arrays import FLOATS, dtype_of, is_array, memory_key
from hushgrad.model.weights.containers import SEPARATOR, is_module
from hushgrad.model.weights.modules import Parts
from hushgrad.model.weights.second_moments import Moments

Names: TypeAlias = Iterable[str | int]


@dataclass(frozen=True)
class Roles:
    """Sets of names. `frozen` includes the `constants`, and `exact` the `statistics` that are not frozen.

    `resting` are the statistics of layers in `eval()`.
    `sources` maps each tied copy to the tensor that travels for it.
    """

    frozen: frozenset[str]
    constants: frozenset[str]
    exact: frozenset[str]
    statistics: frozenset[str]
    fragile: frozenset[str]
    sources: Mapping[str, str]
    resting: frozenset[str]

    @classmethod
    def of(
        cls, model: Any, tensors: Mapping[str, Any], frozen: Names, exact: Names, tied: Mapping[str, str]
    ) -> Self:
        sources = _tie_sources(tensors, tied)

        def with_copies(names: Iterable[str]) -> frozenset[str]:
            holders = {sources.get(name, name) for name in names}
            return frozenset(holders | {copy for copy, source in sources.items() if source in holders})

        still = with_copies(_matching("frozen", frozen, tensors))
        lossless = with_copies(_matching("exact", exact, tensors))
        moments = Moments.of(tensors)
        statistics, constants = moments.variances | moments.means, frozenset[str]()
        resting = frozenset[str]()
        if is_module(model):
            parts = Parts.of(model)
            statistics = parts.statistics
            constants = with_copies(parts.constants) - with_copies(statistics) - lossless - still
            resting = with_copies(parts.resting) - lossless - still
            still |= constants | parts.fixed
        still |= {name for name, entry in tensors.items() if _is_empty(entry)}
        statistics = with_copies(statistics) - still
        lossless |= statistics
        return cls(still, constants, lossless, statistics, moments.fragile - lossless, sources, resting)


def _is_empty(entry: Any) -> bool:
    """None and empty containers only mark a place in a tree, as in an optimiser's state."""
    return entry is None or (isinstance(entry, list | tuple | Mapping) and not entry)


def _matching(setting: str, patterns: Names, tensors: Mapping[str, Any]) -> set[str]:
    """A pattern that names a nested container stands for all that it holds."""
    names: set[str] = set()
    for pattern in map(str, [patterns] if isinstance(patterns, str) else patterns):
        found = (
            [pattern]
            if pattern in tensors
            else [n for n in tensors if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}{SEPARATOR}*")]
        )
        if not found:
            raise ValueError(f"`{setting}` names {pattern!r}, which matches no tensor of the model")
        names.update(found)
    return names


def _tie_sources(tensors: Mapping[str, Any], declared: Mapping[str, str]) -> dict[str, str]:
    """Map each tied copy to the first name, in sorted order, of the tensors that it is tied to."""
    holders: dict[Any, set[str]] = {}
    groups = {
        name: holders.setdefault(memory_key(tensor) if dtype_of(tensor) in FLOATS else name, set())
        for name, tensor in tensors.items()
    }
    for name, group in groups.items():
        group.add(name)
    for copy, source in declared.items():
        pair: list[Any] = [tensors.get(copy), tensors.get(source)]
        if not all(map(is_array, pair)) or len({(tuple(t.shape), dtype_of(t)) for t in pair}) != 1:
            raise ValueError(f"tied tensors {copy!r} and {source!r} must exist, with one shape and dtype")
        merged = groups[copy] | groups[source]
        groups.update(dict.fromkeys(merged, merged))
    return {name: min(group) for name, group in groups.items() if name != min(group)}
