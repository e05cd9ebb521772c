"""Choosing each block's rank, and a first step for the whole model, from forecasts of bits and error."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from hushgrad.base.buffers import F32, F64, I64
from hushgrad.base.threads import run_all
from hushgrad.codecs.multilevel import low_rank, rate_model
from hushgrad.codecs.multilevel.blocks import Block
from hushgrad.codecs.multilevel.groups import BIT_PRICE
from hushgrad.codecs.multilevel.low_rank import Factors
from hushgrad.codecs.multilevel.planes import FINEST, finest_resolution, step_of
from hushgrad.codecs.multilevel.rate_control import resolution_for, span_of
from hushgrad.codecs.multilevel.subspace import Components, strongest

Result = TypeVar("Result")

_RANKS = np.array([0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 40, 48, 64, 80, 96, 128])
"""The ranks that are weighed against each other."""
_FIRST_RANK, _FEW_BITS = 16, 0.5
"""The search starts at this rank, or at half of it for a block that gets under so many bits a value."""
_LEAST_WORTH, _TIMED_MODEL = 0.007, 1 << 23
"""A block's rank doubles if each of its last components lowered the error by this share, times the block's
share of the values, on which its time depends. A smaller model is quick anyway, and counts as so large."""
_RANK_STRIDE, _SMALL_MODEL, _HUGE_MODEL = 32, 1 << 21, 1 << 25
"""The search goes past one stride only for small models or above 1 bit a value. In a huge model, memory
limits it too: to a fifth of a matrix's shorter side."""
_BITS_A_FACTOR_ENTRY = 3
"""About what an entry of a useful factor takes. It tells how high a rank a block can afford."""


class Plan(NamedTuple):
    """The resolution forecast, the factors of the blocks where they pay, and histograms of what remains."""

    resolution: float
    factors: dict[int, Factors]
    remainders: F64


class Planner:
    """Measures an update, then plans how to code it in `budget` bytes.

    Attributes:
        energy: The update's sum of squares.
        clipped_energy: The same, with magnitudes clipped to `cap`.
        finest: Each block's highest resolution.
        span: The resolutions worth searching.
    """

    def __init__(self, values: F32, blocks: list[Block], budget: int, cap: float = 0.0) -> None:
        self.values, self.blocks, self.budget = values, blocks, budget
        # For each block, its candidate ranks (then -1). For each rank, histograms of remainder and factors.
        self._ranks = np.full((len(blocks), _RANKS.size), -1)
        self._ranks[:, 0] = 0
        self._histograms = np.zeros((*self._ranks.shape, 2, rate_model.BINS, 2))
        self._components: dict[int, Components] = {}
        self._lines, self._totals, peaks, clipped = zip(*self.each(partial(self._measure, cap)), strict=True)
        self._lines_left = list(self._lines)
        self.energy, self.clipped_energy = sum(self._totals), sum(clipped)
        # Each block has its own limit, so that spare bytes reach a tiny tensor beside a large one.
        self.finest = [finest_resolution(peak**0.5) for peak in peaks]
        self.span = span_of(*[each for each in self.finest if each < FINEST] or [FINEST])

    def each(self, function: Callable[[int], Result]) -> list[Result]:
        """`function` of each block's index."""
        return run_all(function, range(len(self.blocks)), self.values.size)

    def plan(self, factored: bool) -> Plan:
        # A step of the values' root mean square takes about 2 bits a value.
        resolution = self._resolution(-2 * math.log2(self.energy / self.values.size + 1e-99))
        searches = [self._ranks_to_search(index, step_of(resolution)) for index in range(len(self.blocks))]
        searching = [index for index, ranks in enumerate(searches) if ranks and factored]
        while True:
            if searching:
                jobs = [(index, searches[index].pop(0)) for index in searching]
                run_all(self._factorise, jobs, sum(self.blocks[index].size for index in searching))
                resolution = self._resolution(resolution)
            choices, steps, _, worth = self._best_ranks(resolution)
            least = _LEAST_WORTH / max(self.values.size, _TIMED_MODEL)
            searching = [i for i in searching if searches[i] and worth[i] > least * self.blocks[i].size]
            if not searching:
                break

        def factors_of(index: int) -> Factors | None:
            found, rank = self._components.pop(index, None), int(self._ranks[index, choices[index]])
            return Factors(self.blocks[index], found, rank, steps[index]) if found and rank else None

        factors = {index: made for index, made in enumerate(self.each(factors_of)) if made}
        return Plan(resolution, factors, self._histograms[np.arange(choices.size), choices, 0])

    def _measure(self, cap: float, index: int) -> tuple[F64, float, float, float]:
        return rate_model.measure(self.values, self.blocks[index], cap, self._histograms[index, 0, 0])

    def _best_ranks(self, resolution: float) -> tuple[I64, F64, float, F64]:
        return rate_model.best_ranks(self._histograms, self._ranks, step_of(resolution))

    def _resolution(self, guess: float) -> float:
        return resolution_for(lambda at: self._best_ranks(at)[2] / 8, self.budget, self.span, guess)

    def _ranks_to_search(self, index: int, step: float) -> list[int]:
        """The ranks that the block's search may reach, one after another."""
        block, size, lines = self.blocks[index], self.values.size, self._lines[index].size
        if not block.is_matrix or 2 * self._totals[index] / lines < BIT_PRICE * step**2:
            return []
        bits, _, _ = rate_model.bits_and_error(self._histograms[index, 0, 0], step)
        affordable = bits / lines / _BITS_A_FACTOR_ENTRY / _RANK_STRIDE
        strides = max(math.ceil(min(affordable, max(8 * self.budget, _SMALL_MODEL) / size)), 1)
        most = min(_RANK_STRIDE * strides, low_rank.most_rank(block))
        if size > _HUGE_MODEL:
            most = min(most, block.rows // 5, block.width // 5)
        ranks = [min(_FIRST_RANK if bits > _FEW_BITS * block.size else _FIRST_RANK // 2, most)]
        while ranks[-1] < most:
            ranks.append(min(2 * ranks[-1], most))
        return ranks if most else []

    def _factorise(self, job: tuple[int, int]) -> None:
        """Find a block's strongest components, and list its candidate ranks."""
        index, count = job
        matrix, known = self.blocks[index].view(self.values), self._components.get(index)
        found = self._components[index] = strongest(matrix, self._lines_left[index], count, known)
        self._lines_left[index] = rate_model.fill_histograms(
            self._lines[index], *found, _RANKS, self._ranks[index], self._histograms[index]
        )
