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
from hushgrad.base.jit import kernel
from hushgrad.base.threads import run_all
from hushgrad.codecs.multilevel.blocks import Block
from hushgrad.codecs.multilevel.decoder import add_blocks
from hushgrad.codecs.multilevel.encoder import Coded, Encoder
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


def encode(values: F32, blocks: list[Block], budget: int, framing: int, mask: OrthogonalMask | None) -> Coded:
    """Each block's bytes, at most `budget - framing` in all. The values keep what was not sent."""
    count, room = min(budget // _BYTES_A_VALUE, values.size), budget - framing
    threshold = _top_k_threshold(values, count)
    energy, clipped, _ = _measure(values, blocks, threshold)
    encoder = Encoder(values, blocks, room, mask)
    coded = encoder.encode()
    error, _, peak = _measure(values, blocks, 0.0)
    # Whatever the threshold, top-k removes at most `count` squared thresholds from the clipped energy.
    beats_top_k = error <= clipped - count * threshold**2
    used = framing + sum(len(hidden) + len(integers) for hidden, integers in coded)
    starved = peak > _MOST_LEFT * encoder.step and peak**2 > _NOTICEABLE * error
    if error <= _NEGLIGIBLE * energy or (beats_top_k and used >= _LEAST_USED * budget and not starved):
        return coded
    original = values.copy()
    add_blocks(original, blocks, coded, mask, 1.0)
    for other, left in _second_attempts(original, blocks, room, count, mask):
        if (other_error := _measure(left, blocks, 0.0)[0]) < error:
            coded, error, values[:] = other, other_error, left
    return coded


def _second_attempts(
    values: F32, blocks: list[Block], budget: int, count: int, mask: OrthogonalMask | None
) -> Iterator[tuple[Coded, F32]]:
    """Codings by trial, each with what it leaves: in full, in two simpler forms, and of top-k alone."""
    forms = [(True, True)] * any(block.is_matrix for block in blocks) + [(False, True), (False, False)]
    for factored, classed in forms:
        left = values.copy()
        yield (
            Encoder(left, blocks, budget, mask).encode(by_trial=True, factored=factored, classed=classed),
            left,
        )
    largest, left = np.argpartition(np.abs(values), -count)[-count:], np.zeros_like(values)
    left[largest] = values[largest]
    coded = Encoder(left, blocks, budget, mask).encode(by_trial=True, factored=False, classed=False)
    values[largest] = left[largest]
    yield coded, values


def _top_k_threshold(values: F32, count: int) -> float:
    """About the least of the `count` largest magnitudes."""
    stride = min(values.size // _SAMPLES, count // _SAMPLES_KEPT) | 1
    sample, above = np.abs(values[::stride]), max(count // stride, 1)
    return float(np.partition(sample, -above)[-above])


def _measure(values: F32, blocks: list[Block], cap: float) -> tuple[float, float, float]:
    """The energy, the energy with magnitudes clipped to `cap`, and the largest magnitude."""
    energies, clipped, peaks = zip(
        *run_all(lambda block: _measure_block(values, block, cap), blocks, values.size), strict=True
    )
    return sum(energies), sum(clipped), max(peaks)


@kernel(fastmath=True)
def _measure_block(values: F32, block: Block, cap: float) -> tuple[float, float, float]:
    energy = clipped = peak = 0.0
    for index in range(block.starts.size):
        row = values[block.starts[index] :][: block.lengths[index]]
        for column in range(row.size):
            square = np.float64(row[column]) ** 2
            energy += square
            clipped += min(square, cap * cap)
            peak = max(peak, square)
    return energy, clipped, peak**0.5
