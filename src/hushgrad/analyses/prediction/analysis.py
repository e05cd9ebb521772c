"""The analysis `prediction`: column statistics, gradient descent, calibration, and metrics on test people."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from msgspec import Meta, structs

from hushgrad.analyses.analysis import (
    Analysis,
    Context,
    LocalResults,
    ModelFindings,
    Question,
    Settings,
    Step,
    Total,
)
from hushgrad.analyses.column_statistics.steps import ColumnFindings, check_statistics, column_steps
from hushgrad.analyses.follow_up import FollowUp
from hushgrad.analyses.metrics.from_sums import MetricSums
from hushgrad.analyses.metrics.scores import SCORE_NAMES, Metrics
from hushgrad.analyses.prediction import presentation
from hushgrad.analyses.prediction.comparison import local_results
from hushgrad.analyses.prediction.intercepts import Miscalibration
from hushgrad.analyses.prediction.model import Model
from hushgrad.analyses.prediction.model_file import MODEL_FILE, SavedModel
from hushgrad.analyses.prediction.refit import Outputs, Residuals
from hushgrad.analyses.prediction.tasks import Classes, Number, Task, Time
from hushgrad.analyses.query import Restricted
from hushgrad.analyses.sections import Block
from hushgrad.analyses.sgd.local_training import ModelUpdate, RunningStatistics
from hushgrad.analyses.sgd.networks.by_name import DENSE_MODELS, network_named
from hushgrad.analyses.sgd.server_optimiser import dp_sgd, fedavg
from hushgrad.analyses.sgd.trainer import SgdSettings, Trainer
from hushgrad.base.buffers import F64
from hushgrad.codecs.secure.dp import SecureDP
from hushgrad.data.options import Reading
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema
from hushgrad.data.site_data import SiteData
from hushgrad.errors import DataError
from hushgrad.tools.schedule import ROUNDS, Overheads

# Under local noise, the share of the rounds that measures the columns.
_LOCAL_STATISTICS = 0.2
# Where people times the run's Gaussian `mu` passes this, there is signal to spare for a wider clip, which
# cuts less off the gradients of a rare class. Found by trial, like the widest factor.
_AMPLE_SIGNAL, _WIDEST_CLIP = 400, 1.7


class PredictionSettings(Settings, frozen=True, kw_only=True, tag="prediction"):
    """With an `event`, the label is a time. The model is a name: a site runs no code that it was sent."""

    label: str
    event: str | None = None
    event_value: str | None = None
    entry: str | None = None
    model: Literal["linear", "mlp"] = "linear"
    features: tuple[str, ...] | None = None
    rounds: Annotated[int, Meta(ge=1, le=100_000)] = ROUNDS

    @property
    def outcomes(self) -> Sequence[str]:
        return [name for name in (self.label, self.event, self.entry) if name is not None]


class PredictionFindings(ModelFindings, frozen=True, kw_only=True):
    """`memory` is the server optimiser's. `outputs` and `line` are the two results of a number's refit."""

    columns: ColumnFindings = ColumnFindings()
    memory: dict[str, np.ndarray] = {}  # noqa: RUF012
    outputs: tuple[float, float] = (0.0, 1.0)
    line: tuple[float, float] | None = None
    metrics: Metrics | None = None

    def for_sites(self) -> "PredictionFindings":
        return structs.replace(self, memory={})


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """What only `train` can add. `known` statistics need no step, and `reading` is saved with the model."""

    method: str = "secure"
    sgd: SgdSettings = field(default_factory=SgdSettings)
    known: Statistics | None = None
    reading: Reading | None = None


Findings = PredictionFindings


class Prediction(Analysis[PredictionSettings, Findings]):
    """A model that is trained on four fifths of the people, and scored on the others."""

    settings_type, findings_type = PredictionSettings, PredictionFindings
    refits = True

    def __init__(
        self, settings: PredictionSettings, context: Context, options: TrainOptions | None = None
    ) -> None:
        super().__init__(settings, context)
        self.options = options or TrainOptions()
        self._on_images = bool(self.options.known and self.options.known.pixels)
        self.task, self.features = _task(settings, context.schema), _features(settings, context)
        if not (self.features or self._on_images):
            raise ValueError("there is no column to learn from")
        self._measured = [*self.task.columns, *self.features]
        self._shares_noise = context.private and not context.local
        self._usable = lru_cache(1)(self.task.usable)
        self._model: tuple[Statistics, Model] | None = None

    @classmethod
    def drafted(cls, schema: Schema, label: str | None, event: str | None) -> Settings:
        if label is None:
            raise ValueError("say which column to predict with `label`")
        return PredictionSettings(label=label, event=event)

    def purpose(self) -> str:
        inputs = (
            "images" if self._on_images else f"{len(self.features):,} column{'s' * (len(self.features) != 1)}"
        )
        return f"It predicts {self.task.in_words()} from {inputs}. The model is {self.settings.model}."

    def start(self) -> Findings:
        return self._started(Findings(columns=ColumnFindings(statistics=self.options.known)))

    def steps(self) -> Sequence[Step[Findings]]:
        return [replace(step, ask=partial(self._of_labelled, step.ask)) for step in self._steps]

    def measuring_steps(self) -> Sequence[Step[ColumnFindings]]:
        """Under local noise a step's spend is its number of rounds, which the training goes without."""
        rounds, context = self.settings.rounds, self.context
        spend = int(_LOCAL_STATISTICS * rounds) if context.local else Overheads.beside(rounds).statistics
        return column_steps(
            context.schema,
            self._measured,
            spend=spend,
            private=context.private,
            people="training",
            features=self.features,
        )

    @cached_property
    def _measuring(self) -> Sequence[Step[ColumnFindings]]:
        return [] if self.options.known else self.measuring_steps()

    @cached_property
    def training_rounds(self) -> int:
        return self.settings.rounds - self.context.local * sum(step.spend for step in self._measuring)

    @cached_property
    def _steps(self) -> list[Step[Findings]]:
        steps: list[Step[Findings]] = [step.within("columns") for step in self._measuring]
        if steps:
            last = steps[-1]
            steps[-1] = replace(
                last, conclude=lambda found, total: self._started(last.conclude(found, total))
            )
        sent = "Each person's clipped gradient, added up" if self._shares_noise else "Its change to the model"
        steps += [
            Step(
                leaves=sent,
                ask=partial(self._update, turn),
                conclude=partial(self._descend, turn),
                people="training",
                trains=True,
            )
            for turn in range(self.training_rounds)
        ]
        # Clipping cuts most off the gradients of a rare class, so the model would predict too few of it.
        if self._shares_noise and isinstance(self.task, Classes) and not self._on_images:
            gap = "How far the predicted shares of the classes are from the true ones"
            spend = Overheads.beside(self.training_rounds).calibration
            steps.append(
                Step(
                    leaves=gap,
                    ask=self._miscalibration,
                    conclude=self._calibrate,
                    spend=spend,
                    people="training",
                )
            )
        if self._shares_noise and isinstance(self.task, Number) and self.refits:
            steps += self._refitting()
        if not self.context.private and self.settings.model not in DENSE_MODELS:
            norms = "The statistics of the model's BatchNorm layers"
            steps.append(
                Step(leaves=norms, ask=self._running_statistics, conclude=self._normalise, people="training")
            )
        # The test people have spent nothing so far.
        spend = sum(step.spend for step in steps)
        scores = "Counts of how the final model does on the test people"
        return [
            *steps,
            Step(leaves=scores, ask=self._metric_sums, conclude=self._score, spend=spend, people="test"),
        ]

    def model(self, findings: Findings) -> Model:
        """Raises ValueError for statistics that the schema cannot imply."""
        if (statistics := findings.columns.statistics) is None:
            raise ValueError("the columns' statistics are missing")
        if self._model is None or self._model[0] != statistics:
            if statistics != self.options.known:
                check_statistics(statistics, self.context.schema, self._measured)
            self._model = statistics, self.model_for(statistics)
        model = self._model[1]
        if findings.line and isinstance(model.task, Number):
            return replace(model, task=model.task.refitted(*findings.line))
        return model

    def model_for(self, statistics: Statistics) -> Model:
        preprocessor = Preprocessor.of(self.context.schema, statistics, self.features, self.options.reading)
        if not preprocessor.width:
            raise DataError("the noise hides every category; it takes more people, or the values declared")
        task, seed = self.task.fitted(statistics), self.options.sgd.seed
        return Model(
            preprocessor,
            task,
            network_named(self.settings.model, preprocessor.shape, task, seed, self._shares_noise),
        )

    def saved(self, findings: Findings) -> SavedModel:
        model, context = self.model(findings), self.context
        privacy = context.epsilon, context.delta if context.private else None
        weights = model.network.checked(findings.weights)
        return SavedModel(
            weights, self.settings.model, model.preprocessor, model.task, self.options.method, *privacy
        )

    def files(self, findings: Findings) -> Mapping[str, bytes]:
        return {MODEL_FILE: bytes(self.saved(findings))}

    def table(self, findings: Findings) -> pl.DataFrame:
        return presentation.score_table(self.task, findings.metrics)

    def section(self, findings: Findings) -> Sequence[Block]:
        return presentation.section(self.saved(findings), findings.metrics)

    def methods(self, findings: Findings) -> str:
        return presentation.methods(self.saved(findings), self.training_rounds, self._shares_noise)

    def summary(self, findings: Findings) -> Sequence[str]:
        scores = findings.metrics.scores if findings.metrics else {}
        return [
            f"{SCORE_NAMES[name]} {each.value:.3f} (95% interval {each.low:.3f} to {each.high:.3f})"
            for name, each in scores.items()
        ] or [presentation.NO_SCORE]

    def figures(self, findings: Findings) -> Mapping[str, Any]:
        rows = self.table(findings).select("score", "estimate", "low", "high").rows()
        intervals = {name: None if low is None else [low, high] for name, _, low, high in rows}
        return {name: value for name, value, *_ in rows} | {
            "intervals": intervals,
            "rounds": self.settings.rounds,
        }

    def check_rows(self, rows: Rows) -> Sequence[str]:
        if (left_out := int((~self._usable(rows)).sum())) == len(rows):
            raise DataError(f"no row has a label that fits {self.task.in_words()}")
        return [f"Rows left out for having no label that fits: {left_out:,}."] if left_out else []

    def at_site(self, findings: Findings, data: SiteData) -> LocalResults:
        return local_results(self.model(findings), self.saved(findings), data)

    def _of_labelled(self, ask: Callable[[Findings], Question | None], findings: Findings) -> Question | None:
        return (question := ask(findings)) and Restricted(question, self._usable)

    def _started(self, findings: Findings) -> Findings:
        return (
            structs.replace(findings, weights=self.model(findings).start())
            if findings.columns.statistics
            else findings
        )

    def _trainer(self, findings: Findings) -> Trainer:
        model, statistics = self.model(findings), findings.columns.statistics
        return Trainer(
            network=model.network,
            settings=self.options.sgd,
            context=self.context,
            rounds=self.training_rounds,
            inputs=len(model.preprocessor.columns) or model.preprocessor.width,
            people=(statistics.people if statistics else 0) or 0,
            on_images=self._on_images,
        )

    def _update(self, turn: int, findings: Findings) -> Question:
        trainer = self._trainer(findings)
        weights = trainer.network.checked(findings.weights)
        return ModelUpdate(trainer, weights, self.model(findings).examples_of, turn, self._clip(trainer))

    def _clip(self, trainer: Trainer) -> float:
        """A linear model's gradient is its error times its input, and a column adds about 1 to its square."""
        if not self._shares_noise or trainer.settings.sampled:
            # A network's gradients are longer, so all that still have something to say count alike.
            return 1.0
        signal = trainer.people * math.sqrt(trainer.rounds) / self._noise_multiplier
        widening = min(math.sqrt(max(signal / _AMPLE_SIGNAL, 1)), _WIDEST_CLIP)
        # Rounded, so that every machine gets the same.
        return float(f"{self.task.usual_error * math.sqrt(trainer.inputs + 1) * widening:.2g}")

    @cached_property
    def _noise_multiplier(self) -> float:
        context = self.context
        rounds = min(round(self._steps[-1].spend / context.share), 10**6)
        return SecureDP(
            epsilon=context.epsilon or 0, delta=context.delta, rounds=rounds, clip=1
        ).noise_multiplier

    def _descend(self, turn: int, findings: Findings, total: Total) -> Findings:
        trainer = self._trainer(findings)
        if not self._shares_noise:
            return structs.replace(findings, weights=fedavg(trainer, findings.weights, total, turn))
        weights, memory = dp_sgd(trainer, findings.weights, findings.memory, total, turn)
        return structs.replace(findings, weights=weights, memory=memory)

    def _miscalibration(self, findings: Findings) -> Miscalibration:
        model = self.model(findings)
        return Miscalibration(
            partial(model.predicted, model.network.checked(findings.weights)), self.task.outputs
        )

    def _calibrate(self, findings: Findings, total: Total) -> Findings:
        people = float(findings.memory["people"]) / self.training_rounds
        shift = self._miscalibration(findings).shift(total.values, total.deviation, people)
        return structs.replace(
            findings, weights=self.model(findings).network.shifted(findings.weights, shift)
        )

    def _refitting(self) -> list[Step[Findings]]:
        def outputs(findings: Findings) -> Outputs:
            model = self.model(findings)
            return Outputs(partial(model.predicted, model.network.checked(findings.weights)))

        def residuals(findings: Findings) -> Residuals:
            task = self.model(findings).task
            assert isinstance(task, Number)
            return Residuals(outputs(findings).predict, max(map(abs, task.limits)), *findings.outputs)

        def sums(findings: Findings, total: Total) -> tuple[F64, float, float]:
            return total.values, total.deviation, float(findings.memory["people"]) / self.training_rounds

        def with_outputs(findings: Findings, total: Total) -> Findings:
            return structs.replace(findings, outputs=outputs(findings).moments(*sums(findings, total)))

        def with_line(findings: Findings, total: Total) -> Findings:
            return structs.replace(findings, line=residuals(findings).line(*sums(findings, total)))

        spend = 2 * Overheads.beside(self.training_rounds).calibration
        return [
            Step(
                leaves="The sums of the predictions and of their squares",
                ask=outputs,
                conclude=with_outputs,
                people="training",
            ),
            Step(
                leaves="How far the predictions are from the labels",
                ask=residuals,
                conclude=with_line,
                spend=spend,
                people="training",
            ),
        ]

    def _running_statistics(self, findings: Findings) -> Question | None:
        model = self.model(findings)
        if not (model.network.layout.exact and model.network.running_statistics(findings.weights)):
            return None
        return RunningStatistics(model.network, findings.weights, model.examples_of)

    def _normalise(self, findings: Findings, total: Total) -> Findings:
        means = {name: np.asarray(each / total.weight, each.dtype) for name, each in total.tensors.items()}
        return structs.replace(findings, weights=findings.weights | means)

    def _metric_sums(self, findings: Findings) -> MetricSums:
        model = self.model(findings)
        return model.task.metric_sums(partial(model.predicted, model.network.checked(findings.weights)))

    def _score(self, findings: Findings, total: Total) -> Findings:
        counted = not self.context.local or self.context.per_row
        return structs.replace(
            findings, metrics=self._metric_sums(findings).metrics(total.values, total.deviation, counted)
        )


def _task(settings: PredictionSettings, schema: Schema) -> Task:
    label = settings.label
    if settings.event is not None:
        return Time(label, FollowUp.of(schema, label, settings.event, settings.event_value, settings.entry))
    if (settings.event_value, settings.entry) != (None, None):
        raise ValueError("event_value and entry go with an event")
    if schema.column(label, "the label").kind == "number":
        return Number(label)
    return Classes(label, schema.levels(label, "the label"))


def _features(settings: PredictionSettings, context: Context) -> list[str]:
    if settings.features is None:
        return [
            name for name in context.schema.columns if name not in {*context.outcomes, *settings.outcomes}
        ]
    for index, name in enumerate(settings.features):
        context.schema.column(name, "a feature")
        if name in (*settings.outcomes, *settings.features[:index]):
            raise ValueError(f"the feature {name!r} is named twice, or is the label or its event")
    return list(settings.features)
