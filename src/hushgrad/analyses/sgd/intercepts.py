"""Shifts a private model's outputs until it predicts each class as often as the class occurs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hushgrad.analyses.metrics.from_sums import Predict
from hushgrad.analyses.query import BlockQuery, Entry
from hushgrad.base.buffers import F64
from hushgrad.base.rowwise import softmax
from hushgrad.data.rows import Rows

# The errors matter most, so the other two blocks take less of the norm.
_ERROR, _CHANCE, _SLOPE = math.sqrt(0.5), 0.4, 1.0
# The norm of p(1 - p) is at most 1/2.
_NORM = math.hypot(1, _CHANCE, _SLOPE / 2)
# Noise can make the mean slope seem near 0. No real model is so sure as to need a larger factor.
_SHARPEST = 4.0


@dataclass(frozen=True)
class Miscalibration(BlockQuery):
    """For each class: the label less the predicted probability `p`; then `p`; then `p (1 - p)`."""

    predict: Predict
    classes: int

    @property
    def widths(self) -> Sequence[int]:
        return [self.classes] * 3

    @property
    def norm(self) -> float:  # type: ignore[override]
        return _NORM

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        outputs, labels = self.predict(rows)
        chances = softmax(outputs)
        errors = (labels[:, None] == np.arange(self.classes)) - chances
        for block in (_ERROR * errors, _CHANCE * chances, _SLOPE * chances * (1 - chances)):
            yield [Entry(index, column) for index, column in enumerate(block.T)]

    def shift(self, total: F64, deviation: float, people: float) -> F64:
        """What to add to each output. An error that the noise alone could explain is left alone."""
        errors, chances, slopes = (block / people for block in self.blocks(total))
        errors = (errors - errors.mean()) / _ERROR
        noise = (self.classes - 1) * (deviation / people / _ERROR) ** 2
        errors *= max(1 - 2 * noise / max(float(errors @ errors), 1e-30), 0)
        least = max(deviation / _CHANCE, 1) / people
        chances = (chances / _CHANCE).clip(least)
        chances /= chances.sum()
        # The surer a model is of each row, the further its outputs must move to change their mean.
        sharpness = chances @ (1 - chances) / max(slopes.sum() / _SLOPE, 1e-9)
        shift: F64 = np.log((chances + errors).clip(chances / 2) / chances) * np.clip(sharpness, 1, _SHARPEST)
        return shift
