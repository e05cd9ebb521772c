"""The learner that trains a network by gradient descent, and then corrects what clipping did to it."""

import math
from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np
from msgspec import structs

from hushgrad.analyses.analysis import (
    Context,
    Total,
    Weights,
)
from hushgrad.analyses.prediction.effects import what_drives
from hushgrad.analyses.prediction.learner import Learner, Steps, training_step
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.analyses.sections import Block
from hushgrad.analyses.sgd.intercepts import Miscalibration
from hushgrad.analyses.sgd.local_training import ModelUpdate, RunningStatistics
from hushgrad.analyses.sgd.networks.by_name import DENSE_MODELS
from hushgrad.analyses.sgd.refit import refit_steps
from hushgrad.analyses.sgd.server_optimiser import dp_sgd, fedavg
from hushgrad.analyses.sgd.trainer import Trainer
from hushgrad.codecs.secure.dp import SecureDP
from hushgrad.data.preprocess.preprocessor import HOW_PREPARED
from hushgrad.data.preprocess.whitening import NORM
from hushgrad.tools.schedule import ROUNDS, Overheads

# Where people times the run's Gaussian `mu` passes this, there is signal to spare for a wider clip, which
# cuts less off the gradients of a rare class. Found by trial, like the widest factor.
_AMPLE_SIGNAL, _WIDEST_CLIP = 400, 1.7

# Under local noise, the share of the rounds that measures the columns, or the mean of pictures.
_LOCAL_STATISTICS, _LOCAL_MEAN = 0.2, 0.1
# The least `Trainer.full_error`, for classes of images, and the usual one. Both were found by trial.
_LEAST_FULL_ERROR, _FULL_ERROR = 0.2 / math.sqrt(2), 0.8

Findings = PredictionFindings


