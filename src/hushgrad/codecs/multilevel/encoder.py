"""The sender's side: choosing each block's rank and the step, then coding factors and remainders."""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np

from hushgrad.base.buffers import F32, F64
from hushgrad.base.threads import run_all
from hushgrad.codecs.multilevel import forecast, low_rank
from hushgrad.codecs.multilevel.bisection import spend_by_trial
from hushgrad.codecs.multilevel.blocks import Block
from hushgrad.codecs.multilevel.budget import (
    Allowance,
    resolution_for,
    share_out,
    size_of_all,
    span_of,
    spend,
    unused_of,
)
from hushgrad.codecs.multilevel.groups import BIT_PRICE
from hushgrad.codecs.multilevel.low_rank import Components, Factors
from hushgrad.codecs.multilevel.planes import FINEST, GroupMask, Plane, Sent, finest_resolution, step_of
from hushgrad.transport.orthogonal import OrthogonalMask

Result = TypeVar("Result")

_RANKS = np.array([0, 1, 2, 3, 4, 6, 8, 11, 14, 18, 24, 32, 40, 50, 64, 90, 128])
"""The ranks that are weighed against each other, about a third apart."""
_RANK_STRIDE, _SMALL_MODEL, _HUGE_MODEL = 32, 1 << 21, 1 << 25
"""Time grows with the rank searched, so the search goes past one stride only for small models or above
1 bit a value. In a huge model, memory limits it too: to a fifth of a matrix's shorter side."""
_BITS_A_FACTOR_ENTRY = 3
"""About what an entry of a useful factor takes. It tells how high a rank a block can afford."""
_MOST_SHIFT = 8
"""Factors are scaled for resolution 0, and move at most this much finer to meet the budget."""
_MOST_MISS = 2
"""A plane gets new classes if the forecast missed its resolution by more than this."""


