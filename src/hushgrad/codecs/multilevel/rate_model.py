"""Forecasts of bits and error, taking each value as Gaussian with its row's and column's variance.

A histogram of those variances is `(BINS, 2)`: for each octave, a count of values and their energy.
"""

import numpy as np

from hushgrad.base.buffers import F32, F64, I64
from hushgrad.base.casts import i64, u64
from hushgrad.base.jit import kernel
from hushgrad.base.prefetch import STRETCH, prefetch_after
from hushgrad.base.scratch import empty, zeros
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
def measure(values: F32, block: Block, cap: float, histogram: F64) -> tuple[F64, float, float, float]:
    """Fill in a block's histogram.

    Returns:
        Sums of squares: of each row, then each column; of the block; of its strongest line; and of its
        magnitudes clipped to `cap`.
    """
    lines, whole, clipped, most = zeros(block.starts.size + block.width, np.float64), 0.0, 0.0, cap * cap
    by_row, by_column = lines[: block.starts.size], lines[block.starts.size :]
    for index in range(by_row.size):
        start, length, total = block.starts[index], block.lengths[index], 0.0
        row = values[start:]
        for first in range(0, length, STRETCH):
            prefetch_after(values, start + first)
            for column in range(u64(first), u64(min(first + STRETCH, length))):
                square = np.float64(row[column]) * np.float64(row[column])
                total += square
                by_column[column] += square
                clipped += square if square < most else most
        by_row[index], whole = total, whole + total
    if block.is_matrix:
        _fill_for_matrix(by_row, by_column, np.float64(1), histogram)
    else:
        _fill_for_rows(by_row, block.lengths, histogram)
    return lines, whole, _peak(lines), clipped


@kernel
def _peak(energies: F64) -> float:
    """Bit patterns sort as the energies do, and their maximum vectorises."""
    peak = i64(0)
    for index in range(energies.size):
        peak = max(peak, np.float64(energies[index]).view(np.int64))
    return float(np.int64(peak).view(np.float64))


@kernel
def _octaves_below(peak: float, energy: float) -> int:
    return max(int(np.float64(peak).view(np.int64) - np.float64(energy).view(np.int64)) >> 52, 0)


@kernel
def _fill_for_rows(by_row: F64, lengths: I64, histogram: F64) -> None:
    """The histogram of a flat block, whose columns mean nothing."""
    peak = 1e-200
    for row in range(by_row.size):
        peak = max(peak, by_row[row] / lengths[row])
    for row in range(by_row.size):
        octave = min(_octaves_below(peak, by_row[row] / lengths[row]), BINS - 1)
        histogram[octave, 0] += lengths[row]
        histogram[octave, 1] += by_row[row]


@kernel
def _profile(energy: F64) -> tuple[F64, float]:
    """The count and energy of the lines in each octave below the strongest, and the whole energy."""
    # Neighbours tend to share an octave, so each of four has its own bins, and need not wait for the others.
    shared, peak, total = zeros((4, _OCTAVES, 2), np.float64), _peak(energy), 1e-200
    for line in range(energy.size):
        octave = u64(min(_octaves_below(peak, energy[line]), _OCTAVES - 1))
        shared[line & 3, octave, 0] += 1
        shared[line & 3, octave, 1] += energy[line]
    bins = shared[0]
    for octave in range(_OCTAVES):
        for kind in range(2):
            bins[octave, kind] += shared[1, octave, kind] + shared[2, octave, kind] + shared[3, octave, kind]
        total += bins[octave, 1]
    return bins, total


@kernel
def _fill_for_matrix(by_row: F64, by_column: F64, gain: float, histogram: F64) -> None:
    """The histogram of a plane whose rows have `gain` times these energies, shared out as `by_column`."""
    (rows, _), (columns, total) = _profile(by_row), _profile(by_column)
    for row in range(_OCTAVES):
        for column in range(_OCTAVES if rows[row, 1] else 0):
            histogram[row + column, 0] += rows[row, 0] * columns[column, 0]
            histogram[row + column, 1] += gain * rows[row, 1] * (columns[column, 1] / total)


@kernel(fastmath=True)
def _add_squares(vector: F32, energy: float, taken: F64, usage: F64) -> None:
    # A fourth root, or the first component alone would decide which lines count as busy.
    weight = np.sqrt(np.sqrt(energy))
    for line in range(vector.size):
        square = np.float64(vector[line]) * np.float64(vector[line])
        taken[line] += energy * square
        usage[line] += weight * square


@kernel
def fill_histograms(
    energy: F64, left: F32, right: F32, energies: F64, grid: I64, ranks: I64, histograms: F64
) -> F64:
    """List the `ranks` of the `grid` that the components reach, with histograms of remainder and factors.

    `energy` lists the rows, then the columns. So does the result, which is what all the components leave. A
    rank that is listed already stays as it is.
    """
    taken, usage, rest = (
        zeros(energy.size, np.float64),
        zeros(energy.size, np.float64),
        empty(energy.size, np.float64),
    )
    rows, done = left.shape[1], 0
    for index in range(1, grid.size):
        rank = min(grid[index], energies.size)
        for component in range(done, rank):
            _add_squares(left[component], energies[component], taken, usage)
            _add_squares(right[component], energies[component], taken[rows:], usage[rows:])
        if ranks[index] < rank > done:
            ranks[index], histograms[index] = rank, 0
            for line in range(energy.size):
                # The floor is the rounding noise of float32 factors.
                rest[line] = max(energy[line] - taken[line], 1e-7 * energy[line])
            _fill_for_matrix(rest[:rows], rest[rows:], np.float64(1), histograms[index, 0])
            # A component has two vectors.
            _fill_for_matrix(energies[:rank], usage, np.float64(2), histograms[index, 1])
        done = rank
    return rest


@kernel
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
    for plane in range(len(histograms)):
        total += _with_header(bits_and_error(histograms[plane], step)[0])
    return total


@kernel
def best_ranks(histograms: F64, ranks: I64, step: float) -> tuple[I64, F64, float, F64]:
    """For each block, the choice of rank with the least error at a bit's price, and its factors' step.

    Then come the number of bits in all, and what each of a block's last components is worth, as a share of
    the whole error. A block's choices end at the first negative rank.
    """
    choices, steps, worth = (
        zeros(len(ranks), np.int64),
        zeros(len(ranks), np.float64),
        zeros(len(ranks), np.float64),
    )
    all_bits, all_error = 0.0, 1e-200
    for block in range(len(ranks)):
        least, spent, left = np.inf, 0.0, 0.0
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
            if choice:
                worth[block] = (least - cost) / (ranks[block, choice] - ranks[block, choices[block]])
            if cost < least:
                least, spent, left = cost, bits, error
                choices[block], steps[block] = choice, factor_step
        all_bits, all_error = all_bits + spent, all_error + left
    for block in range(len(ranks)):
        worth[block] /= all_error
    return choices, steps, all_bits, worth
