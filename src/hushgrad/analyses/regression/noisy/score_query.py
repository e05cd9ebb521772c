"""What a person adds to each step under an epsilon: a weighted score, its derivative and its square.

A row's weight depends on its terms and on public values, never on its outcome. So the weighted score still
has mean 0 at the true coefficients, which a clipped score would not.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hushgrad.analyses.analysis import Total
from hushgrad.analyses.query import BlockQuery, Entry, Query, spans_of
from hushgrad.analyses.regression.model import Model, Observed
from hushgrad.analyses.regression.noisy.findings import NoisyFit, Release
from hushgrad.analyses.regression.terms import standardised
from hushgrad.base.buffers import F64, I64, Array
from hushgrad.base.jit import kernel
from hushgrad.base.rowwise import product
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows

# The upper edges of a histogram of residuals, as multiples of the present bound.
_RESIDUAL_EDGES = 2 ** (np.arange(-12, 13) / 2)


@dataclass
class _AtProbe:
    model: Model
    statistics: Statistics
    fit: NoisyFit

    def _read(self, rows: Rows, site: int) -> tuple[Observed, F64, F64]:
        """With the design, whose columns for the pieces of time are 0, and the linear predictor."""
        observed, point = self.model.observed(rows), self.fit.probe.point
        terms, sites = len(self.model.terms.coefficients), self.fit.census.site_columns(site)
        design = np.zeros((len(rows), len(point)))
        design[:, :terms] = self.model.terms.design(observed.values, self.statistics)
        design[:, terms : terms + len(sites)] = sites
        predictor = product(design, point[:, None])[:, 0]
        if self.model.settings.exposure is not None:
            predictor += np.log(observed.exposure)
        return observed, design, predictor


class ResidualsQuery(_AtProbe, BlockQuery):
    """A histogram of a linear or Poisson model's residuals, in the units of `Probe.residual_bound`."""

    @property
    def widths(self) -> Sequence[int]:
        return [len(_RESIDUAL_EDGES)]

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        observed, _, predictor = self._read(rows, site)
        mean, variance = self.model.mean_and_variance(predictor)
        excess = abs(self.model.response(observed, self.statistics) - mean) - (self.model.family == "poisson")
        sizes = excess / np.sqrt(variance.clip(1e-100)) / self.fit.probe.residual_bound
        yield [Entry(np.searchsorted(_RESIDUAL_EDGES[:-1], sizes), observed.complete.astype(np.float64))]

    def bound(self, total: Total) -> float:
        """One beyond which lie too few people to stand out from the noise, which then outweighs the bias."""
        seen, bound = np.flatnonzero(total.values > 3.3 * total.deviation), self.fit.probe.residual_bound
        bound *= 1.2 * float(_RESIDUAL_EDGES[seen[-1]]) if len(seen) else 1.0
        return max(bound, 2.5) if self.model.family == "poisson" else bound


