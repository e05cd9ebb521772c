"""The learner for a linear classifier of pictures' embeddings, under shared noise.

The features are whitened, so a few long steps on everyone's gradient do what takes DP-SGD hundreds. The
constants were chosen on the training pictures of MNIST, Fashion-MNIST and CIFAR-10.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import Context, Total, Weights
from hushgrad.analyses.metrics.from_sums import Predict
from hushgrad.analyses.prediction.learner import Steps, training_step
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.query import BlockQuery, Entry
from hushgrad.analyses.sgd.descent import Descent, Findings
from hushgrad.analyses.sgd.server_optimiser import fixed_length
from hushgrad.analyses.sgd.trainer import Trainer
from hushgrad.base.buffers import F64
from hushgrad.base.rowwise import softmax
from hushgrad.data.preprocess.whitening import NORM
from hushgrad.data.rows import Rows

# A row's error has a norm of up to 1.4. It is never clipped to less than this.
_LEAST_CLIP = 0.25
# What a round spends, so that the other steps can have less.
_ROUND = 20
# What the other steps spend, beside all the rounds together.
_STATISTICS, _SHARPNESS, _INTERCEPTS = 0.2, 0.02, 0.02
_FACTORS = np.geomspace(0.25, 4, 5)


@dataclass(frozen=True)
class Sharpness(BlockQuery):
    """For each of some factors on the logits: the log loss's slope by that factor, over the logits' range."""

    predict: Predict

    @property
    def widths(self) -> Sequence[int]:
        return [1] * len(_FACTORS)

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        outputs, labels = self.predict(rows)
        gaps = outputs - outputs[np.arange(len(labels)), labels, None]
        gaps /= np.ptp(outputs, axis=1, keepdims=True).clip(1e-9)
        for factor in _FACTORS:
            yield [Entry(0, (softmax(factor * outputs) * gaps).sum(axis=1))]

    def factor(self, total: F64, deviation: float) -> float:
        """Where the slope is 0. It rises with the factor, so the noise's dips are smoothed out."""
        slopes = (np.maximum.accumulate(total) + np.minimum.accumulate(total[::-1])[::-1]) / 2
        # Where the noise hides the slopes, the factor stays near 1.
        return math.exp(np.interp(0, slopes + deviation * np.log2(_FACTORS), np.log(_FACTORS)))


class Probe(Descent):
    """It ends by calibrating, since clipping makes a model too sure, and too slow to name a rare class."""

    usual_rounds = 6

    @classmethod
    def statistics_spend(cls, rounds: int, context: Context) -> int:
        return _spend(_STATISTICS, rounds)

    def steps(self) -> Steps:
        return [
            *(replace(step, spend=_ROUND) for step in self.descent()),
            *self.sharpness(),
            *(replace(step, spend=_spend(_INTERCEPTS, self.rounds)) for step in self.intercepts()),
        ]

    def sharpness(self) -> Steps:
        def slopes(findings: Findings) -> Sharpness:
            return Sharpness(self.predict(findings))

        def scale(findings: Findings, total: Total) -> Findings:
            factor = slopes(findings).factor(total.values, total.deviation)
            return structs.replace(
                findings, weights={x: factor * each for x, each in findings.weights.items()}
            )

        sent = "How much too sure or unsure the model is"
        return [training_step(leaves=sent, ask=slopes, conclude=scale, spend=_spend(_SHARPNESS, self.rounds))]

    def _optimised(self, findings: Findings, total: Total, turn: int) -> tuple[Weights, Weights]:
        return fixed_length(self._trainer(findings), findings.weights, findings.memory, total)

    def _clip(self, findings: Findings, trainer: Trainer) -> float:
        """A tight clip learns most, but favours a common class over the others."""
        task = self.model(findings).task
        assert isinstance(task, Classes)
        # Rounded, so that every machine gets the same.
        return round(NORM * max(_LEAST_CLIP, math.sqrt(2) * max(task.shares)), 1)


def _spend(share: float, rounds: int) -> int:
    return math.ceil(share * _ROUND * rounds)
