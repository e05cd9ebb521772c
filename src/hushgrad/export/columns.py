"""A graph's inputs, and what `Preprocessor` makes of them."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from hushgrad.data.parsing.cells import parse_numbers
from hushgrad.data.parsing.numbers import furthest
from hushgrad.data.preprocess.columns import MAX_DEVIATIONS, Column, NumberColumn
from hushgrad.data.preprocess.placeholders import CODES
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.schema.derived import Derivations
from hushgrad.data.schema.schema import Range
from hushgrad.export.graph import DOUBLE, STRING, Graph, Tensor
from hushgrad.export.names import Categories, Names, names_of
from hushgrad.export.spellings import missing_pattern, patterns_of, unnormalised_pattern

_LARGEST = float(np.finfo(np.float64).max)


def input_names(preprocessor: Preprocessor) -> dict[str, str]:
    """Each is its column's. One that is derived from a column of its own name must not be taken for that."""
    plan = Derivations(preprocessor.declared)
    return {x.name: x.name + " (derived)" * (x.name in plan.inputs(x.name)) for x in preprocessor.columns}


class Columns:
    """The inputs of the model that has this `preprocessor`. The models that are added to it share them.

    Attributes:
        notes: What the caller of the graph has to do, which `predict` does itself.
        named: Each column of categories that was used, with its names.
        unread: For each of those, whether a row holds a text that the graph cannot read.
    """

    def __init__(
        self,
        graph: Graph,
        preprocessor: Preprocessor,
        shown: Mapping[str, Sequence[str]],
        marks: Sequence[str],
    ) -> None:
        self._graph, self._declared, self._shown = graph, preprocessor.declared, shown
        self._marks, self._cells = (*marks, *preprocessor.reading.missing), dict[str, Tensor]()
        self.notes: list[str] = []
        self.named: list[tuple[Categories, Names]] = []
        self.unread: list[Tensor] = []
        for column, name in zip(preprocessor.columns, input_names(preprocessor).values(), strict=True):
            duties = self._duties(column)
            self.notes += [f"The input {name!r} {duty}." for duty in duties]
            if isinstance(column, NumberColumn):
                about = " ".join(["A number, or NaN.", *(f"It {duty}." for duty in duties)])
                self._cells[column.name] = self._read(column.name, graph.input(name, DOUBLE, about))
            else:
                about = " ".join(['A category, or "".', *(f"It {duty}." for duty in duties)])
                self._cells[column.name] = graph.input(name, STRING, about)

    def values(self, preprocessor: Preprocessor) -> Tensor:
        """`Preprocessor.values`."""
        values = [
            self._number(each) if isinstance(each, NumberColumn) else self._index(each)
            for each in preprocessor.columns
        ]
        return self._graph("Concat", *values, axis=1)

    def features(self, preprocessor: Preprocessor) -> Tensor:
        """`Preprocessor.features`, rounded to single precision as they are."""
        graph, features = self._graph, []
        for each in preprocessor.columns:
            features += self._scaled(each) if isinstance(each, NumberColumn) else [self._one_hot(each)]
        return graph.cast(graph.cast(graph("Concat", *features, axis=1), np.float32), np.float64)

    def _duties(self, column: Column) -> list[str]:
        duties = []
        if source := self._source(column.name):
            duties.append(f"is derived, so work it out first, as {source}")
        if isinstance(column, NumberColumn) and column.unit:
            duties.append("takes 0.12 for 12%" if column.unit == "%" else f"is in {column.unit}")
        return duties

    def _source(self, name: str) -> str | None:
        return self._declared[name].source if name in self._declared else None

    def _marks_of(self, name: str) -> Sequence[str]:
        return () if self._source(name) else self._marks

    def _read(self, name: str, numbers: Tensor) -> Tensor:
        """With NaN for what `read_new_rows` takes for missing."""
        graph, declared = self._graph, self._declared.get(name)
        marks = np.concatenate(parse_numbers(pl.Series(self._marks_of(name), dtype=pl.String))[:2])
        limits = furthest(declared.range) if declared and declared.range else (-_LARGEST, _LARGEST)
        gaps = [self._outside(numbers, limits)]
        gaps += [graph("Equal", numbers, mark) for mark in np.unique(marks[np.isfinite(marks)])]
        return graph("Where", graph.any_of(gaps), np.nan, numbers)

    def _number(self, column: NumberColumn) -> Tensor:
        """`without_placeholders`."""
        graph, numbers = self._graph, self._cells[column.name]
        gaps = [graph("Not", self._outside(numbers, each)) for each in column.placeholders]
        if column.plausible:
            same = graph.cast(graph("Equal", graph("Abs", numbers), np.array(CODES, float)), np.int32)
            is_code = graph.cast(graph("ReduceMax", same, [1]), bool)
            gaps.append(graph("And", is_code, self._outside(numbers, column.plausible)))
        return graph("Where", graph.any_of(gaps), np.nan, numbers) if gaps else numbers

    def _outside(self, numbers: Tensor, limits: Range) -> Tensor:
        graph = self._graph
        return graph(
            "Or", graph("Less", numbers, float(limits[0])), graph("Greater", numbers, float(limits[1]))
        )

    def _scaled(self, column: NumberColumn) -> list[Tensor]:
        """`NumberColumn.write`."""
        graph, numbers = self._graph, self._number(column)
        gaps = graph("IsNaN", numbers)
        numbers = graph("Clip", numbers, *map(float, column.range)) if column.range else numbers
        scaled = graph("Div", graph("Sub", numbers, float(column.centre)), float(column.scale))
        features = [graph("Where", gaps, 0.0, graph("Clip", scaled, -MAX_DEVIATIONS, MAX_DEVIATIONS))]
        if column.missing_share:
            features.append(graph("Sub", graph.cast(gaps, np.float64), float(column.missing_share)))
        return features

    def _one_hot(self, column: Categories) -> Tensor:
        """`OneHot.write`."""
        graph, index = self._graph, self._index(column)
        chosen = graph.cast(graph("Equal", index, np.arange(column.width, dtype=float)), np.float64)
        listed = graph.cast(graph("Less", index, float(column.width)), np.float64)
        return graph("Mul", graph("Sub", chosen, np.array(column.shares, float)), listed)

    def _index(self, column: Categories) -> Tensor:
        """The column's `indices`, as doubles. Each different text of a batch is looked up once."""
        graph, marks = self._graph, self._marks_of(column.name)
        names = names_of(column, self._shown[column.name], marks)
        texts, _, rows = graph.several(3, "Unique", self._cells[column.name], sorted=0)
        index = graph(
            "Where", graph("RegexFullMatch", texts, pattern=unnormalised_pattern()), -1, column.width
        )
        for at, pattern in zip(names.known, patterns_of(column, list(names.known.values())), strict=True):
            index = graph("Where", graph("RegexFullMatch", texts, pattern=pattern), at, index)
        missing = graph("RegexFullMatch", texts, pattern=missing_pattern(marks))
        index = graph("Where", missing, int(column.indices(pl.Series([""]))[0]), index)
        if names.spellings:
            keys, values = list(names.spellings), list(names.spellings.values())
            seen = graph("LabelEncoder", texts, keys_strings=keys, values_int64s=values, default_int64=-1)
            index = graph("Where", graph("Less", seen, 0), index, seen)
        index = graph("Unsqueeze", graph("Gather", index, rows), [1])
        self.named.append((column, names))
        self.unread.append(graph("Less", index, 0))
        return graph.cast(graph("Max", index, 0), np.float64)
