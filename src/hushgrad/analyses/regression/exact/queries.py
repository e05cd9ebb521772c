"""What a site sends without an epsilon: counts once, and then its likelihood at each of Newton's steps."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from weakref import WeakKeyDictionary

import numpy as np
from msgspec import Struct

from hushgrad.analyses.counting.suppression import is_small
from hushgrad.analyses.query import Query
from hushgrad.analyses.regression.exact.cox import RiskSets
from hushgrad.analyses.regression.exact.likelihood import Likelihood, generalised_linear
from hushgrad.analyses.regression.model import Model
from hushgrad.analyses.regression.terms import Coefficient
from hushgrad.base.buffers import F64, I64, Array
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows

# A secure sum holds about 1e18. Only a step that overshoots wildly comes near this, and it is not taken.
_LARGEST = 1e15
_SCALARS = 11


class _OfWholeSites(Query):
    """A sum that no person has a vector of their own in, so it cannot be asked under an epsilon."""

    norm = 1.0

    def batches(self, rows: Rows, site: int, people: int) -> Iterator[F64]:
        raise ValueError("a regression without an epsilon needs each site's rows together")


class Counts(Struct, frozen=True, kw_only=True):
    """Over all sites.

    Attributes:
        rows: The complete rows.
        left_out: The others.
        people: Those who have a complete row.
        sites: Those that have one.
        events: The sum of the outcome, or 0 for a linear model.
        exposure: The sum of the exposure, where a shared intercept needs it.
        rarer_outcome: The people who have an event or count, or who have none if that matters and is rarer.
        people_left_out: Those who have no complete row.
        safe_events: Whether `events` gives away no small count, among these rows or those left out.
        rarest_levels: For each coefficient, the people in the smallest of the groups that it compares.
    """

    rows: int
    left_out: int
    people: int
    sites: int
    events: float
    exposure: float
    rarer_outcome: int
    people_left_out: int
    safe_events: bool
    rarest_levels: list[int]


@dataclass
class CountsQuery(_OfWholeSites):
    """The `Counts`. For each term, the people are counted in every combination of its categories' levels."""

    model: Model

    @property
    def _tables(self) -> list[dict[str, int]]:
        levels, groups = self.model.terms.levels, self.model.terms.groups
        return [{name: len(levels[name]) for name in group if name in levels} for group in groups]

    @property
    def size(self) -> int:
        return _SCALARS + sum(math.prod(table.values()) for table in self._tables)

    def total(self, rows: Rows, site: int) -> F64:
        model, observed = self.model, self.model.observed(rows)
        kept = observed.complete
        persons, outcome = rows.persons[kept], observed.outcome[kept]

        def people(cells: Array, count: int) -> Array:
            once = cells if len(rows) == len(rows.people) else np.unique(persons * count + cells) % count
            return np.bincount(once, minlength=count)

        events = 0 if model.family == "linear" else outcome.sum()
        exposure = observed.exposure[kept].clip(0, _LARGEST).sum() if model.has_intercept else 0
        sums = [events, exposure, kept.sum(), (~kept).sum(), len(_firsts(persons)), len(rows.people)]
        parts = [np.array([*sums, kept.any(), *np.bincount(observed.positive[~kept], minlength=2)])]
        parts.append(people((outcome > 0) | (model.family == "linear"), 2))
        for table in self._tables:
            cells = np.zeros(len(persons), np.int64)
            for name, count in table.items():
                cells = cells * count + observed.values[name][kept]
            parts.append(people(cells, math.prod(table.values())))
        return np.concatenate(parts, dtype=np.float64).clip(0, _LARGEST)

    def counts(self, total: F64) -> Counts:
        rows, left_out, people, everyone, sites, *by_outcome = map(round, total[2:_SCALARS].tolist())
        without, with_outcome = by_outcome[2:]
        cells = np.split(
            total[_SCALARS:], np.cumsum([math.prod(table.values()) for table in self._tables])[:-1]
        )
        rarer = min(with_outcome, without) if self.model.family == "logistic" else with_outcome

        def rarest(coefficient: Coefficient) -> int:
            # With an interaction, a main effect compares people at the other columns' references.
            levels, least = dict(coefficient), people
            for group, table, counts in zip(self.model.terms.groups, self._tables, cells, strict=True):
                if levels.keys() <= set(group):
                    corners = product(*({0, levels.get(name) or 0} for name in table))
                    least = min(least, *(counts.reshape([*table.values()])[corner] for corner in corners))
            return int(least + 0.5)

        return Counts(
            rows=rows,
            left_out=left_out,
            people=people,
            sites=sites,
            events=float(total[0]),
            exposure=float(total[1]),
            rarer_outcome=rarer,
            people_left_out=everyone - people,
            safe_events=not is_small(np.array(by_outcome)).any(),
            rarest_levels=[rarest(each) for each in self.model.terms.coefficients],
        )


