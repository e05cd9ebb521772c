"""What the fitting of trees keeps from one step to the next."""

import numpy as np
from msgspec import Struct, field, structs

from hushgrad.analyses.analysis import Findings


class Growth(Struct, frozen=True, kw_only=True):
    """The last tree of the forest, while it grows.

    Attributes:
        nodes: The leaves whose histograms are asked for.
        columns: Those that the histograms are of.
        depth: That of the leaves.
        parents: The histograms of their parents, from which their siblings' follow.
        sites: Those that the parents' histograms came from.
    """

    nodes: tuple[int, ...]
    columns: tuple[int, ...]
    depth: int
    dispersion: float
    parents: np.ndarray = field(default_factory=lambda: np.zeros(0))
    sites: tuple[int, ...] = ()


class Table(Struct, frozen=True, kw_only=True):
    """A step function of a few columns. It has a cell for each combination of their groups.

    Attributes:
        groups: For each of the columns, the group of each of its bins.
        shapes: By cell and shape. The function is a sum of these, each of which has a mean square of 1.
    """

    columns: tuple[int, ...]
    groups: list[np.ndarray]
    shapes: np.ndarray


class Search(Struct, frozen=True, kw_only=True):
    """What only the coordinator needs of a fit under an epsilon. Most arrays are by shape, and then effect.

    Attributes:
        expected: The variance of a shape's coefficient, before anything is known of its table.
        variances: The same, in the light of the stages so far.
        evidence: The sum of the stages' estimates, each times its `precision`.
        ridge: What pulls a coefficient towards 0.
        velocity: The momentum.
        visited: The sum of the stage's points that count towards its mean.
        last: The last round's point and gradient.
        squares: By effect, the sum over people of a squared gradient.
        steepest: The largest curvature that has been seen, where that of one shape is 1.
    """

    expected: np.ndarray
    variances: np.ndarray
    evidence: np.ndarray
    precision: np.ndarray
    ridge: np.ndarray
    velocity: np.ndarray
    visited: np.ndarray
    last: list[np.ndarray]
    squares: np.ndarray
    people: float
    steepest: float


class Fit(Struct, frozen=True, kw_only=True):
    """A model under an epsilon, before it is written as trees.

    Attributes:
        coefficients: By shape, of all tables in turn, and effect.
        amplitudes: By shape: its part in what a person sends. Most are 0.
        reach: A gradient is sent as a part of this.
    """

    tables: list[Table]
    coefficients: np.ndarray
    amplitudes: np.ndarray
    reach: float
    search: Search | None = None

    def by_table(self, values: np.ndarray) -> list[np.ndarray]:
        """An array by shape, cut into each table's part."""
        return np.split(values, np.cumsum([each.shapes.shape[1] for each in self.tables])[:-1])

    def for_sites(self) -> "Fit":
        """With only the shapes that are in use."""
        if self.search is None:
            return self
        used = self.amplitudes > 0
        parts = zip(self.tables, self.by_table(used), strict=True)
        tables = [structs.replace(each, shapes=each.shapes[:, own]) for each, own in parts if own.any()]
        return Fit(
            tables=tables,
            coefficients=self.coefficients[used],
            amplitudes=self.amplitudes[used],
            reach=self.reach,
        )


class TreeFindings(Findings, frozen=True, kw_only=True):
    """The bins, and the state of either way of fitting.

    Attributes:
        edges: For each column, the upper edges of its bins but the last. A category has none.
        shares: For each column, the share of the people in each bin.
        idle: How many rounds in a row have found nothing to split.
        played: How many rounds of histograms there have been.
    """

    edges: list[np.ndarray] = field(default_factory=list)
    shares: list[np.ndarray] = field(default_factory=list)
    growth: Growth | None = None
    idle: int = 0
    played: int = 0
    fit: Fit | None = None

    def for_sites(self) -> "TreeFindings":
        growth = self.growth and structs.replace(self.growth, parents=np.zeros(0))
        return structs.replace(self, growth=growth, fit=self.fit and self.fit.for_sites())
