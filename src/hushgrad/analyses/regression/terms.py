"""A model's terms: their names, their standardised columns, and the way back to natural units."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple, TypeAlias

import numpy as np

from hushgrad.base.buffers import F64, Array
from hushgrad.data.preprocess.columns import NumberColumn
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema

MAX_COEFFICIENTS = 200
# In standard deviations. It keeps every sum finite, whatever a cell holds.
_FARTHEST = 1e6
# A level is scaled as if at least this share of people had it.
_LEAST_SHARE = 0.01


class Factor(NamedTuple):
    """A column of numbers, or the indicator of a category's `level`, of which 0 is the reference."""

    column: str
    level: int | None = None


Coefficient: TypeAlias = tuple[Factor, ...]


def standardised(values: F64, centre: float, scale: float, out: F64 | None = None) -> F64:
    with np.errstate(over="ignore"):
        found: F64 = np.subtract(values, centre, out=out)
        found /= scale
    return found.clip(-_FARTHEST, _FARTHEST, out=found)


def centre_and_scale(statistics: Statistics, factor: Factor) -> tuple[float, float]:
    column = statistics.columns[factor.column]
    if isinstance(column, NumberColumn):
        return column.centre, column.scale
    share = column.shares[factor.level or 0]
    return share, indicator_scale(share)


def indicator_scale(share: float) -> float:
    return math.sqrt(max(share * (1 - share), _LEAST_SHARE))


class Terms:
    """The right-hand side of a model. Raises ValueError unless the `terms` fit the schema.

    Attributes:
        groups: Each term's columns: one, or those of an interaction.
        columns: All that the terms use.
        levels: The values of those that are categories.
        coefficients: Each one's factors. The first is the intercept, which has none.
    """

    def __init__(self, terms: Sequence[str], schema: Schema) -> None:
        self.groups = [
            (term,) if term in schema.columns else tuple(part.strip() for part in term.split(":"))
            for term in terms
        ]
        self.columns = list(dict.fromkeys(name for group in self.groups for name in group))
        kinds = {name: schema.column(name, "a term").kind for name in self.columns}
        self.levels = {name: schema.levels(name, "a term") for name in kinds if kinds[name] == "category"}
        self._check_groups()
        count = sum(math.prod(len(self._factors(name)) for name in group) for group in self.groups)
        if count > MAX_COEFFICIENTS:
            raise ValueError(f"the terms have {count:,} coefficients, and the limit is {MAX_COEFFICIENTS}")
        self.coefficients: list[Coefficient] = [()]
        self.coefficients += [each for group in self.groups for each in self.of_group(group)]

    def of_group(self, group: Sequence[str]) -> Iterator[Coefficient]:
        return product(*map(self._factors, group))

    def name(self, coefficient: Coefficient) -> str:
        """As in `age`, `sex=male` or `age:sex=male`."""
        parts = [
            name if level is None else f"{name}={self.levels[name][level]}" for name, level in coefficient
        ]
        return ":".join(parts) or "(intercept)"

    def values(self, rows: Rows) -> dict[str, Array]:
        """Each column's numbers, or its levels' indices."""
        return {
            name: rows.levels(name, self.levels[name]) if name in self.levels else rows.numbers[name]
            for name in self.columns
        }

    def gaps(self, values: dict[str, Array]) -> dict[str, Array]:
        """Which rows lack each column."""
        return {name: each < 0 if name in self.levels else np.isnan(each) for name, each in values.items()}

    def design(self, values: dict[str, Array], statistics: Statistics) -> F64:
        """A column for each coefficient, of products of standardised factors. A gap stays finite."""
        columns = np.empty((len(self.coefficients), len(values[self.columns[0]])))
        of = dict(zip(self.coefficients, columns, strict=True))
        of[()][:] = 1
        # An interaction comes with its main effects, whose columns are its factors.
        for coefficient in sorted(self.coefficients[1:], key=len):
            column, first = of[coefficient], coefficient[0]
            plain = values[first.column] if first.level is None else values[first.column] == first.level
            standardised(plain, *centre_and_scale(statistics, first), out=column)
            for factor in coefficient[1:]:
                column *= of[factor,]
                column.clip(-_FARTHEST, _FARTHEST, out=column)
            column[np.isnan(column)] = 0
        return columns.T

    def extents(self, statistics: Statistics) -> F64:
        """How far from 0 each column of the `design` goes, but for stray values."""

        def extent(factor: Factor) -> float:
            column, (centre, scale) = statistics.columns[factor.column], centre_and_scale(statistics, factor)
            ends = column.range if isinstance(column, NumberColumn) else (0, 1)
            return min(max(abs(end - centre) for end in ends) / scale, _FARTHEST) if ends else _FARTHEST

        return np.array([math.prod(map(extent, each)) for each in self.coefficients], np.float64)

    def to_natural(self, statistics: Statistics) -> F64:
        """The matrix that turns coefficients of `design` into those of the plain columns."""
        places = {frozenset(each): index for index, each in enumerate(self.coefficients)}
        matrix = np.zeros((len(places), len(places)))
        for index, coefficient in enumerate(self.coefficients):
            moments = {factor: centre_and_scale(statistics, factor) for factor in coefficient}
            for count in range(len(coefficient) + 1):
                for kept in combinations(coefficient, count):
                    matrix[places[frozenset(kept)], index] = math.prod(
                        (1 if factor in kept else -centre) / scale
                        for factor, (centre, scale) in moments.items()
                    )
        return matrix

    def _factors(self, name: str) -> list[Factor]:
        if name not in self.levels:
            return [Factor(name)]
        return [Factor(name, level) for level in range(1, len(self.levels[name]))]

    def _check_groups(self) -> None:
        sets = [frozenset(group) for group in self.groups if len(set(group)) == len(group)]
        for group in self.groups:
            term = ":".join(group)
            if len(set(group)) < len(group):
                raise ValueError(
                    f"the term {term!r} repeats a column; declare a square as a column of its own"
                )
            if sets.count(frozenset(group)) > 1:
                raise ValueError(f"the term {term!r} is listed twice")
            # Otherwise the model would depend on where each column's zero lies.
            for part in combinations(group, len(group) - 1):
                if part and frozenset(part) not in sets:
                    raise ValueError(f"the interaction {term!r} needs {':'.join(part)!r} among the terms too")