class Evaluation(Struct, frozen=True):
    """The summed `Likelihood` at a `point`. The `meat` is the sum of each person's score times itself."""

    point: np.ndarray
    value: float
    pearson: float
    score: np.ndarray
    information: np.ndarray
    meat: np.ndarray


class _Complete:
    """A site's complete rows, as every step of a fit needs them."""

    def __init__(self, model: Model, statistics: Statistics, rows: Rows) -> None:
        observed, self._model = model.observed(rows), model
        kept = slice(None) if observed.complete.all() else observed.complete
        values = {name: each[kept] for name, each in observed.values.items()}
        self.design, self.firsts = model.terms.design(values, statistics), _firsts(rows.persons[kept])
        self._outcome = model.response(observed, statistics)[kept]
        if model.family == "cox":
            self.design -= self.design.sum(axis=0) / max(len(self.design), 1)
            self._sets = RiskSets(self._outcome, observed.entry[kept], observed.time[kept])
        else:
            self._offsets = np.log(observed.exposure[kept])

    def likelihood(self, predictor: F64) -> Likelihood:
        if self._model.family == "cox":
            return self._sets.likelihood(self.design, predictor, self._model.clustered)
        return generalised_linear(self._model, self.design, self._outcome, predictor + self._offsets)


# For each table, the last fit that it was asked about.
_complete: WeakKeyDictionary[Rows, tuple[object, _Complete]] = WeakKeyDictionary()


def _firsts(persons: I64) -> I64:
    return np.flatnonzero(np.diff(persons, prepend=-1))


@dataclass
class LikelihoodQuery(_OfWholeSites):
    """An `Evaluation` at each of a few `points`. The meat is 0 unless the study names a `person`."""

    model: Model
    statistics: Statistics
    points: F64

    @property
    def size(self) -> int:
        count, width = len(self.points), len(self.points.T)
        return count * (2 + width + 2 * math.comb(width + 1, 2))

    def total(self, rows: Rows, site: int) -> F64:
        fit = self.model.settings, self.model.schema, self.statistics.columns
        if _complete.get(rows, [None])[0] != fit:
            _complete.pop(rows, None)
            _complete[rows] = fit, _Complete(self.model, self.statistics, rows)
        own = _complete[rows][1]
        upper, parts = np.triu_indices(own.design.shape[1]), []
        with np.errstate(all="ignore"):
            for found in map(own.likelihood, self.points @ own.design.T):
                by_person = (
                    own.design[:0] if found.scores is None else np.add.reduceat(found.scores, own.firsts)
                )
                matrices = found.information[upper], (by_person.T @ by_person)[upper]
                parts += [np.array([found.value, found.pearson]), found.score, *matrices]
        sums: F64 = np.nan_to_num(np.concatenate(parts), nan=-_LARGEST)
        return sums.clip(-_LARGEST, _LARGEST)

    def evaluations(self, total: F64) -> Iterator[Evaluation]:
        width = self.points.shape[1]
        rows, columns = np.triu_indices(width)
        for point, sums in zip(self.points, np.split(total, len(self.points)), strict=True):
            matrices = np.zeros((2, width, width))
            matrices[:, rows, columns] = matrices[:, columns, rows] = sums[2 + width :].reshape(2, -1)
            yield Evaluation(point, float(sums[0]), float(sums[1]), sums[2 : 2 + width], *matrices)
