"""A column's bins, and the share of the people in each, from noisy counts."""

import numpy as np

from hushgrad.analyses.trees.edges import cuts_of
from hushgrad.base.buffers import F64
from hushgrad.data.preprocess.columns import CategoryColumn, NumberColumn
from hushgrad.data.preprocess.hashed import HashedColumn

# Fine bins add no noise, since only smooth functions of them are measured.
_BINS = 48
# In deviations of the noise: a count that stands by itself, the least of a bin, and the least of a cell.
_CLEAR, _LEAST, _FLOOR = 2.8, 0.25, 0.05
# Fainter counts are averaged over about so many cells on each side.
_WIDTH = 2


def number_bins(
    column: NumberColumn, grid: F64, counts: F64, people: float, deviation: float
) -> tuple[F64, F64]:
    """The edges that are kept of the `grid`, and the bins' shares. `counts` has no cell for gaps."""
    gaps, faint = people * column.missing_share, counts < _CLEAR * deviation
    # Where the noise hides them, people are taken to be spread as the column's centre and scale say.
    steps = np.diff(np.tanh((grid - column.centre) / (1.2 * column.scale)), prepend=-1, append=1)
    bell = np.where(faint, steps, 0.0)
    bell *= max(people - gaps - counts[~faint].sum(), deviation) / max(bell.sum(), 1e-9)
    cells = np.arange(len(counts))
    window = faint * np.exp(-(((cells[:, None] - cells) / _WIDTH) ** 2) / 2)
    window /= window.sum(axis=1, keepdims=True).clip(1e-9)
    noise, excess = deviation**2 * (window**2).sum(axis=1), window @ (counts - bell)
    signal = bell**2 + (excess**2 - 4 * noise).clip(0)
    counts = np.where(faint, bell + excess * signal / (signal + noise + 1e-9), counts)
    counts = counts.clip(_FLOOR * min(deviation, people / 100))
    cuts = np.array(cuts_of(counts, _BINS, _LEAST * deviation), int)
    return grid[cuts], _shares(np.append(np.add.reduceat(counts, [0, *(cuts + 1)]), gaps), deviation)


def category_bins(column: CategoryColumn | HashedColumn, people: float, deviation: float) -> tuple[F64, F64]:
    """No edges, and the shares that the statistics found."""
    return np.zeros(0), _shares(people * np.append(column.shares, 1 - sum(column.shares)), deviation)


def _shares(counts: F64, deviation: float) -> F64:
    """None is 0, since noise may have hidden some people."""
    counts = counts.clip(max(0.1 * min(deviation, counts.sum() / 50), 1))
    return np.asarray(counts / counts.sum(), np.float32)
