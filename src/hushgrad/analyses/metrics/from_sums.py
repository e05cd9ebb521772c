"""Scores from nothing but histograms of the test people, by their predictions and their outcomes."""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import NamedTuple, TypeAlias

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Total
from hushgrad.analyses.counting.grouping import Groups
from hushgrad.analyses.counting.histograms import Encoding, Histogram, Histograms, cumulative_encoding
from hushgrad.analyses.counting.suppression import withheld_cells
from hushgrad.analyses.metrics.delta_method import Cells
from hushgrad.analyses.metrics.grid import LEAST_SIGNAL, Grid, Rough
from hushgrad.analyses.metrics.scores import Metrics
from hushgrad.analyses.query import Entry
from hushgrad.base.buffers import F64, Array
from hushgrad.base.rowwise import softmax
from hushgrad.data.rows import Rows

# The subgroups' part of the budget, where there are any.
_SUBGROUPS_SHARE = 0.4
# Under noise each person's vector is dense, and so is the matrix that makes it.
_MOST_NOISY_CELLS = 1600


class Predicted(NamedTuple):
    """A model's outputs beside the task's targets."""

    outputs: F64
    labels: Array


Predict: TypeAlias = Callable[[Rows], Predicted]


def hazards(outputs: Array, causes: int) -> F64:
    """For each row, cause and interval, the chance of that event for someone still at risk."""
    odds = outputs.reshape(len(outputs), causes, outputs.shape[1] // causes).transpose(0, 2, 1)
    with_none = np.concatenate([odds, np.zeros_like(odds[..., :1])], axis=2)
    chances = softmax(with_none.reshape(-1, causes + 1)).reshape(with_none.shape)
    return chances[..., :-1].transpose(0, 2, 1)


def risks(outputs: F64, causes: int) -> F64:
    """The cumulative incidence of the event by the end of each interval."""
    return _incidence(hazards(outputs, causes))


def _incidence(rates: F64) -> F64:
    """Aalen and Johansen's sum, from hazards by cause (the event first) and interval."""
    free = np.cumprod(1 - rates.sum(1), axis=1)
    before = np.concatenate([np.ones_like(free[:, :1]), free[:, :-1]], axis=1)
    return np.asarray((before * rates[:, 0]).cumsum(axis=1))


class Shape(NamedTuple):
    """That of one histogram, with its `share` and `norm` as in `Histogram`."""

    series: int
    outcomes: int
    predictions: int
    share: float = 1.0
    norm: float = 1.0


@dataclass(frozen=True, kw_only=True)
class MetricSums(Histograms):
    """Some histograms of all the test people, and the first of them again for each subgroup.

    Attributes:
        grid: Where the cells are, as `placed` found. Without one they are fixed, and coarser.
        noisy: Whether the sum will carry noise, so that the histograms are encoded to bear it.
        subgroups: The columns by which the scores are broken down.
    """

    predict: Predict
    grid: Grid | None = None
    noisy: bool = False
    subgroups: Sequence[Groups] = ()

    def rough(self) -> Histograms:
        """The sum from which the cells are placed."""
        frames, values = self._frames(), lru_cache(1)(self._rough_values)

        def entries(index: int, rows: Rows) -> list[Entry]:
            return [Entry(np.searchsorted(frames[index], each), share) for each, share in values(rows)[index]]

        return Histograms(
            [
                Histogram(1, len(frame) + 1, partial(entries, index), self._encoding(1, len(frame) + 1))
                for index, frame in enumerate(frames)
            ]
        )

    def placed(self, total: Total) -> Grid | None:
        """From the sum of `rough`. None if that is mostly noise."""
        roughs = list(map(Rough, self.rough().read(total), self._frames()))
        return self._placed(*roughs) if all(each.holds(LEAST_SIGNAL) for each in roughs) else None

    def metrics(self, total: F64, deviation: float, counted: bool = True) -> Metrics:
        """`deviation` is that of the noise in each value. Unless `counted`, the total is not of people."""
        shapes, counts = self._shapes(), self.read(Total({"sums": total}, deviation))
        everyone = [Cells(each, shape.outcomes) for each, shape in zip(counts, shapes, strict=False)]

        def scored(tables: Sequence[Cells], detailed: bool) -> Metrics:
            if not tables[0].visible(people := self._people(tables[0])):
                return Metrics(scores={}, noisy=deviation > 0)
            metrics = self._scored(tables, detailed)
            return structs.replace(metrics, people=tables[0].count(people) if counted else None)

        subgroups = {}
        with np.errstate(all="ignore"):
            for groups, each in zip(self.subgroups, counts[len(shapes) :], strict=True):
                parts = Cells(each, shapes[0].outcomes).split(len(groups))
                withheld = self._withheld(everyone[0], parts)
                for name, part, hidden in zip(groups.names, parts, withheld, strict=False):
                    metrics = Metrics(scores={}, noisy=False) if hidden else scored([part], False)
                    subgroups[f"{groups.by}={name}"] = metrics
            return structs.replace(scored(everyone, True), subgroups=subgroups)

    @abstractmethod
    def _frames(self) -> list[F64]:
        """The edges of each rough histogram."""

    @abstractmethod
    def _rough_values(self, rows: Rows) -> list[list[tuple[F64, float]]]:
        """For each rough histogram, the rows' values, with weights that add up to 1."""

    @abstractmethod
    def _placed(self, *roughs: Rough) -> Grid: ...

    @abstractmethod
    def _shapes(self) -> list[Shape]:
        """Their shares add up to 1. Raises ValueError for a bad grid."""

    @abstractmethod
    def _entries(self, rows: Rows) -> list[list[Entry]]:
        """Each histogram's."""

    @abstractmethod
    def _scored(self, tables: Sequence[Cells], detailed: bool) -> Metrics:
        """A subgroup has only the first table, and is not `detailed`."""

    def _people(self, cells: Cells) -> F64 | float:
        """The weights that count each person once in the first table."""
        return 1.0

    def _kinds(self, cells: Cells) -> list[float]:
        """The counts that the first table's scores give away."""
        return [cells.count()]

    def _fineness(self, people: float, exact: int, root: float, least: int, most: int) -> int:
        """The cells' bias must stay under the sampling error, which falls as the root of the people."""
        return int(np.clip(root * math.sqrt(people), least, most)) if self.noisy else exact

    def _withheld(self, everyone: Cells, parts: Sequence[Cells]) -> Array:
        """The subgroups that would show a small count, or give one away, if only of those in none of them."""
        if everyone.noisy:
            return np.zeros(len(parts), bool)
        counts = np.array([self._kinds(part) for part in parts])
        rest = (self._kinds(everyone) - counts.sum(0)).round(2)
        return np.asarray(withheld_cells(np.vstack([counts, rest])).any(1))

    def _encoding(self, outcomes: int, predictions: int) -> Encoding | None:
        if self.noisy and outcomes * predictions > _MOST_NOISY_CELLS:
            raise ValueError(f"a noisy histogram has at most {_MOST_NOISY_CELLS:,} cells")
        return _encoding(outcomes, predictions) if self.noisy else None

    @cached_property
    def _histograms(self) -> Sequence[Histogram]:  # type: ignore[override]
        entries, shapes = lru_cache(1)(self._entries), self._shapes()
        whole = 1 - _SUBGROUPS_SHARE * bool(self.subgroups)

        def own(index: int, rows: Rows) -> list[Entry]:
            return entries(rows)[index]

        def by_group(groups: Groups, rows: Rows) -> list[Entry]:
            group = groups.indices(rows)
            start = group.clip(0) * math.prod(shapes[0][:3])
            grouped = (group >= 0).astype(np.float64)
            return [Entry(start + each.indices, each.values * grouped) for each in own(0, rows)]

        found = [
            Histogram(series, t * k, partial(own, index), self._encoding(t, k), None, share * whole, norm)
            for index, (series, t, k, share, norm) in enumerate(shapes)
        ]
        found += [
            replace(
                found[0],
                series=len(groups) * shapes[0].series,
                entries=partial(by_group, groups),
                share=_SUBGROUPS_SHARE / len(self.subgroups),
            )
            for groups in self.subgroups
        ]
        return found if self.noisy else [replace(each, share=each.norm**2) for each in found]


@lru_cache(16)
def _encoding(outcomes: int, predictions: int) -> Encoding:
    """Every score is a smooth sum over the cells, so an encoding for running totals suits each axis."""
    parts = zip(*(cumulative_encoding(cells, 0.5) for cells in (outcomes, predictions)), strict=True)
    return Encoding(*(np.asarray(np.kron(*pair), np.float64) for pair in parts))
