"""Checking the encoder's result, and coding again by trial where its forecasts misled it.

Forecasts take values as Gaussian and sample them, so they can miss a spike, a tie or a small tensor. The
result is therefore measured against *top-k*: sending only the `k` largest values, exactly, for 48 bits each.

One of the second attempts codes just those `k` values, so the error never passes top-k's by more than 1% of
the energy. With a step of 1/15 of their root mean square, each errs by under 1.45 steps, which is that 1%.
Each then takes about 22 bits: 14 for its position at the lowest rate, a sign, and 7 for its level. Headers
take 20 bytes and at most 17 in 64 of the budget. That fits any budget from 80 bytes.
"""

from collections.abc import Iterator

import numpy as np

from hushgrad.base.buffers import F32
from hushgrad.base.dense_passes import sum_of_squares
from hushgrad.codecs.multilevel.blocks import Block
from hushgrad.codecs.multilevel.decoder import add_blocks
from hushgrad.codecs.multilevel.encoder import Encoder
from hushgrad.codecs.multilevel.planes import Sent
from hushgrad.codecs.multilevel.ranks import Planner
from hushgrad.transport.orthogonal import OrthogonalMask

_BYTES_A_VALUE = 6
_NEGLIGIBLE = 1e-9
"""An error under this share of the energy is near what the finest step leaves."""
_LEAST_USED = 0.92
_MOST_LEFT, _NOTICEABLE = 8, 0.01
"""A value of this many steps is worth 64 bytes, so more than any headers. It is starved if it is left behind
while it makes this share of the error."""
_SAMPLES, _SAMPLES_KEPT = 2048, 16
"""The sample that estimates top-k's threshold is at least this large, and has this many values above it."""


def encode(
    values: F32, blocks: list[Block], budget: int, framing: int, mask: OrthogonalMask | None
) -> list[Sent]:
    """Each block's bytes, at most `budget - framing` in all. The values keep what was not sent."""
    count, room = min(budget // _BYTES_A_VALUE, values.size), budget - framing
    threshold = _top_k_threshold(values, count)
    planner = Planner(values, blocks, room, cap=threshold)
    encoder = Encoder(planner, mask)
    sent = encoder.encode()
    error, peak = sum(each.error for each in sent), max(each.peak for each in sent)
    # Whatever the threshold, top-k removes at most `count` squared thresholds from the clipped energy.
    beats_top_k = error <= planner.clipped_energy - count * threshold**2
    used = framing + sum(len(each.hidden) + len(each.integers) for each in sent)
    starved = peak > _MOST_LEFT * encoder.step and peak**2 > _NOTICEABLE * error
    if error <= _NEGLIGIBLE * planner.energy or (
        beats_top_k and used >= _LEAST_USED * budget and not starved
    ):
        return sent
    original = values.copy()
    add_blocks(original, blocks, [each[:2] for each in sent], mask, 1.0)
    for other, left in _second_attempts(original, blocks, room, count, mask):
        if (other_error := sum_of_squares(left)) < error:
            sent, error, values[:] = other, other_error, left
    return sent


def _second_attempts(
    values: F32, blocks: list[Block], budget: int, count: int, mask: OrthogonalMask | None
) -> Iterator[tuple[list[Sent], F32]]:
    """Codings by trial, each with what it leaves: in full, in two simpler forms, and of top-k alone."""

    def by_trial(left: F32, factored: bool = False, classed: bool = False) -> tuple[list[Sent], F32]:
        encoder = Encoder(Planner(left, blocks, budget), mask)
        return encoder.encode(by_trial=True, factored=factored, classed=classed), left

    if any(block.is_matrix for block in blocks):
        yield by_trial(values.copy(), factored=True, classed=True)
    yield by_trial(values.copy(), classed=True)
    yield by_trial(values.copy())
    largest, top = np.argpartition(np.abs(values), -count)[-count:], np.zeros_like(values)
    top[largest] = values[largest]
    coded, left = by_trial(top)
    values[largest] = left[largest]
    yield coded, values


def _top_k_threshold(values: F32, count: int) -> float:
    """About the least of the `count` largest magnitudes."""
    stride = min(values.size // _SAMPLES, count // _SAMPLES_KEPT) | 1
    sample, above = np.abs(values[::stride]), max(count // stride, 1)
    return float(np.partition(sample, -above)[-above])
