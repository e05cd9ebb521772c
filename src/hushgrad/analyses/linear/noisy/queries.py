"""What a person adds to the rounds that release the curvature and the score."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hushgrad.analyses.analysis import Answers, Context, Total, Weights
from hushgrad.analyses.counting.histograms import rows_per_person
from hushgrad.analyses.linear.design import Design
from hushgrad.analyses.linear.noisy.whitening import Whitening
from hushgrad.analyses.query import Query, spans_of
from hushgrad.base.buffers import F32, F64, I64, Array
from hushgrad.base.rowwise import add_outer_products, product
from hushgrad.data.rows import Rows
from hushgrad.model.gradients.per_person import Outer, PerPerson
from hushgrad.model.weights.layout import Layout


@dataclass
class _OuterQuery(Query):
    """A matrix. A row adds the outer product of two vectors, and a person the mean of their rows'."""

    design: Design
    weights: Weights
    whitening: Whitening
    bound: float
    norm = 1.0

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]: ...

    @abstractmethod
    def _unbounded(self, whitened: F32, outputs: F64, targets: Array) -> tuple[F64, Array]:
        """Each row's two vectors, in units of the `bound`."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def layout(self) -> Layout:  # type: ignore[override]
        return Layout.of({"sums": np.zeros(super().layout.size).reshape(self.shape)})

    def read(self, total: Total) -> tuple[F64, float]:
        """The sum in its own units, and the deviation of its noise."""
        return total.values.reshape(self.shape) * self.bound, total.deviation * self.bound

    def total(self, rows: Rows, site: int) -> F64:
        left, right = self._all_factors(rows)
        return np.ravel(left.T @ right)

    def batches(self, rows: Rows, site: int, people: int) -> Iterator[F64]:
        left, right = self._all_factors(rows)
        for first, last, span in spans_of(rows, people):
            matrices = np.zeros((last - first, *self.shape))
            add_outer_products(left[span], right[span], rows.persons[span] - first, matrices)
            yield matrices.reshape(last - first, self.size)

    def answers(self, rows: Rows, clients: Mapping[int, I64], context: Context) -> Answers:
        """Where each row is a person, their matrices stay in factors, which is far quicker."""
        for client, indices in clients.items():
            own = rows if len(indices) == len(rows) else rows.take(indices)
            matrices = (each.reshape(-1, *self.shape) for each in self._batches(own, client))
            batches = matrices if context.schema.person else (Outer(*each) for each in self._factors(own))
            yield client, PerPerson({"sums": batch} for batch in batches), 1.0

    def _factors(self, rows: Rows) -> Iterator[tuple[F64, Array]]:
        for features, targets in self.design.examples(rows):
            outputs = self.design.model.architecture.outputs(self.weights, features)
            left, right = self._unbounded(self.whitening.rows(features), outputs, targets)
            yield left / (norms(left) * norms(right)).clip(1)[:, None], right

    def _all_factors(self, rows: Rows) -> tuple[F64, Array]:
        left, right = map(np.concatenate, zip(*self._factors(rows), strict=True))
        return left / rows_per_person(rows)[:, None], right


class Curvature(_OuterQuery):
    """A whitened row times itself, or times its sketch, and times the trace of its loss's Hessian."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.whitening.width, self.whitening.rank

    def _unbounded(self, whitened: F32, outputs: F64, targets: Array) -> tuple[F64, Array]:
        curvatures = self.design.free(self.design.model.task.output_curvatures(outputs, targets))
        sketch = self.whitening.sketch
        left = whitened * (curvatures.sum(axis=(1, 2)) / self.bound)[:, None]
        return left, whitened if sketch is None else product(whitened, sketch)


@dataclass
class Scores(_OuterQuery):
    """A row's error in each effect, cut off at `largest_error`, times the whitened row.

    A long row gets less weight, whatever its outcome. Clipping the whole gradient instead would cut most off
    the cases of a rare outcome, which carry nearly all of the signal.
    """

    largest_error: float

    @property
    def shape(self) -> tuple[int, int]:
        return self.design.effects, self.whitening.width

    def _unbounded(self, whitened: F32, outputs: F64, targets: Array) -> tuple[F64, Array]:
        errors = self.design.free(self.design.model.task.output_gradients(outputs, targets)).sum(axis=2)
        errors /= (norms(errors) / self.largest_error).clip(1)[:, None]
        return errors / (self.largest_error * norms(whitened)).clip(self.bound)[:, None], whitened


def norms(rows: Array) -> F64:
    return np.asarray(np.sqrt(np.square(rows, dtype=np.float64).sum(axis=1)))
