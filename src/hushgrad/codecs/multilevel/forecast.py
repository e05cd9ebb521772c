"""Forecasts of bits and error, taking each value as Gaussian with its row's and column's variance.

A histogram of those variances is `(BINS, 2)`: for each octave, a count of values and their energy.
"""

import numpy as np

from hushgrad.base.buffers import F32, F64, I64
from hushgrad.base.casts import u64
from hushgrad.base.jit import kernel
from hushgrad.codecs.multilevel.ans import LIMIT
from hushgrad.codecs.multilevel.blocks import Block
from hushgrad.codecs.multilevel.groups import BIT_PRICE

_OCTAVES = 24
"""Lines whose energy lies further below the strongest one's share the last bin."""
BINS = 2 * _OCTAVES
_COMPONENT_BITS, _FACTOR_HEADER_BITS = 16, 160
"""About what a component's weight and class take, and the headers of a plane of factors."""
_PLANE_HEADER_BITS = 96
"""The least that a plane takes beside its integers, if it has any."""
_FINEST_RATIO = 12.0 * LIMIT**2
"""A variance over the rounding noise of the finest step that a plane can have."""


@kernel(fastmath=True)
def line_energies(values: F32, block: Block, cap: float) -> tuple[F64, F64, float]:
    """The sums of squares of a plane's rows and of its columns, and of all magnitudes clipped to `cap`."""
    by_row, by_column, clipped, most = np.empty(block.starts.size), np.zeros(block.width), 0.0, cap * cap
    for index in range(by_row.size):
        row, total = values[block.starts[index] :][: block.lengths[index]], 0.0
        for column in range(row.size):
            square = np.float64(row[column]) * np.float64(row[column])
            total += square
            by_column[column] += square
            clipped += square if square < most else most
        by_row[index] = total
    return by_row, by_column, clipped


@kernel(fastmath=True)
def _profile(energy: F64) -> tuple[F64, float]:
    """The count and energy of the lines in each octave below the strongest, and the whole energy."""
    peak = total = 1e-200
    for line in range(energy.size):
        peak = max(peak, energy[line])
        total += energy[line]
    bins, top = np.zeros((_OCTAVES, 2)), np.float64(peak).view(np.int64)
    for line in range(energy.size):
        octave = u64(min((top - np.float64(energy[line]).view(np.int64)) >> 52, _OCTAVES - 1))
        bins[octave, 0] += 1
        bins[octave, 1] += energy[line]
    return bins, total


@kernel
def fill_histogram(by_row: F64, by_column: F64, gain: float, histogram: F64) -> None:
    """The histogram of a plane whose rows have `gain` times these energies, shared out as `by_column`."""
    (rows, _), (columns, total) = _profile(by_row), _profile(by_column)
    for row in range(_OCTAVES):
        for column in range(_OCTAVES if rows[row, 1] else 0):
            histogram[row + column, 0] += rows[row, 0] * columns[column, 0]
            histogram[row + column, 1] += gain * rows[row, 1] * (columns[column, 1] / total)


@kernel(fastmath=True)
def fill_histograms(energy: F64, rows: int, factors: F32, energies: F64, ranks: I64, histograms: F64) -> None:
    """For each rank, the histograms of what is left of the matrix and of the factors.

    `energy` lists the rows, then the columns; so does each row of `factors`, as two unit vectors.
    """
    taken, usage, left, done = np.zeros(energy.size), np.zeros(energy.size), np.empty(energy.size), 0
    for index in range(ranks.size):
        for component in range(done, ranks[index]):
            # A fourth root, or the first component alone would decide which lines count as busy.
            weight = np.sqrt(np.sqrt(energies[component]))
            for line in range(energy.size):
                square = np.float64(factors[component, line]) ** 2
                taken[line] += energies[component] * square
                usage[line] += weight * square
        done = ranks[index]
        for line in range(energy.size):
            # The floor is the rounding noise of float32 factors.
            left[line] = max(energy[line] - taken[line], 1e-7 * energy[line])
        fill_histogram(left[:rows], left[rows:], 1.0, histograms[index, 0])
        fill_histogram(energies[:done], usage, 2.0, histograms[index, 1])  # two vectors a component


@kernel(fastmath=True)
def bits_and_error(histogram: F64, step: float) -> tuple[float, float, float]:
    """Bits, squared error, and the share of added noise that would stay in the error.

    `ratio` is a variance over the rounding noise, `step**2 / 12`. Where it is large, the rate is the entropy
    of a rounded Gaussian, `log2(pi * e / 6 * ratio) / 2` with `pi * e / 6` about 1.4, and the error is that
    noise. Where it is small, nothing is sent and the error is the variance. The curves between, with their
    1.5, 24 and 5, are fitted to what `groups.plan_rounding` does to Gaussian values.
    """
    floor = step * step / 12
    bits = error = energy = 0.0
    for octave in range(len(histogram)):
        count, total = histogram[octave, 0], histogram[octave, 1]
        if total > 0:
            ratio = min(total / (count * floor), _FINEST_RATIO)
            cube = ratio**3
            rate = np.log2(1 + 1.4 * ratio * cube / (cube + 1.5 * ratio**2 + 24)) / 2
            bits += count * rate
            error += count * floor * min((ratio + cube / 5) / (1 + cube / 5), ratio - 12 * BIT_PRICE * rate)
            energy += total
    return bits, error, max(error / energy, 1e-12) if energy else 1.0


@kernel
def _with_header(bits: float) -> float:
    """An integer takes about 8 bits, so a plane with fewer may well be empty."""
    return bits + _PLANE_HEADER_BITS * min(bits / 8, 1.0)


@kernel
def plane_bits(histograms: F64, step: float) -> float:
    """The bits of all these planes."""
    total = 0.0
    for histogram in histograms:
        total += _with_header(bits_and_error(histogram, step)[0])
    return total


@kernel
def best_ranks(histograms: F64, ranks: I64, step: float) -> tuple[I64, F64, float]:
    """For each block, the choice of rank with the least error at a bit's price, and its factors' step.

    Last comes the number of bits in all. A block's choices end at the first negative rank.
    """
    choices, steps, total = np.zeros(len(ranks), np.int64), np.zeros(len(ranks)), 0.0
    for block in range(len(ranks)):
        least, spent = np.inf, 0.0
        for choice in range(ranks.shape[1]):
            if ranks[block, choice] < 0:
                break
            bits, error, noise_share = bits_and_error(histograms[block, choice, 0], step)
            # Where the rest is coded finely it mends the factors' errors, so those can be coarser.
            factor_step = step / np.sqrt(noise_share)
            factor_bits, factor_error, _ = bits_and_error(histograms[block, choice, 1], factor_step)
            bits = _with_header(bits) + factor_bits
            bits += _FACTOR_HEADER_BITS * (choice > 0) + _COMPONENT_BITS * ranks[block, choice]
            error += noise_share * factor_error
            cost = error + BIT_PRICE * step * step * bits
            if cost < least:
                least, spent = cost, bits
                choices[block], steps[block] = choice, factor_step
        total += spent
    return choices, steps, total
