"""Meeting a budget of bytes: one step for all planes, found from their histograms."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

from hushgrad.base.threads import run_all
from hushgrad.codecs.multilevel.blends import blend
from hushgrad.codecs.multilevel.groups import BIT_PRICE
from hushgrad.codecs.multilevel.planes import COARSEST, Draft, Plane, Sent, step_of

_WAVES, _WAVE_SHARE = 3, 0.8
"""Planes are coded in waves. Each takes this share of what is left, and makes up for the last one's miss."""
_SLACK, _SLACK_RESOLUTION = 0.25, 2
"""A wave's miss may move the bytes of later waves by this share, and their resolution by about this much."""
_UNUSED, _LARGE_BUDGET = 0.015, 1 << 18
"""The share of the budget that may stay unused, so that few planes are coded twice. Forecasts of more bytes
are closer, so past a large budget the share falls, to half."""
_LOAN, _LOAN_PRICE = 0.75, 4
"""A wave may borrow this share of the later bytes, if it gains so many times their usual price."""
_ATTEMPTS = 8
"""The most times that one plane is coded."""
_RANGE, _TICKS = 100, 2
"""The search covers 25 octaves of steps, which is past the largest integer, in halves of a resolution."""
_VALUES_A_BYTE = 32
"""Coding one byte takes about as long as a quick pass over this many values."""


class Allowance(NamedTuple):
    """The bytes that a plane should take, and the `limit` up to which it may borrow from later planes."""

    least: float
    most: float
    limit: float


def span_of(*finest: int) -> range:
    """The resolutions to search, for planes that can be coded this finely."""
    return range(max(min(finest) - _RANGE, COARSEST), max(finest) + 1)


def resolution_for(size_at: Callable[[float], float], budget: float, span: range, guess: float) -> float:
    """The resolution at which `size_at` reaches the budget, or the nearest that there is."""
    size_of_tick = cache(lambda tick: size_at(tick / _TICKS))
    first, last = span[0] * _TICKS, span[-1] * _TICKS
    # Strides that double lead from the guess to ticks on either side of the budget.
    low = high = min(max(round(guess * _TICKS), first), last)
    stride = 1
    while size_of_tick(low) >= budget:
        if low == first:
            return span[0]
        low, high, stride = max(low - stride, first), low, 2 * stride
    while size_of_tick(high) < budget:
        if high == last:
            return span[-1]
        low, high, stride = high, min(high + stride, last), 2 * stride
    tick = low + 1 + bisect_left(range(low + 1, high), budget, key=size_of_tick)
    below, above = size_of_tick(tick - 1), size_of_tick(tick)
    return (tick - (above - budget) / (above - below)) / _TICKS


def share_out(
    planes: list[Plane], resolution: float, budget: float, later: Callable[[float], float], unused: float
) -> list[Allowance]:
    """What each plane of a wave may take, when `later(resolution)` bytes are expected to follow it."""
    sizes = [plane.expected_size(resolution) + 1e-3 for plane in planes]
    following = later(resolution)
    slack = min(_SLACK * following, max(following - later(resolution - _SLACK_RESOLUTION), 0))
    usable = budget / (sum(sizes) + following)
    margins = -unused - _SLACK * following, usable * slack, usable * _LOAN * following
    # A forecast errs like a count, by its square root. 16 bytes stand for the headers.
    deviations = [math.sqrt(size + 16) for size in sizes]
    total = sum(deviations)
    return [
        Allowance(*(usable * size + margin * each / total for margin in margins))
        for size, each in zip(sizes, deviations, strict=True)
    ]


def unused_of(budget: int) -> float:
    return _UNUSED * max(min(budget, _LARGE_BUDGET), budget / 2) + 2


def fitted(plane: Plane, resolution: float, allowance: Allowance) -> Draft:
    """A draft within its allowance, unless more bytes are worth far more than their usual price."""
    too_large: list[Draft] = []
    draft = _within(plane, resolution, allowance, too_large)
    price = _LOAN_PRICE * 8 * BIT_PRICE * step_of(min(resolution, plane.finest)) ** 2
    loans = [each for each in too_large if each.size <= allowance.limit]
    return max([draft, *loans], key=lambda each: each.gain - price * max(each.size, draft.size))


def _within(plane: Plane, resolution: float, allowance: Allowance, too_large: list[Draft]) -> Draft:
    """The draft at `resolution`, redone only if it misses. Those that were `too_large` are appended."""
    fitting, low, high = None, -math.inf, math.inf
    for attempt in range(_ATTEMPTS):
        draft = plane.draft(resolution)
        if draft.size > allowance.most:
            high = resolution
            too_large.append(draft)
        elif draft.size >= allowance.least or resolution >= plane.finest:
            return draft
        else:
            fitting, low = draft, resolution
        miss = (max(allowance.least, 0) + allowance.most) / 2 - draft.size
        wanted = plane.expected_size(resolution) + miss
        resolution = resolution_for(plane.expected_size, wanted, span_of(plane.finest), resolution)
        if fitting and high < math.inf:
            resolution = resolution if attempt < 3 and low < resolution < high else (low + high) / 2
        elif attempt:
            stride = 3.0 ** (attempt - 3)  # triples until the allowance is bracketed
            resolution = max(resolution, low + stride) if fitting else min(resolution, high - stride)
    # No step fits well when many magnitudes are equal, or the budget is a few bytes.
    if fitting and high < math.inf:
        return max(fitting, blend(plane, low, high, allowance.most), key=lambda draft: draft.gain)
    return fitting or plane.empty()


def spend(planes: list[Plane], budget: int, unused: float, span: range, resolution: float) -> list[Sent]:
    """Code the planes in at most `budget` bytes, near `resolution`. Their values keep what was not sent."""
    coded: dict[Plane, Sent] = {}
    for waves_left in reversed(range(_WAVES)):
        if waiting := [plane for plane in planes if plane not in coded]:
            resolution = resolution_for(partial(size_of_all, waiting), budget - unused / 2, span, resolution)
            sizes = {plane: plane.expected_size(resolution) for plane in waiting}
            wave = _next_wave(sizes) if waves_left else waiting
            later = partial(size_of_all, [plane for plane in waiting if plane not in wave])
            jobs = zip(wave, share_out(wave, resolution, budget, later, unused), strict=True)
            work = sum(plane.block.size + _VALUES_A_BYTE * int(sizes[plane]) for plane in wave)
            results = run_all(partial(_send, resolution), jobs, work)
            coded.update(zip(wave, results, strict=True))
            budget -= sum(len(sent.hidden) + len(sent.integers) for sent in results)
    return [coded[plane] for plane in planes]


def size_of_all(planes: list[Plane], resolution: float) -> float:
    return sum(plane.expected_size(resolution) for plane in planes)


def _send(resolution: float, job: tuple[Plane, Allowance]) -> Sent:
    return job[0].send(fitted(job[0], resolution, job[1]))


def _next_wave(sizes: dict[Plane, float]) -> list[Plane]:
    """The first planes, which are the largest: those left for later are the quickest to redo."""
    wave: list[Plane] = []
    left = _WAVE_SHARE * sum(sizes.values())
    for plane, size in sizes.items():
        if not wave or left >= size / 2:
            wave.append(plane)
            left -= size
    return wave
