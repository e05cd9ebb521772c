"""Forecasts of bits and error, taking each value as Gaussian with its row's and column's variance.

A spread is a histogram of those variances: `spread[bin]` holds a count of values and their energy.
"""

import numpy as np

from hushgrad.arrays import F32, F64, I64
from hushgrad.kernels.groups import BIT_PRICE
from hushgrad.kernels.jit import kernel

_OCTAVES = 24
BINS = 2 * _OCTAVES
_COMPONENT_BITS = 16
_FACTOR_HEADER_BITS = 160


@kernel(fastmath=True)
def energies(values: F32, starts: I64, lengths: I64, width: int) -> tuple[F64, F64]:
    """The sums of squares of a plane's rows and of its columns."""
    by_row, by_column = np.empty(starts.size), np.zeros(width)
    for index in range(starts.size):
        row, total = values[starts[index] :][: lengths[index]], 0.0
        for column in range(row.size):
            square = np.float64(row[column]) * np.float64(row[column])
            total += square
            by_column[column] += square
        by_row[index] = total
    return by_row, by_column


@kernel(fastmath=True)
def _profile(energy: F64) -> tuple[F64, float]:
    """The count and energy of the lines in each octave below the strongest, and the whole energy."""
    peak = total = 1e-200
    for line in range(energy.size):
        peak = max(peak, energy[line])
        total += energy[line]
    bins, top = np.zeros((_OCTAVES, 2)), np.float64(peak).view(np.int64)
    for line in range(energy.size):
        octave = np.uint64(min((top - np.float64(energy[line]).view(np.int64)) >> 52, _OCTAVES - 1))
        bins[octave, 0] += 1
        bins[octave, 1] += energy[line]
    return bins, total


@kernel
def fill_spread(by_row: F64, by_column: F64, spread: F64) -> None:
    (rows, total), (columns, _) = _profile(by_row), _profile(by_column)
    for row in range(_OCTAVES):
        for column in range(_OCTAVES if rows[row, 1] else 0):
            spread[row + column, 0] += rows[row, 0] * columns[column, 0]
            spread[row + column, 1] += rows[row, 1] * columns[column, 1] / total


@kernel(fastmath=True)
def spreads_by_rank(energy: F64, rows: int, factors: F32, strengths: F64, ranks: I64) -> F64:
    """For each rank, the spreads of what is left of the matrix and of the factors.

    `energy` lists the rows, then the columns; so does each row of `factors`, as two unit vectors.
    """
    spreads = np.zeros((ranks.size, 2, BINS, 2))
    taken, left, done = np.zeros(energy.size), np.empty(energy.size), 0
    for index in range(ranks.size):
        for component in range(done, ranks[index]):
            for line in range(energy.size):
                taken[line] += strengths[component] * np.float64(factors[component, line]) ** 2
        done = ranks[index]
        for line in range(energy.size):
            # The floor is the rounding noise of float32 factors.
            left[line] = max(energy[line] - taken[line], 1e-7 * energy[line])
        fill_spread(left[:rows], left[rows:], spreads[index, 0])
        if done:
            fill_spread(taken, strengths[:done], spreads[index, 1])
    return spreads


@kernel(fastmath=True)
def _bits_and_error(spread: F64, step: float) -> tuple[float, float, float, float]:
    """Bits, squared error, energy, and the share of added noise that would stay in the error."""
    floor = step * step / 12
    bits = error = energy = 0.0
    for octave in range(BINS):
        count, total = spread[octave, 0], spread[octave, 1]
        if total > 0:
            ratio = total / (count * floor)
            bits += count / 2 * np.log2(1 + 1.42 * ratio * ratio / (1 + ratio))
            error += total / np.sqrt(1 + ratio * ratio)
            energy += total
    return bits, error, energy, error / energy if energy else 1.0


@kernel
def best_rank(spreads: F64, ranks: I64, step: float) -> tuple[float, int, float, float]:
    """The bits in all, and the rank, bits and step of the factors, for the least error at a bit's price."""
    least, best = np.inf, (0.0, 0, 0.0, step)
    for index in range(ranks.size):
        bits, error, _, exposure = _bits_and_error(spreads[index, 0], step)
        # Where the rest is coded finely it mends the factors' errors, so those can be coarser.
        factor_step = step / np.sqrt(exposure)
        factor_bits, factor_error, _, _ = _bits_and_error(spreads[index, 1], factor_step)
        if ranks[index]:
            factor_bits += _FACTOR_HEADER_BITS + _COMPONENT_BITS * ranks[index]
        cost = error + exposure * factor_error + BIT_PRICE * step * step * (bits + factor_bits)
        if cost < least:
            least, best = cost, (bits + factor_bits, ranks[index], factor_bits, factor_step)
    return best
