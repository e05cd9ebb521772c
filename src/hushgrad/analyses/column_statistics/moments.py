"""The last stage of a recipe from noisy sums: moments within each range, and the shares of categories."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from hushgrad.analyses.query import Entry, Stage
from hushgrad.base.buffers import F64
from hushgrad.data.options import Reading
from hushgrad.data.preprocess.columns import (
    BUCKETS,
    MAX_CATEGORIES,
    CategoryColumn,
    Column,
    HashedColumn,
    NumberColumn,
    buckets_of,
    indices_in,
)
from hushgrad.data.preprocess.preprocessor import Recipe
from hushgrad.data.reading import SiteRows
from hushgrad.data.schema.schema import Description, Feature, Range
from hushgrad.errors import DataError

# In deviations of the noise. Of a column's empty buckets, about one in 2,000 is kept, which costs little.
_SIGNIFICANT_BUCKET = 3.3
_SIGNIFICANT_GAPS = 2.0


def declared_ranges(description: Description) -> dict[str, Range | None]:
    """The columns whose moments have to be found, the label among them, each with its range if declared."""
    columns = description.columns.items()
    ranges = {name: each.range for name, each in columns if each.kind == "number" and each.deviation is None}
    return ranges if description.task == "classes" else ranges | {description.label: description.label_range}


def numbers_of(rows: SiteRows, name: str) -> F64:
    """A column of numbers, or else the label."""
    return rows.numbers.get(name, rows.amounts)


@dataclass(frozen=True)
class Moments(Stage[SiteRows]):
    """The blocks: the count of people, the classes, and each column. Last comes a label that is a number.

    A number, with `t` running from -1 to 1 over its range, is `(t, 1 - t^2, 0)`, whose norm is at most 1.
    A missing one is `(0, 0, 1)`. A class or a category is a 1 at its index, or in its hashed bucket.
    A column with a declared mean and deviation has no block.
    """

    description: Description
    ranges: Mapping[str, Range | None]

    @property
    def _categories(self) -> dict[str, Feature]:
        return {name: each for name, each in self.description.columns.items() if each.kind == "category"}

    @property
    def widths(self) -> Sequence[int]:
        categories = [len(each.values) or BUCKETS for each in self._categories.values()]
        return [1, max(len(self.description.classes), 1), *categories, *[3] * len(self.ranges)]

    def entries(self, rows: SiteRows) -> Iterator[Sequence[Entry]]:
        yield [Entry(0)]
        yield [Entry(rows.classes)]
        for name, each in self._categories.items():
            if each.values:
                indices = indices_in(rows.categories[name], each.values, -1)
                yield [Entry(indices.clip(0), (indices >= 0).astype(np.float64))]
            else:
                yield [Entry(buckets_of(rows.categories[name], each.cased))]
        for name in self.ranges:
            low, high = self._range(name)
            values = numbers_of(rows, name)
            t = ((values.clip(low, high) - low) / (high - low) * 2 - 1).clip(-1, 1)
            gaps = np.isnan(values).astype(np.float64)
            yield [Entry(0, np.nan_to_num(t)), Entry(1, np.nan_to_num(1 - t * t)), Entry(2, gaps)]

    def people(self, total: NDArray[np.float64]) -> float:
        """The noisy number of people, at least 1. The classes add up to it too, each with its own noise."""
        count, classes = self.blocks(total)[:2]
        return max(float(np.average([count[0], classes.sum()], weights=[1, 1 / len(classes)])), 1.0)

    def next(self, total: NDArray[np.float64], deviation: float) -> Recipe:
        """The recipe, from the sum over all sites and the deviation of the noise in each value.

        Raises:
            DataError: The noise hides every column.
        """
        people, (_, classes, *rest) = self.people(total), self.blocks(total)
        sums = dict(zip([*self._categories, *self.ranges], rest, strict=True))
        numbers = {
            name: _number(name, self._range(name), sums[name], people, deviation) for name in self.ranges
        }
        shares = {name: (sums[name] / people).clip(0, 1) for name in self._categories}
        # No class has a share of 0, since a model starts from the shares' logarithms.
        classes = classes.clip(max(deviation, 1.0) / 2)
        return _recipe(self.description, numbers, shares, _SIGNIFICANT_BUCKET * deviation / people, classes)

    def _range(self, name: str) -> Range:
        if (known := self.ranges[name]) is None:
            raise ValueError(f"the range of {name!r} is neither declared nor found")
        return known


def declared_recipe(description: Description) -> Recipe:
    """A recipe that costs no budget: values are taken to be spread evenly over what is declared.

    Raises:
        DataError: Something is not declared.
    """
    ranges = declared_ranges(description)
    categories = {name: each.values for name, each in description.columns.items() if each.kind == "category"}
    if absent := [name for name, known in (*ranges.items(), *categories.items()) if not known]:
        raise DataError(f"column {absent[0]!r} has no declared range or values")
    numbers = {name: NumberColumn.spanning(name, *known) for name, known in ranges.items() if known}
    shares = {name: np.full(len(values), 1 / len(values)) for name, values in categories.items()}
    return _recipe(description, numbers, shares, 0.0, np.ones(len(description.classes)))


def _number(
    name: str, known: Range, sums: NDArray[np.float64], people: float, deviation: float
) -> NumberColumn:
    gaps = min(sums[2], people) if sums[2] > _SIGNIFICANT_GAPS * deviation else 0.0
    present = max(people - gaps, deviation, 1e-9)
    # The noise in a mean of t. Where it rivals t's own range, the middle of the range is the better guess.
    noise = deviation / present
    mean = float(np.clip(sums[0] / present / (1 + 3 * noise**2), -1, 1))
    variance = max(min(1 - sums[1] / present, 1) - mean**2, 0)
    # A scale that is too small does more harm than one too large: it magnifies the error of the centre.
    # So the variance is kept, smoothly, above the noise in it.
    variance = (variance + math.hypot(variance, 2 * min(noise, 1 / 3))) / 2
    half = (known[1] - known[0]) / 2
    # Below 1e-14, a variance is the rounding error of a constant column.
    scale = half * math.sqrt(variance) if variance > 1e-14 else half
    return NumberColumn(name, known[0] + half * (mean + 1), scale, float(gaps / people))


def _recipe(
    description: Description,
    numbers: Mapping[str, NumberColumn],
    shares: Mapping[str, NDArray[np.float64]],
    least_share: float,
    class_counts: NDArray[np.float64],
) -> Recipe:
    columns: list[Column] = []
    for name, each in description.columns.items():
        if each.kind == "number":
            number = numbers.get(name) or NumberColumn(name, each.mean or 0.0, each.deviation or 1.0)
            columns.append(replace(number, unit=each.unit, text_is_missing=True))
        elif each.values:
            columns.append(CategoryColumn(name, list(each.values), shares[name].tolist()))
        else:
            fullest = np.sort(np.argsort(-shares[name], kind="stable")[:MAX_CATEGORIES])
            kept = fullest[shares[name][fullest] > least_share]
            columns.append(HashedColumn(name, kept.tolist(), shares[name][kept].tolist(), each.cased))
    if not any(column.width for column in columns):
        raise DataError("the noise hides every category; it takes more people, or the values declared")
    recipe = Recipe(
        classes=description.classes,
        class_shares=tuple((class_counts / class_counts.sum()).tolist()) if description.classes else (),
        label=description.label,
        columns=tuple(column for column in columns if column.width),
        positions=description.column_count,
        reading=Reading(missing=description.missing),
        usual_decimal=description.decimal,
    )
    return (
        recipe.with_target(numbers[description.label], description.event)
        if description.task != "classes"
        else recipe
    )