class Descent(Learner):
    """FedAvg, or DP-SGD under shared noise. Each round spends 1."""

    usual_rounds = ROUNDS

    @classmethod
    def statistics_spend(cls, rounds: int, context: Context) -> int:
        """Under local noise a step's spend is its number of rounds, which the training goes without."""
        share = _LOCAL_MEAN if context.schema.pictures else _LOCAL_STATISTICS
        return int(share * rounds) if context.local else Overheads.beside(rounds).statistics

    def steps(self) -> Steps:
        steps = self.descent()
        if self.context.shares_noise and isinstance(self.task, Classes) and not self.options.on_images:
            steps += self.intercepts()
        if self.context.shares_noise and isinstance(self.task, Number):
            steps += self.refit()
        if not self.context.private and self.settings.model not in DENSE_MODELS:
            steps += self.batch_norm()
        return steps

    def methods(self, findings: Findings) -> str:
        name = self.settings.model
        kind = {"linear": "linear model", "mlp": "network with one hidden layer"}.get(name, name)
        dp_sgd = "gradient descent on each person's clipped gradient (DP-SGD)"
        return (
            f"A {kind} of {self.task.in_words()} was trained for {self.rounds:,} rounds by "
            f"{dp_sgd if self.context.shares_noise else 'federated averaging'}. {self._preparation()}"
        )

    def drivers(self, findings: Findings) -> Sequence[Block]:
        return what_drives(self.model(findings), findings.weights, self.context.private)

    def descent(self) -> Steps:
        def update(turn: int, findings: Findings) -> ModelUpdate:
            trainer, examples_of = self._trainer(findings), self.model(findings).examples_of
            weights = trainer.network.checked(findings.weights)
            return ModelUpdate(trainer, weights, examples_of, turn, self._clip(findings, trainer))

        def descend(turn: int, findings: Findings, total: Total) -> Findings:
            weights, memory = self._optimised(findings, total, turn)
            return structs.replace(findings, weights=weights, memory=memory)

        gradients = "Each person's clipped gradient, added up"
        sent = gradients if self.context.shares_noise else "Its change to the model"
        return [
            training_step(
                leaves=sent, ask=partial(update, turn), conclude=partial(descend, turn), trains=True
            )
            for turn in range(self.rounds)
        ]

    def intercepts(self) -> Steps:
        """Clipping cuts most off the gradients of a rare class, so the model would predict too few of it."""

        def gap(findings: Findings) -> Miscalibration:
            return Miscalibration(self.predict(findings), self.model(findings).task.outputs)

        def close(findings: Findings, total: Total) -> Findings:
            shift = gap(findings).shift(total.values, total.deviation, self._people(findings))
            weights = self.model(findings).network.shifted(findings.weights, shift)
            return structs.replace(findings, weights=weights)

        sent = "How far the predicted shares of the classes are from the true ones"
        return [
            training_step(
                leaves=sent, ask=gap, conclude=close, spend=Overheads.beside(self.rounds).calibration
            )
        ]

    def refit(self) -> Steps:
        """Clipping cuts most off the gradients of a number's largest labels, so they would come out low."""
        spends = 1, 2 * Overheads.beside(self.rounds).calibration
        return refit_steps(self, spends, self._people)

    def batch_norm(self) -> Steps:
        def measure(findings: Findings) -> RunningStatistics | None:
            model = self.model(findings)
            if not (model.network.layout.exact and model.network.running_statistics(findings.weights)):
                return None
            return RunningStatistics(model.network, findings.weights, model.examples_of)

        def average(findings: Findings, total: Total) -> Findings:
            means = {name: np.asarray(own / total.weight, own.dtype) for name, own in total.tensors.items()}
            return structs.replace(findings, weights=findings.weights | means)

        return [
            training_step(
                leaves="The statistics of the model's BatchNorm layers", ask=measure, conclude=average
            )
        ]

    def _optimised(self, findings: Findings, total: Total, turn: int) -> tuple[Weights, Weights]:
        """The next weights, and the server optimiser's memory."""
        trainer = self._trainer(findings)
        if not self.context.shares_noise:
            return fedavg(trainer, findings.weights, total, turn), findings.memory
        return dp_sgd(trainer, findings.weights, findings.memory, total, turn)

    def _people(self, findings: Findings) -> float:
        """The mean of the rounds' noisy counts."""
        return float(findings.memory["people"]) / self.rounds

    def _preparation(self) -> str:
        if pictures := self.context.schema.pictures:
            return f"Each picture was turned into {pictures.in_words()}, which were centred and scaled."
        return "Its inputs were the images' scaled pixels." if self.options.on_images else HOW_PREPARED

    def _trainer(self, findings: Findings) -> Trainer:
        model, statistics = self.model(findings), findings.columns.statistics
        pictures = self.context.schema.pictures is not None
        return Trainer(
            network=model.network,
            settings=self.options.sgd,
            context=self.context,
            rounds=self.rounds,
            inputs=NORM**2 if pictures else len(model.preprocessor.columns) or model.preprocessor.width,
            people=(statistics.people if statistics else 0) or 0,
            full_error=self._full_error(model.task),
        )

    def _full_error(self, task: Task) -> float:
        """A low one learns most from images, but cuts off the large errors of all but a common class."""
        if not self.context.private:
            return 1.0
        if isinstance(task, Classes) and (self.options.on_images or self.context.schema.pictures):
            return min(max([_LEAST_FULL_ERROR, *task.shares]), _FULL_ERROR)
        return _FULL_ERROR

    def _clip(self, findings: Findings, trainer: Trainer) -> float:
        """A linear model's gradient is its error times its input, and a column adds about 1 to its square."""
        if not self.context.shares_noise or trainer.settings.sampled:
            # A network's gradients are longer, so all that still have something to say count alike.
            return 1.0
        usual = self.model(findings).task.usual_error
        signal = trainer.people * math.sqrt(trainer.rounds) / self._noise_multiplier
        widening = min(math.sqrt(max(signal / _AMPLE_SIGNAL, 1)), _WIDEST_CLIP)
        # Rounded, so that every machine gets the same.
        return float(f"{usual * math.sqrt(trainer.inputs + 1) * widening:.2g}")

    @cached_property
    def _noise_multiplier(self) -> float:
        context = self.context
        rounds = min(round(self.spend() / context.share), 10**6)
        codec = SecureDP(epsilon=context.epsilon or 0, delta=context.delta, rounds=rounds, clip=1)
        return codec.noise_multiplier
