"""What a person sends under an epsilon. Each vector has a norm of at most 1."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hushgrad.analyses.query import Query, spans_of
from hushgrad.analyses.trees.binning import Binning
from hushgrad.analyses.trees.findings import Fit
from hushgrad.analyses.trees.noisy.tables import Tables, summed
from hushgrad.analyses.trees.objective import Objective
from hushgrad.base.buffers import F64, Array
from hushgrad.base.jit import kernel
from hushgrad.data.rows import Rows

# The part of the norm that squared gradients have.
_SQUARES = 0.15
# The least that a row's shapes count as, so that no row weighs more than two usual ones.
_SHORTEST = 0.5


class FitQuery(Query):
    """A sum of what a fit's tables make of each row. A person's vector is the mean of their rows'."""

    norm = 1.0

    def __init__(self, objective: Objective, binning: Binning, fit: Fit, bias: F64) -> None:
        self.objective, self._binning, self.bias = objective, binning, bias
        self.tables = Tables(fit, binning, objective.width)

    @abstractmethod
    def vectors(self, cells: Array, targets: Array) -> F64:
        """Those of some rows."""

    def batches(self, rows: Rows, site: int, people: int) -> Iterator[F64]:
        codes, targets = self._binning.codes(rows), self.objective.targets(rows)
        for first, last, span in spans_of(rows, people):
            vectors = self.vectors(self.tables.cells(codes[span]), targets[span])
            if len(vectors) > last - first:
                counts = np.bincount(rows.persons[span] - first)
                vectors = np.add.reduceat(vectors, counts.cumsum() - counts) / counts[:, None]
            yield vectors


class Gradients(FitQuery):
    """The loss's gradient by each shape's coefficient, times the shape's amplitude; then squared gradients.

    Rows are weighted, by their columns alone, so that each fills the norm if its outcome is the least
    likely one. Clipping would give as much signal, but with a bias.
    """

    @property
    def size(self) -> int:
        return (len(self.tables.fit.amplitudes) + 1) * self.objective.width

    def read(self, total: F64, deviation: float) -> tuple[F64, F64, F64, float]:
        """The gradient by shape and effect, and its noise; the squared gradients by effect, and theirs."""
        sums, scales = total.reshape(self.objective.width, -1).T, self._scales[:, None]
        return sums[:-1] / scales, deviation / scales, sums[-1] / _SQUARES, deviation / _SQUARES

    def total(self, rows: Rows, site: int) -> F64:
        cells = self.tables.cells(self._binning.codes(rows))
        gradients, weights = self._factors(cells, self.objective.targets(rows))
        shares = rows.weights[:, None]
        sums = np.zeros(self.tables.values.shape)
        _add_to_cells(cells, gradients * shares * weights[:, None], sums)
        parts = np.split(sums, self.tables.starts[1:-1])
        along = [own.T @ part for own, part in zip(self._encodings, parts, strict=True)]
        return np.vstack([*along, _SQUARES * (shares * gradients**2).sum(axis=0)]).T.ravel()

    def vectors(self, cells: Array, targets: Array) -> F64:
        vectors = np.empty((len(cells), self.objective.width, len(self._scales) + 1))
        gradients, weights = self._factors(cells, targets)
        _write_products(cells, gradients * weights[:, None], *self._packed, vectors)
        vectors[:, :, -1] = _SQUARES * gradients**2
        return vectors.reshape(len(cells), self.size)

    def _factors(self, cells: Array, targets: Array) -> tuple[F64, F64]:
        tables = self.tables
        gradients = self.objective.bounded(tables.effects(cells), self.bias, targets, tables.fit.reach)
        lengths = np.sqrt(summed(cells, self._squared_lengths)[:, 0])
        return gradients, np.sqrt(1 - _SQUARES**2) / np.maximum(lengths, _SHORTEST)

    @property
    def _scales(self) -> F64:
        return self.tables.fit.amplitudes.astype(np.float64)

    @cached_property
    def _encodings(self) -> list[F64]:
        fit = self.tables.fit
        return [each.shapes * own for each, own in zip(fit.tables, fit.by_table(self._scales), strict=True)]

    @cached_property
    def _squared_lengths(self) -> F64:
        return np.concatenate([(each**2).sum(axis=1, keepdims=True) for each in self._encodings])

    @cached_property
    def _packed(self) -> tuple[F64, Array]:
        """The encodings of all cells in one array, and where each starts."""
        widths = np.concatenate([np.full(*each.shape) for each in self._encodings])
        return np.concatenate([each.ravel() for each in self._encodings]), np.append(
            0, widths.cumsum()
        ).astype(np.uint64)


@kernel
def _write_products(cells: Array, gradients: F64, encodings: F64, starts: Array, vectors: F64) -> None:
    one = np.uint64(1)
    for row in range(len(cells)):
        for effect in range(gradients.shape[1]):
            gradient, vector, at = gradients[row, effect], vectors[row, effect], np.uint64(0)
            for table in range(cells.shape[1]):
                cell = np.uint64(cells[row, table])
                for index in range(starts[cell], starts[cell + one]):
                    vector[at] = gradient * encodings[index]
                    at += one


@kernel
def _add_to_cells(cells: Array, values: F64, sums: F64) -> None:
    for row in range(len(cells)):
        for effect in range(values.shape[1]):
            for table in range(cells.shape[1]):
                sums[cells[row, table], effect] += values[row, effect]
