"""The sender's side: choosing each block's rank and the step, then coding factors and remainders."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from hushgrad.arrays import F32, F64, I64
from hushgrad.codecs.multilevel import low_rank
from hushgrad.codecs.multilevel.blocks import Block
from hushgrad.codecs.multilevel.budget import level_for, spend
from hushgrad.codecs.multilevel.planes import Mask, Plane, level_of, step_of
from hushgrad.kernels import forecast
from hushgrad.kernels.ans import LIMIT
from hushgrad.threads import run_all
from hushgrad.turn import Turn

_RANKS = np.array([0, 1, 2, 3, 4, 6, 8, 11, 14, 18, 24, 32, 44, 64, 96, 128])
T = dict(k=32, fs=1.0)


@dataclass
class _Study:
    """What is known of one block before it is coded."""

    index: int
    block: Block
    energy: F64
    ranks: I64
    spreads: F64
    components: low_rank.Components | None = None

    def forecast(self, level: float) -> tuple[float, int, float, float]:
        return forecast.best_rank(self.spreads, self.ranks, step_of(level))


def encode(values: F32, blocks: list[Block], budget: int, turn: Turn | None) -> list[tuple[bytes, bytes]]:
    """Each block's hidden and integer bytes, `budget` at most in all. `values` keeps what was not sent."""
    # The largest go first, so that threads finish together.
    order = sorted(range(len(blocks)), key=lambda index: -blocks[index].size)
    studies = run_all(lambda index: _measure(values, index, blocks[index]), order, values.size)
    peak = max(study.energy[: study.block.rows].max() for study in studies) ** 0.5
    finest = level_of(2 * peak / LIMIT) if peak else 0
    level = _forecast_level(studies, budget, finest)
    run_all(partial(_factorise, values, level), studies, values.size)
    level = _forecast_level(studies, budget, finest)
    spare = budget - len(blocks) * len(low_rank.NO_FACTORS)
    share = spare / max(sum(study.forecast(level)[2] for study in studies), 1)
    factors, planes = zip(
        *run_all(partial(_split, values, level, share, turn), studies, values.size), strict=True
    )
    coded = spend(list(planes), budget - sum(map(len, factors)), finest)
    parts = {
        i: (first + hidden, integers)
        for i, first, (hidden, integers) in zip(order, factors, coded, strict=True)
    }
    return [parts[index] for index in range(len(blocks))]


def _forecast_level(studies: list[_Study], budget: int, finest: int) -> float:
    return level_for(lambda level: sum(study.forecast(level)[0] for study in studies) / 8, budget, finest)


def _measure(values: F32, index: int, block: Block) -> _Study:
    by_row, by_column = forecast.energies(values, *block[:3])
    spreads = np.zeros((1, 2, forecast.BINS, 2))
    if block.is_matrix:
        forecast.fill_spread(by_row, by_column, spreads[0, 0])
    else:
        variances = by_row / block.lengths + 1e-200
        octaves = np.minimum(np.log2(variances.max() / variances), forecast.BINS - 1).astype(int)
        spreads[0, 0].T[:] = [np.bincount(octaves, each, forecast.BINS) for each in (block.lengths, by_row)]
    return _Study(index, block, np.concatenate([by_row, by_column]), _RANKS[:1], spreads)


def _factorise(values: F32, level: float, study: _Study) -> None:
    block = study.block
    affordable = study.forecast(level)[0] / (block.rows + block.width)
    count = min(T["k"], low_rank.most_rank(block)) if affordable > 0.5 else 0
    if count:
        study.components = low_rank.strongest(block.view(values), study.energy[: block.rows], count)
        study.ranks = np.append(_RANKS[: np.searchsorted(_RANKS, count)], count)
        study.spreads = forecast.spreads_by_rank(study.energy, block.rows, *study.components, study.ranks)


def _split(values: F32, level: float, share: float, turn: Turn | None, study: _Study) -> tuple[bytes, Plane]:
    """Take out and code the block's low-rank part, and survey what remains."""
    _, rank, bits, step = study.forecast(level)
    factors = low_rank.NO_FACTORS
    if study.components and rank:
        factors = low_rank.take_out(values, study.block, study.components, rank, step * T["fs"], share * bits)
    study.components = None
    return factors, Plane(values, study.block, round(level), turn and Mask(turn, study.index))
