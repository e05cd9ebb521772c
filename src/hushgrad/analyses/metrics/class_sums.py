"""The sums that score a model of classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from hushgrad.analyses.counting.estimates import Estimate
from hushgrad.analyses.counting.suppression import withheld_cells
from hushgrad.analyses.metrics.delta_method import Cells, Moments
from hushgrad.analyses.metrics.from_sums import MetricSums, Shape
from hushgrad.analyses.metrics.grid import (
    Grid,
    RiskCells,
    Rough,
    fixed_risk_grid,
    placed_risk_grid,
    risk_frame,
)
from hushgrad.analyses.metrics.risk_scores import (
    BOTH,
    CASES,
    OTHERS,
    Outcomes,
    auc,
    mean_predicted,
    with_bias,
)
from hushgrad.analyses.metrics.scores import Metrics
from hushgrad.analyses.query import Entry
from hushgrad.base.buffers import F64, Array
from hushgrad.base.lazy_scipy import logit
from hushgrad.data.rows import Rows

# With more classes, a histogram for each would drown the accuracy in noise.
MOST_RANKED_CLASSES = 20
_FIXED_CELLS = 32
# Of more than two classes, the likeliest one's part of the budget.
_LIKELIEST_SHARE = 0.35
# A person is in each class's histogram, but moves the mean AUC mostly as a case of one and a rival of one.
_OVERLAP = 2.0


def log_odds(outputs: F64, label: Array | int) -> F64:
    """Of a class against the rest. Sums go column by column, so a row's place does not matter."""
    own = np.arange(outputs.shape[1]) == np.reshape(label, (-1, 1))
    rest = np.where(own, -np.inf, outputs).T
    top = reduce(np.maximum, rest)
    return np.asarray(sum((outputs * own).T) - top - np.log(sum(np.exp(rest - top))))


def mean_auc(classes: Sequence[Outcomes]) -> dict[str, Estimate]:
    """Over the classes that anyone is in. Under noise that is not known, so all of them must show."""
    present = [each for each in classes if each.cells.noisy or each.table[1].sum() > 0]
    if len(present) < 2 or any(each.cells.noisy and not each.has_both() for each in present):
        return {}
    areas = [each.moments(with_bias(auc, each.table)) for each in present]
    return {"auc": Moments.of_mean(areas, _OVERLAP).estimate(0, 1)}


@dataclass(frozen=True, kw_only=True)
class TwoClasses(MetricSums):
    """For each class, a histogram of the log odds of `case`. `prevalence` is the training people's share."""

    case: int = 1
    prevalence: float = 0.5

    @cached_property
    def _risk(self) -> RiskCells:
        grid = self.grid or fixed_risk_grid(float(logit(self.prevalence)), _FIXED_CELLS)
        # The accuracy needs an edge at even odds.
        return RiskCells(grid, also=[0.0])

    def _contests(self, rows: Rows) -> list[tuple[F64, Array]]:
        """For each histogram, the rows' log odds and whether they are cases."""
        outputs, labels = self.predict(rows)
        return [(outputs[:, self.case] - outputs[:, 1 - self.case], labels == self.case)]

    def _frames(self) -> list[F64]:
        return [risk_frame(self.noisy)]

    def _rough_values(self, rows: Rows) -> list[list[tuple[F64, float]]]:
        contests = self._contests(rows)
        return [[(odds, 1 / len(contests)) for odds, _ in contests]]

    def _placed(self, *roughs: Rough) -> Grid:
        return placed_risk_grid(roughs[0], self._fineness(roughs[0].people, 1024, 1.5, 24, 160))

    def _shapes(self) -> list[Shape]:
        return [Shape(2, 1, len(self._risk))]

    def _entries(self, rows: Rows) -> list[list[Entry]]:
        risk = self._risk
        return [[Entry(cases * len(risk) + risk.indices(odds))] for odds, cases in self._contests(rows)]

    def _kinds(self, cells: Cells) -> list[float]:
        return [cells.count(each[..., None]) for each in (OTHERS, CASES)]

    def _scored(self, tables: Sequence[Cells], detailed: bool) -> Metrics:
        outcomes = Outcomes.of_classes(tables[0], self._risk)
        if (metrics := outcomes.metrics(detailed)).scores:
            metrics.scores["accuracy"] = outcomes.share((self._risk.log_odds > 0) == CASES, BOTH)
        return metrics


@dataclass(frozen=True, kw_only=True)
class ManyClasses(TwoClasses):
    """The same histograms of whether the likeliest class is right, and of each class against the rest."""

    names: Sequence[str]

    @property
    def _ranked(self) -> Sequence[str]:
        return self.names if len(self.names) <= MOST_RANKED_CLASSES else ()

    def _contests(self, rows: Rows) -> list[tuple[F64, Array]]:
        outputs, labels = self.predict(rows)
        chosen = [outputs.argmax(1), *range(len(self._ranked))]
        return [(log_odds(outputs, label), labels == label) for label in chosen]

    def _shapes(self) -> list[Shape]:
        count = len(self._ranked)
        shares = [_LIKELIEST_SHARE, *[(1 - _LIKELIEST_SHARE) / count] * count] if count else [1.0]
        return [Shape(2, 1, len(self._risk), share) for share in shares]

    def _kinds(self, cells: Cells) -> list[float]:
        return [cells.count()]

    def _scored(self, tables: Sequence[Cells], detailed: bool) -> Metrics:
        likeliest, *classes = (Outcomes.of_classes(each, self._risk) for each in tables)
        scores = {
            "accuracy": likeliest.share(CASES, BOTH),
            "confidence": likeliest.moments(mean_predicted(likeliest.table, self._risk)).estimate(0, 1),
        }
        noisy, sizes = tables[0].noisy, np.array([each.table[1].sum() for each in classes]).round(4)
        scores |= mean_auc(classes)
        withheld = withheld_cells(sizes[:, None] * (not noisy))[:, 0]
        by_class = {
            name: Metrics(scores={} if hidden else each.scores(), noisy=noisy)
            for name, each, hidden in zip(self.names, classes, withheld, strict=False)
        }
        calibration = likeliest.metrics(detailed).calibration
        return Metrics(scores=scores, noisy=noisy, calibration=calibration, classes=by_class)