class Encoder:
    """Codes one update in at most `budget` bytes.

    Attributes:
        energy: The update's sum of squares.
        clipped_energy: The same, with magnitudes clipped to `cap`.
        step: The step that `encode` planned for.
    """

    def __init__(
        self,
        values: F32,
        blocks: list[Block],
        budget: int,
        orthogonal: OrthogonalMask | None,
        cap: float = 0.0,
    ) -> None:
        self._values, self._blocks, self._budget, self._orthogonal = values, blocks, budget, orthogonal
        # For each block, its candidate ranks (then -1). For each rank, histograms of remainder and factors.
        self._ranks = np.full((len(blocks), _RANKS.size), -1)
        self._ranks[:, 0] = 0
        self._histograms = np.zeros((*self._ranks.shape, 2, forecast.BINS, 2))
        self._energies, totals, clipped = zip(*self._each(partial(self._measure, cap)), strict=True)
        self.energy, self.clipped_energy = sum(totals), sum(clipped)
        # Each block has its own limit, so that spare bytes reach a tiny tensor beside a large one.
        self._finest = [finest_resolution(energy.max() ** 0.5) for energy in self._energies]
        self._span = span_of(*[each for each in self._finest if each < FINEST] or [FINEST])
        self.step = math.inf

    def encode(self, by_trial: bool = False, factored: bool = True, classed: bool = True) -> list[Sent]:
        """Each block's bytes. The values keep what was not sent."""
        resolution, factors, remainders = self._choose_factors(factored)
        shift, allowances = self._fit_factors(factors, remainders, resolution) if factors else (0, {})
        self.step = step_of(resolution + shift)

        def split(index: int) -> tuple[bytes, Plane]:
            head = low_rank.NO_FACTORS
            if index in factors:
                head = factors.pop(index).take_out(self._values, shift, allowances[index])
            return head, self._plane(index, resolution + shift, classed)

        heads, planes = zip(*self._each(split), strict=True)
        budget = self._budget - sum(map(len, heads))
        surveyed, unused = list(planes), unused_of(self._budget)
        if classed:
            surveyed, resolution = self._resurveyed(surveyed, resolution + shift, budget)
        tails = (
            spend_by_trial(surveyed, budget, unused, self._span)
            if by_trial
            else spend(surveyed, budget, unused, self._span, resolution)
        )
        return [tail._replace(hidden=head + tail.hidden) for head, tail in zip(heads, tails, strict=True)]

    def _each(self, function: Callable[[int], Result]) -> list[Result]:
        return run_all(function, range(len(self._blocks)), self._values.size)

    def _measure(self, cap: float, index: int) -> tuple[F64, float, float]:
        """The energies of the rows and columns, of the block, and clipped. Fills in the rank 0 histogram."""
        block, histogram = self._blocks[index], self._histograms[index, 0, 0]
        by_row, by_column, clipped = forecast.line_energies(self._values, block, cap)
        if block.is_matrix:
            forecast.fill_histogram(by_row, by_column, 1.0, histogram)
        else:
            variances = by_row / block.lengths + 1e-200
            octaves = np.minimum(np.log2(variances.max() / variances), forecast.BINS - 1).astype(int)
            histogram.T[:] = [np.bincount(octaves, each, forecast.BINS) for each in (block.lengths, by_row)]
        return np.concatenate([by_row, by_column]), by_row.sum(), clipped

    def _forecast_resolution(self, guess: float) -> float:
        def size_at(resolution: float) -> float:
            return forecast.best_ranks(self._histograms, self._ranks, step_of(resolution))[2] / 8

        return resolution_for(size_at, self._budget, self._span, guess)

    def _choose_factors(self, factored: bool) -> tuple[float, dict[int, Factors], F64]:
        """The resolution forecast, the factors of the blocks where they pay, and histograms of the rest."""
        # A step of the values' root mean square takes about 2 bits a value.
        resolution = self._forecast_resolution(-2 * math.log2(self.energy / self._values.size + 1e-99))
        components = self._each(partial(self._factorise, step_of(resolution) if factored else math.inf))
        resolution = self._forecast_resolution(resolution) if any(components) else resolution
        choices, steps, _ = forecast.best_ranks(self._histograms, self._ranks, step_of(resolution))

        def factors_of(index: int) -> Factors | None:
            found, rank = components[index], self._ranks[index, choices[index]]
            return Factors(self._blocks[index], found, rank, steps[index]) if found and rank else None

        factors = {index: made for index, made in enumerate(self._each(factors_of)) if made}
        return resolution, factors, self._histograms[np.arange(choices.size), choices, 0]

    def _factorise(self, step: float, index: int) -> Components | None:
        """Find the block's strongest components, and list its candidate ranks."""
        block, energy, count = self._blocks[index], self._energies[index], self._rank_to_search(index, step)
        if not count:
            return None
        components = low_rank.strongest(
            block.view(self._values), energy, count, self._values.size > _SMALL_MODEL
        )
        ranks = self._ranks[index, : np.searchsorted(_RANKS, count) + 1]
        ranks[:] = np.minimum(_RANKS[: ranks.size], count)
        forecast.fill_histograms(energy, block.rows, *components, ranks[1:], self._histograms[index, 1:])
        return components

    def _rank_to_search(self, index: int, step: float) -> int:
        block, energy, size = self._blocks[index], self._energies[index], self._values.size
        if not block.is_matrix or energy.mean() < BIT_PRICE * step**2:
            return 0
        bits, _, _ = forecast.bits_and_error(self._histograms[index, 0, 0], step)
        affordable = bits / energy.size / _BITS_A_FACTOR_ENTRY / _RANK_STRIDE
        strides = max(math.ceil(min(affordable, max(8 * self._budget, _SMALL_MODEL) / size)), 1)
        most = low_rank.most_rank(block)
        return min(
            _RANK_STRIDE * strides, most, min(block.rows, block.width) // 5 if size > _HUGE_MODEL else most
        )

    def _fit_factors(
        self, factors: dict[int, Factors], remainders: F64, resolution: float
    ) -> tuple[float, dict[int, Allowance]]:
        """How far the resolution moves now that the factors' sizes are known, and what each may take."""
        planes, unused = [each.plane for each in factors.values()], unused_of(self._budget)
        budget = self._budget - len(self._blocks) - sum(len(each.header) for each in factors.values())

        def later(shift: float) -> float:
            return forecast.plane_bits(remainders, step_of(resolution + shift)) / 8

        shift = resolution_for(
            lambda by: size_of_all(planes, by) + later(by), budget - unused / 2, span_of(_MOST_SHIFT), 0
        )
        return shift, dict(zip(factors, share_out(planes, shift, budget, later, unused), strict=True))

    def _plane(self, index: int, resolution: float, classed: bool = True) -> Plane:
        mask = GroupMask(self._orthogonal, index) if self._orthogonal else None
        return Plane(self._values, self._blocks[index], round(resolution), mask, classed, self._finest[index])

    def _resurveyed(self, planes: list[Plane], surveyed: float, budget: int) -> tuple[list[Plane], float]:
        """Classes suit the resolution that they were drawn for. A plane with few bytes can afford none."""
        resolution = resolution_for(partial(size_of_all, planes), budget, self._span, surveyed)
        missed = abs(resolution - surveyed) > _MOST_MISS

        def anew(index: int) -> Plane:
            if not planes[index].expected_size(resolution + 0.5):
                return planes[index]
            plane = self._plane(index, resolution) if missed else planes[index]
            return plane if plane.classes_pay(resolution) else self._plane(index, resolution, classed=False)

        return run_all(anew, range(len(planes)), self._values.size if missed else 0), resolution
