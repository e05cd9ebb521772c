"""The sender's side: coding the factors that were planned, then what remains of each block."""

import math
from functools import partial

from hushgrad.base.buffers import F64
from hushgrad.base.threads import run_all
from hushgrad.codecs.multilevel import low_rank, rate_model
from hushgrad.codecs.multilevel.bisection import spend_by_trial
from hushgrad.codecs.multilevel.low_rank import Factors
from hushgrad.codecs.multilevel.planes import GroupMask, Plane, Sent, step_of
from hushgrad.codecs.multilevel.ranks import Planner
from hushgrad.codecs.multilevel.rate_control import (
    Allowance,
    resolution_for,
    share_out,
    size_of_all,
    span_of,
    spend,
    unused_of,
)
from hushgrad.transport.orthogonal import OrthogonalMask

_MOST_SHIFT = 8
"""Factors are scaled for resolution 0, and move at most this much finer to meet the budget."""
_MOST_MISS = 2
"""A plane gets new classes if the forecast missed its resolution by more than this."""


class Encoder:
    """Codes a planner's update within its budget.

    Attributes:
        step: The step that `encode` planned for.
    """

    def __init__(self, planner: Planner, orthogonal: OrthogonalMask | None) -> None:
        self._planner, self._orthogonal = planner, orthogonal
        self._values, self._budget, self._span = planner.values, planner.budget, planner.span
        self.step = math.inf

    def encode(self, by_trial: bool = False, factored: bool = True, classed: bool = True) -> list[Sent]:
        """Each block's bytes. The values keep what was not sent."""
        resolution, factors, remainders = self._planner.plan(factored)
        shift, allowances = self._fit_factors(factors, remainders, resolution) if factors else (0, {})
        self.step = step_of(resolution + shift)

        def split(index: int) -> tuple[bytes, Plane]:
            head = low_rank.NO_FACTORS
            if index in factors:
                head = factors.pop(index).take_out(self._values, shift, allowances[index])
            return head, self._plane(index, resolution + shift, classed)

        heads, planes = zip(*self._planner.each(split), strict=True)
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

    def _fit_factors(
        self, factors: dict[int, Factors], remainders: F64, resolution: float
    ) -> tuple[float, dict[int, Allowance]]:
        """How far the resolution moves now that the factors' sizes are known, and what each may take."""
        planes, unused = [each.plane for each in factors.values()], unused_of(self._budget)
        budget = self._budget - len(self._planner.blocks) - sum(len(each.header) for each in factors.values())

        def later(shift: float) -> float:
            return rate_model.plane_bits(remainders, step_of(resolution + shift)) / 8

        shift = resolution_for(
            lambda by: size_of_all(planes, by) + later(by), budget - unused / 2, span_of(_MOST_SHIFT), 0
        )
        return shift, dict(zip(factors, share_out(planes, shift, budget, later, unused), strict=True))

    def _plane(self, index: int, resolution: float, classed: bool = True) -> Plane:
        mask = GroupMask(self._orthogonal, index) if self._orthogonal else None
        block, finest = self._planner.blocks[index], self._planner.finest[index]
        return Plane(self._values, block, round(resolution), mask, classed, finest)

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
