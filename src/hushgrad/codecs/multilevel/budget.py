"""Meeting a budget of bytes: one step for all planes, found from their histograms."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import partial

from hushgrad.codecs.multilevel.planes import COARSEST, Draft, Plane
from hushgrad.threads import run_all

# Planes are coded in waves, each of which makes up for what the forecast of the one before missed.
_WAVE_SHARE = 0.8
_WAVES = 3
_SLACK = 0.25
_UNUSED = 0.015
_ATTEMPTS = 6


def level_for(size_at: Callable[[int], float], budget: float, finest: int) -> float:
    """The level, between whole ones if need be, at which `size_at` reaches the budget."""
    levels = range(max(finest - 100, COARSEST), finest + 1)
    index = bisect_left(levels, budget, key=size_at)
    if not 0 < index < len(levels):
        return levels[min(index, len(levels) - 1)]
    low, high = size_at(levels[index - 1]), size_at(levels[index])
    return levels[index - 1] + (budget - low) / (high - low)


def _size_between(plane: Plane, level: float) -> float:
    low, high = plane.expected_size(math.floor(level)), plane.expected_size(math.floor(level) + 1)
    return low + (high - low) * (level % 1)


def fitted(plane: Plane, level: float, least: float, most: float, redo_short: bool = True) -> Draft:
    """A draft of at most `most` bytes. The one at `level` is only redone if it misses the range."""
    fitting: Draft | None = None
    too_large: Draft | None = None
    low, high = -math.inf, math.inf
    for attempt in range(_ATTEMPTS):
        draft = plane.draft(level)
        if draft.size > most:
            too_large, high = draft, level
        elif draft.size >= least or level >= plane.finest or not (redo_short or attempt):
            return draft
        else:
            fitting, low = draft, level
        wanted = _size_between(plane, level) + ((least + most) / 2 - draft.size) * 1.5**attempt
        level = level_for(plane.expected_size, wanted, plane.finest)
        if not low < level < high:
            level = (
                (max(low, high - 2) + min(high, low + 2)) / 2
                if fitting and too_large
                else (low + 1 if fitting else high - 1)
            )
    # No step fits well when many magnitudes are equal, or the budget is a few bytes.
    drafts = [fitting, too_large and plane.shortened(too_large, most)]
    return max(filter(None, drafts), key=lambda draft: draft.rounded.energy)


def spend(planes: list[Plane], budget: int, finest: int) -> list[tuple[bytes, bytes]]:
    """Code the planes in at most `budget` bytes, leaving in their values what was not sent."""
    coded: dict[Plane, tuple[bytes, bytes]] = {}
    waiting, unused = planes, _UNUSED * budget + 2

    def code(level: float, job: tuple[Plane, float, float]) -> tuple[bytes, bytes]:
        draft = fitted(job[0], level, *job[1:])
        draft.rounded.add_to(job[0].values, -1.0)
        return draft.hidden, draft.integers

    for waves_left in reversed(range(_WAVES)):
        level = level_for(partial(_size_of_all, waiting), budget - unused / 2, finest)
        sizes = {plane: _size_between(plane, level) + 1e-3 for plane in waiting}
        wave = _first_wave(sizes) if waves_left else waiting
        now, later = sum(sizes[plane] for plane in wave), sum(sizes.values())
        later -= now
        middle = budget * now / (now + later)
        least, most = middle - unused - _SLACK * later, middle + _SLACK * (budget - middle)
        if level >= finest:
            least = 0
        jobs = [(plane, least * sizes[plane] / now, most * sizes[plane] / now) for plane in wave]
        jobs.sort(key=lambda job: -job[2])
        results = run_all(partial(code, level), jobs, sum(plane.block.size for plane in wave))
        coded.update(zip((job[0] for job in jobs), results, strict=True))
        budget -= sum(len(hidden) + len(integers) for hidden, integers in results)
        waiting = [plane for plane in waiting if plane not in coded]
        if not waiting:
            break
    return [coded[plane] for plane in planes]


def _size_of_all(planes: list[Plane], level: int) -> float:
    return sum(plane.expected_size(level) for plane in planes)


def _first_wave(sizes: dict[Plane, float]) -> list[Plane]:
    """The planes with the most values, leaving for later those that are quickest to redo."""
    wave, left = [], _WAVE_SHARE * sum(sizes.values())
    for plane in sorted(sizes, key=lambda plane: -plane.block.size):
        if left > 0:
            wave.append(plane)
            left -= sizes[plane]
    return wave
