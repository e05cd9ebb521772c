"""Forecasts of bits and error, taking each value as Gaussian with its row's and column's variance.

A spread is a histogram of those variances: `spread[bin]` holds a count of values and their energy.
"""

import numpy as np

from hushgrad.base.buffers import F32, F64, I64
from hushgrad.base.casts import u64
from hushgrad.base.jit import kernel
from hushgrad.codecs.multilevel.groups import BIT_PRICE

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
        octave = u64(min((top - np.float64(energy[line]).view(np.int64)) >> 52, _OCTAVES - 1))
        bins[octave, 0] += 1
        bins[octave, 1] += energy[line]
    return bins, total


@kernel
def fill_spread(by_row: F64, by_column: F64, gain: float, spread: F64) -> None:
    """The spread of a plane whose rows have `gain` times these energies, shared out as `by_column`."""
    (rows, _), (columns, total) = _profile(by_row), _profile(by_column)
    for row in range(_OCTAVES):
        for column in range(_OCTAVES if rows[row, 1] else 0):
            spread[row + column, 0] += rows[row, 0] * columns[column, 0]
            spread[row + column, 1] += gain * rows[row, 1] * (columns[column, 1] / total)


@kernel(fastmath=True)
def fill_spreads(energy: F64, rows: int, factors: F32, strengths: F64, ranks: I64, spreads: F64) -> None:
    """For each rank, the spreads of what is left of the matrix and of the factors.

    `energy` lists the rows, then the columns; so does each row of `factors`, as two unit vectors.
    """
    taken, usage, left, done = np.zeros(energy.size), np.zeros(energy.size), np.empty(energy.size), 0
    for index in range(ranks.size):
        for component in range(done, ranks[index]):
            # Weighting by strength itself would let the first component speak for all.
            say = np.sqrt(np.sqrt(strengths[component]))
            for line in range(energy.size):
                square = np.float64(factors[component, line]) ** 2
                taken[line] += strengths[component] * square
                usage[line] += say * square
        done = ranks[index]
        for line in range(energy.size):
            # The floor is the rounding noise of float32 factors.
            left[line] = max(energy[line] - taken[line], 1e-7 * energy[line])
        fill_spread(left[:rows], left[rows:], 1.0, spreads[index, 0])
        fill_spread(strengths[:done], usage, 2.0, spreads[index, 1])


@kernel(fastmath=True)
def bits_and_error(spread: F64, step: float) -> tuple[float, float, float]:
    """Bits, squared error, and the share of added noise that would stay in the error."""
    floor = step * step / 12
    bits = error = energy = 0.0
    for octave in range(len(spread)):
        count, total = spread[octave, 0], spread[octave, 1]
        if total > 0:
            ratio = total / (count * floor)
            cube = ratio**3
            # Fitted to the rounding of Gaussian values by `groups.plan_rounding`.
            rate = np.log2(1 + 1.4 * ratio * cube / (cube + 1.5 * ratio**2 + 24)) / 2
            bits += count * rate
            error += count * floor * min((ratio + cube / 5) / (1 + cube / 5), ratio - 12 * BIT_PRICE * rate)
            energy += total
    return bits, error, max(error / energy, 1e-12) if energy else 1.0


@kernel
def best_ranks(spreads: F64, ranks: I64, step: float) -> tuple[I64, F64, float]:
    """For each block, the choice of rank with the least error at a bit's price, and its factors' step.

    Last comes the number of bits in all. A block's choices end at the first negative rank.
    """
    choices, steps, total = np.zeros(len(ranks), np.int64), np.zeros(len(ranks)), 0.0
    for block in range(len(ranks)):
        least, spent = np.inf, 0.0
        for choice in range(ranks.shape[1]):
            if ranks[block, choice] < 0:
                break
            bits, error, exposure = bits_and_error(spreads[block, choice, 0], step)
            # Where the rest is coded finely it mends the factors' errors, so those can be coarser.
            factor_step = step / np.sqrt(exposure)
            factor_bits, factor_error, _ = bits_and_error(spreads[block, choice, 1], factor_step)
            bits += factor_bits + _FACTOR_HEADER_BITS * (choice > 0) + _COMPONENT_BITS * ranks[block, choice]
            error += exposure * factor_error
            cost = error + BIT_PRICE * step * step * bits
            if cost < least:
                least, spent = cost, bits
                choices[block], steps[block] = choice, factor_step
        total += spent
    return choices, steps, total
