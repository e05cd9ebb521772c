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

# The parts of the norm that squared gradients have in a round, and curvatures in a correction.
_SQUARES, _CURVATURES = 0.15, 0.5
# The least that a row's shapes count as, so that no row weighs more than two usual ones.
_SHORTEST = 0.5


class _OfFit(Query):
    """A person's vector is the mean of their rows'."""

    norm = 1.0

    def __init__(self, objective: Objective, binning: Binning, fit: Fit, bias: F64) -> None:
        self._objective, self._binning, self._bias = objective, binning, bias
        self._tables = Tables(fit, binning, objective.width)

    @abstractmethod
    def _vectors(self, cells: Array, targets: Array) -> F64:
        """Those of some rows."""

    def batches(self, rows: Rows, site: int, people: int) -> Iterator[F64]:
        codes, targets = self._binning.codes(rows), self._objective.targets(rows)
        for first, last, span in spans_of(rows, people):
            vectors = self._vectors(self._tables.cells(codes[span]), targets[span])
            if len(vectors) > last - first:
                counts = np.bincount(rows.persons[span] - first)
                vectors = np.add.reduceat(vectors, counts.cumsum() - counts) / counts[:, None]
            yield vectors


class Gradients(_OfFit):
    """The loss's gradient by each shape's coefficient, times the shape's amplitude; then squared gradients.

    Rows are weighted, by their columns alone, so that each fills the norm if its outcome is the least
    likely one. Clipping would give as much signal, but with a bias.
    """

    @property
    def size(self) -> int:
        return (len(self._tables.fit.amplitudes) + 1) * self._objective.width

    def read(self, total: F64, deviation: float) -> tuple[F64, F64, F64, float]:
        """The gradient by shape and effect, and its noise; the squared gradients by effect, and theirs."""
        sums, scales = total.reshape(self._objective.width, -1).T, self._scales[:, None]
        return sums[:-1] / scales, deviation / scales, sums[-1] / _SQUARES, deviation / _SQUARES

    def total(self, rows: Rows, site: int) -> F64:
        cells = self._tables.cells(self._binning.codes(rows))
        gradients, weights = self._factors(cells, self._objective.targets(rows))
        shares = 1 / np.bincount(rows.persons)[rows.persons, None]
        sums = np.zeros(self._tables.values.shape)
        _add_to_cells(cells, gradients * shares * weights[:, None], sums)
        parts = np.split(sums, self._tables.starts[1:-1])
        along = [own.T @ part for own, part in zip(self._encodings, parts, strict=True)]
        return np.vstack([*along, _SQUARES * (shares * gradients**2).sum(axis=0)]).T.ravel()

    def _vectors(self, cells: Array, targets: Array) -> F64:
        vectors = np.empty((len(cells), self._objective.width, len(self._scales) + 1))
        gradients, weights = self._factors(cells, targets)
        _write_products(cells, gradients * weights[:, None], *self._packed, vectors)
        vectors[:, :, -1] = _SQUARES * gradients**2
        return vectors.reshape(len(cells), self.size)

    def _factors(self, cells: Array, targets: Array) -> tuple[F64, F64]:
        tables = self._tables
        gradients = self._objective.bounded(tables.effects(cells), self._bias, targets, tables.fit.reach)
        lengths = np.sqrt(summed(cells, self._squared_lengths)[:, 0])
        return gradients, np.sqrt(1 - _SQUARES**2) / np.maximum(lengths, _SHORTEST)

    @property
    def _scales(self) -> F64:
        return self._tables.fit.amplitudes.astype(np.float64)

    @cached_property
    def _encodings(self) -> list[F64]:
        fit = self._tables.fit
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


class Residuals(_OfFit):
    """Unweighted gradients and curvatures, from which the model's calibration is corrected.

    Args:
        by: "level" gives them for each effect, and "interval" for each output. "slope" also gives their
            products with each row's effects.
    """

    def __init__(self, objective: Objective, binning: Binning, fit: Fit, bias: F64, by: str) -> None:
        super().__init__(objective, binning, fit, bias)
        self._by = by

    @property
    def size(self) -> int:
        width = self._objective.width
        return {"level": 2 * width, "slope": 5 * width, "interval": 2 * self._objective.task.outputs}[
            self._by
        ]

    @cached_property
    def spread(self) -> float:
        """Few rows' effects are further than this from the constant's."""
        return 2.5 * float(np.sqrt((self._tables.fit.coefficients[1:] ** 2).sum(axis=0).mean())) + 1e-3

    def read(self, total: F64, deviation: float) -> tuple[F64, F64, float]:
        """The gradients and the curvatures, each by power of the effect; and the gradients' noise."""
        powers, scale = 1 + (self._by == "slope"), self._tables.fit.reach * self._longest
        sums = scale * total.reshape(3 * powers - 1, -1)
        return sums[:powers], sums[powers:] / self._gain, scale * deviation

    @property
    def _gain(self) -> float:
        return _CURVATURES

    @property
    def _longest(self) -> float:
        return float(np.sqrt(3 if self._by == "slope" else 1.1))

    def _vectors(self, cells: Array, targets: Array) -> F64:
        objective, effects = self._objective, self._tables.effects(cells)
        derivatives = objective.by_output if self._by == "interval" else objective.derivatives
        gradients, curvatures = (
            each / self._tables.fit.reach for each in derivatives(effects, self._bias, targets)
        )
        parts = [gradients, self._gain * curvatures]
        if self._by == "slope":
            places = ((effects - self._tables.values[0]) / self.spread).clip(-1.3, 1.3)
            parts = [gradients, gradients * places, *(parts[1] * places**power for power in range(3))]
        vectors = np.hstack(parts) / self._longest
        return np.asarray(vectors / np.sqrt((vectors**2).sum(axis=1, keepdims=True)).clip(1))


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