class ScoresQuery(_AtProbe, Query):
    """A vector holds the score, the information's upper triangle, and the meat's or else its trace."""

    @property
    def _meat_weight(self) -> float:
        return 0.6 if self.model.clustered else 0.2

    @property
    def norm(self) -> float:  # type: ignore[override]
        return math.hypot(1, self._meat_weight)

    @property
    def size(self) -> int:
        triangle = len(self._stretch)
        return len(self.fit.probe.point) + triangle + (triangle if self.model.clustered else 1)

    @cached_property
    def _upper(self) -> tuple[Array, ...]:
        return np.triu_indices(len(self.fit.probe.point))

    @cached_property
    def _stretch(self) -> F64:
        """Gives an upper triangle the norm of its whole matrix."""
        return np.where(self._upper[0] == self._upper[1], 1.0, math.sqrt(2))

    def batches(self, rows: Rows, site: int, people: int) -> Iterator[F64]:
        scores, weights, design, pieces = self._weighted(rows, site)
        width, end = design.shape[1], design.shape[1] + len(self._stretch)
        for first, last, span in spans_of(rows, people):
            own, batch = scores[first:last], np.zeros((last - first, self.size))
            batch[:, :width] = own
            _add_triangles(design[span], pieces, weights[span], rows.persons[span] - first, width, batch)
            if self.model.clustered:
                meat, everyone = np.full((len(own), 1), self._meat_weight), np.arange(len(own))
                _add_triangles(own, np.zeros((1, width)), meat, everyone, end, batch)
            else:
                batch[:, end] = (own * own).sum(axis=1) * self._meat_weight
            yield batch

    def total(self, rows: Rows, site: int) -> F64:
        scores, weights, design, pieces = self._weighted(rows, site)
        across = design.T @ weights @ pieces
        information = design.T * weights.sum(axis=1) @ design + across + across.T
        information += pieces.T * weights.sum(axis=0) @ pieces
        if self.model.clustered:
            meat = (scores.T @ scores)[self._upper] * self._stretch
        else:
            meat = np.array([np.vdot(scores, scores)])
        triangle = information[self._upper] * self._stretch
        return np.concatenate([scores.sum(axis=0), triangle, meat * self._meat_weight])

    def release(self, total: Total) -> Release:
        """The sums, with the whitening and the bounds undone."""
        probe, width = self.fit.probe, len(self.fit.probe.point)
        score, information, meat = np.split(total.values, [width, width + len(self._stretch)])
        back = np.linalg.inv(probe.whitener)
        shape, meat_unit = back.T @ back, probe.score_bound**2 / self._meat_weight

        def matrix(triangle: F64) -> F64:
            full = np.zeros((width, width))
            full[self._upper] = full[self._upper[::-1]] = triangle / self._stretch
            return back.T @ full @ back

        clustered = self.model.clustered
        return Release(
            point=probe.point,
            score=score @ back * probe.score_bound,
            information=matrix(information) * probe.information_bound,
            meat=(matrix(meat) if clustered else meat) * meat_unit,
            trace=float(information[self._stretch == 1].sum()) * probe.information_bound,
            score_noise=shape * (total.deviation * probe.score_bound) ** 2,
            information_noise=shape * total.deviation * probe.information_bound,
            meat_noise=(shape if clustered else np.ones(1)) * total.deviation * meat_unit,
        )

    def _weighted(self, rows: Rows, site: int) -> tuple[F64, F64, F64, F64]:
        """People's scores, the information's weights by row and piece, and the whitened rows and pieces."""
        census, probe = self.fit.census, self.fit.probe
        observed, design, predictor = self._read(rows, site)
        pieces = census.piece_columns(len(probe.point))
        if self.model.family == "cox":
            predictors = predictor[:, None] + pieces @ probe.point
            residuals, variances, reach, most = self._martingale(observed, predictors)
        else:
            residuals, variances, reach, most = self._residuals(observed, predictor)
        design, pieces = product(design, probe.whitener), pieces @ probe.whitener
        squares = (design * design).sum(axis=1)
        scores = design * residuals.sum(axis=1, keepdims=True)
        if self.model.family == "cox":
            squares += (2 * product(design, pieces.T) + (pieces * pieces).sum(axis=1)).max(axis=1).clip(0)
            scores += product(residuals, pieces)
            # `reach` holds unless a row's pieces point apart, which takes an unusual whitener.
            lengths, limits = np.sqrt((scores * scores).sum(axis=1)), reach * np.sqrt(squares)
            scores *= (limits / np.maximum(lengths, limits).clip(1e-300))[:, None]
        lengths = np.hypot(
            np.sqrt(squares) * reach / probe.score_bound, squares * most / probe.information_bound
        )
        weights = observed.complete / lengths.clip(1)
        if self.model.clustered:
            counts = np.bincount(rows.persons, observed.complete).clip(census.rows_per_person)
            weights /= counts.clip(1)[rows.persons]
        scores *= (weights / probe.score_bound)[:, None]
        if self.model.clustered:
            scores = np.add.reduceat(scores, np.flatnonzero(np.diff(rows.persons, prepend=-1)))
        return scores, variances * (weights / probe.information_bound)[:, None], design, pieces

    def _residuals(self, observed: Observed, predictor: F64) -> tuple[F64, F64, F64, F64]:
        """Each row's residual and its derivative, then the most that either could be for any outcome."""
        mean, variance = self.model.mean_and_variance(predictor)
        residuals = self.model.response(observed, self.statistics) - mean
        if self.model.family == "logistic":
            return residuals[:, None], variance[:, None], np.maximum(mean, 1 - mean), variance
        reach = (self.model.family == "poisson") + self.fit.probe.residual_bound * np.sqrt(variance)
        slopes = variance * (abs(residuals) <= reach)
        return residuals.clip(-reach, reach)[:, None], slopes[:, None], reach, variance

    def _martingale(self, observed: Observed, predictors: F64) -> tuple[F64, F64, F64, F64]:
        """As `_residuals`, for each piece of time: the events less those expected, and those expected.

        A row is censored once it has been at risk for long, or its cumulative hazard reaches the bound. Both
        times follow from its entry and its terms, so that the censoring is not informative.
        """
        census, bound = self.fit.census, self.fit.probe.residual_bound
        entry, time = (standardised(each, 0, census.time_unit) for each in (observed.entry, observed.time))
        starts, ends = np.maximum(entry[:, None], np.append(0, census.cuts)), np.append(census.cuts, np.inf)
        hazards, latest = self.model.mean_and_variance(predictors)[0], entry + census.longest

        def cumulative(until: F64) -> F64:
            return np.cumsum((np.minimum(until[:, None], ends) - starts).clip(0) * hazards, axis=1)

        running, most = cumulative(np.minimum(time, latest)), cumulative(latest)[:, -1].clip(0, bound)
        expected = np.diff(running.clip(0, bound), axis=1, prepend=0)
        residuals, events = -expected, observed.outcome * (running[:, -1] <= bound) * (time <= latest)
        residuals[np.arange(len(time)), np.searchsorted(census.cuts, time)] += events
        return residuals, expected, np.sqrt(1 + most * most), most


@kernel
def _add_triangles(design: F64, pieces: F64, weights: F64, persons: I64, start: int, batch: F64) -> None:
    """Add each row's weighted outer products, one for each piece, to its person's stretched triangle."""
    width = design.shape[1]
    vector = np.empty(width)
    for row in range(len(design)):
        for piece in range(len(pieces)):
            if weights[row, piece] == 0:
                continue
            for column in range(width):
                vector[column] = design[row, column] + pieces[piece, column]
            place = start
            for first in range(width):
                line, rest = batch[persons[row], place:], vector[first:]
                scaled = weights[row, piece] * rest[0]
                line[0] += scaled * rest[0]
                scaled *= math.sqrt(2)
                for second in range(1, len(rest)):
                    line[second] += scaled * rest[second]
                place += len(rest)
