"""Meeting a budget of bytes by trial: far slower than `rate_control.spend`, but it needs no forecast."""

from functools import partial

from hushgrad.base.threads import run_all
from hushgrad.codecs.multilevel.blends import blend
from hushgrad.codecs.multilevel.planes import Draft, Plane, Sent

_TOLERANCE = 0.02
"""The search ends at resolutions this close, as a coded step has no finer values."""
_PASSES = 4
"""The most searches. Each leaves out one more plane whose size jumps."""


def spend_by_trial(planes: list[Plane], budget: int, unused: float, span: range) -> list[Sent]:
    """Code the planes in at most `budget` bytes, leaving in their values what was not sent."""
    drafts = {plane: plane.empty() for plane in planes}
    waiting, spare = list(planes), budget
    for _ in range(min(_PASSES, len(planes))):
        room = spare + sum(drafts[plane].size for plane in waiting)
        fitting, low, high = _bracket(waiting, room, span)
        finer = _drafts(waiting, high)
        _fill(fitting, finer, (low, high), room)
        if _gain(fitting) >= _gain({plane: drafts[plane] for plane in waiting}):
            drafts |= fitting
        spare = budget - _size(drafts)
        if spare <= unused or high >= span.stop:
            break
        waiting.remove(max(waiting, key=lambda plane: finer[plane].size - fitting[plane].size))
    return [plane.send(drafts[plane]) for plane in planes]


def _bracket(planes: list[Plane], budget: int, span: range) -> tuple[dict[Plane, Draft], float, float]:
    """The finest drafts that fit, their resolution, and one just past it."""
    low, high = float(span.start), float(span.stop)
    fitting = {plane: plane.empty() for plane in planes}
    while high - low > _TOLERANCE:
        middle = (low + high) / 2
        drafts = _drafts(planes, middle)
        if _size(drafts) <= budget:
            low, fitting = middle, drafts
        else:
            high = middle
    return fitting, low, high


def _fill(
    drafts: dict[Plane, Draft], finer: dict[Plane, Draft], bracket: tuple[float, float], budget: int
) -> None:
    """Spend the rest of the budget on the `finer` drafts, or parts of them: first where a byte gains most."""

    def gain_per_byte(plane: Plane) -> float:
        return (finer[plane].gain - drafts[plane].gain) / max(finer[plane].size - drafts[plane].size, 0.5)

    spare = budget - _size(drafts)
    for plane in sorted(drafts, key=gain_per_byte, reverse=True):
        draft, most = finer[plane], drafts[plane].size + spare
        if draft.size > most and spare and draft.gain > drafts[plane].gain:
            draft = blend(plane, *bracket, most)
        if draft.size <= most and draft.gain > drafts[plane].gain:
            drafts[plane], spare = draft, most - draft.size


def _drafts(planes: list[Plane], resolution: float) -> dict[Plane, Draft]:
    work = sum(plane.block.size for plane in planes)
    return dict(zip(planes, run_all(partial(Plane.draft, resolution=resolution), planes, work), strict=True))


def _size(drafts: dict[Plane, Draft]) -> int:
    return sum(draft.size for draft in drafts.values())


def _gain(drafts: dict[Plane, Draft]) -> float:
    return sum(draft.gain for draft in drafts.values())
