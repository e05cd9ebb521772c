"""The analysis `prediction`: column statistics, a learner's steps, and metrics on test people."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from typing import Any

import polars as pl
from msgspec import structs

from hushgrad.analyses.analysis import (
    Analysis,
    Context,
    LocalResults,
    Question,
    Settings,
    Step,
)
from hushgrad.analyses.column_statistics.embeddings import with_whitening
from hushgrad.analyses.column_statistics.steps import ColumnFindings, check_statistics, column_steps
from hushgrad.analyses.prediction import left_out, presentation
from hushgrad.analyses.prediction.architectures import architecture_named
from hushgrad.analyses.prediction.learner import Learner, Steps
from hushgrad.analyses.prediction.learners import learner_for
from hushgrad.analyses.prediction.model_file import MODEL_FILE, SavedModel
from hushgrad.analyses.prediction.predictor import Model
from hushgrad.analyses.prediction.settings import PredictionFindings, PredictionSettings, TrainOptions
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.analyses.prediction.validation import scoring_steps
from hushgrad.analyses.query import Restricted
from hushgrad.analyses.sections import Block
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema
from hushgrad.data.site_data import SiteData
from hushgrad.errors import DataError

Findings = PredictionFindings


class Prediction(Analysis[PredictionSettings, Findings]):
    """A model that is trained on four fifths of the people, and scored on the others."""

    settings_type, findings_type = PredictionSettings, PredictionFindings

    def __init__(
        self, settings: PredictionSettings, context: Context, options: TrainOptions | None = None
    ) -> None:
        if settings.features is not None:
            context = replace(context, schema=structs.replace(context.schema, pictures=None))
        super().__init__(settings, context)
        self.options = options or TrainOptions()
        self.task, self.features = settings.task(context.schema), settings.inputs(context)
        if not (self.features or self.options.on_images or context.schema.pictures):
            raise ValueError("there is no column to learn from")
        if settings.model == "trees" and not self.features:
            raise ValueError("trees take a table's columns; for pictures use `model=linear` or mlp")
        self.follow_up = self.task.follow_up if isinstance(self.task, Time) else None
        self._subgroups = settings.groups(context.schema)
        self._measured = [*self.task.columns, *self.features]
        self._usable = lru_cache(1)(self.task.usable)
        self._model: tuple[Statistics, Model] | None = None
        if settings.leave_one_site_out:
            left_out.check(context, self.learner_type())

    @classmethod
    def drafted(cls, schema: Schema, label: str | None, event: str | None) -> Settings:
        if label is None:
            raise ValueError("say which column to predict with `label`")
        return PredictionSettings(label=label, event=event)

    def purpose(self) -> str:
        count = len(self.features)
        inputs = f"{count:,} column{'s' * (count != 1)}" if count else "pictures"
        if pictures := self.context.schema.pictures:
            inputs += f", each as {pictures.in_words()}"
        return f"It predicts {self.task.in_words()} from {inputs}. The model is {self.settings.model}."

    def start(self) -> Findings:
        return self.started(Findings(columns=ColumnFindings(statistics=self.options.known)))

    def started(self, findings: Findings) -> Findings:
        """With the first weights, once the columns' statistics are known."""
        if findings.columns.statistics is None:
            return findings
        first = structs.replace(findings, weights=self.model(findings).start())
        return structs.replace(first, left_out=(first,) * len(self._without_each_site))

    def steps(self) -> Sequence[Step[Findings]]:
        at_sites = left_out.scored_at_own_sites([scoring_steps(each, 1) for each in self._without_each_site])
        steps = [*self._fitting, *at_sites, *self.scoring_steps()]
        return [replace(step, ask=partial(self._of_labelled, step.ask)) for step in steps]

    def learner_type(self) -> type[Learner]:
        return learner_for(self.settings.model, self.context, self.options, self.task)

    def measuring_steps(self) -> Sequence[Step[ColumnFindings]]:
        spend = self.learner_type().statistics_spend(self.rounds, self.context)
        steps = column_steps(
            self.context.schema,
            self._measured,
            spend=spend,
            private=self.context.private,
            people="training",
            features=self.features,
        )
        pictures = self.context.schema.pictures
        return with_whitening(steps, pictures, spend, self.context) if pictures else steps

    def scoring_steps(self) -> Steps:
        return scoring_steps(self.learner, self._spend(), self._subgroups)

    @property
    def rounds(self) -> int:
        """The most that train the model. Under local noise, those that measure the columns are among them."""
        learner = self.learner_type()
        return learner.useful_rounds(self.settings.rounds or learner.usual_rounds, self.context)

    @cached_property
    def measuring(self) -> Sequence[Step[ColumnFindings]]:
        return [] if self.options.known else self.measuring_steps()

    @cached_property
    def learner(self) -> Learner:
        rounds = self.rounds - self.context.local * sum(step.spend for step in self.measuring)
        given = self.settings, self.context, self.options, self.task
        return self.learner_type()(*given, self.model, rounds, self._spend)

    @cached_property
    def _without_each_site(self) -> list[Learner]:
        return [replace(self.learner) for _ in self.context.sites if self.settings.leave_one_site_out]

    @cached_property
    def _fitting(self) -> Steps:
        steps: Steps = [step.within("columns") for step in self.measuring]
        if steps:
            measured = steps[-1].conclude
            steps[-1] = replace(steps[-1], conclude=lambda *given: self.started(measured(*given)))
        return steps + left_out.trained_beside(self.learner, self._without_each_site)

    def _spend(self) -> int:
        return sum(step.spend for step in self._fitting)

    def model(self, findings: Findings) -> Model:
        """Raises ValueError for statistics that the schema cannot imply."""
        if (statistics := findings.columns.statistics) is None:
            raise ValueError("the columns' statistics are missing")
        if self._model is None or self._model[0] != statistics:
            if statistics != self.options.known:
                check_statistics(statistics, self.context.schema, self._measured)
            self._model = statistics, self.model_for(statistics)
        model = self._model[1]
        if findings.metrics and findings.metrics.followed_until and isinstance(model.task, Time):
            return replace(model, task=model.task.within(findings.metrics.followed_until))
        if findings.line and isinstance(model.task, Number):
            return replace(model, task=model.task.refitted(*findings.line))
        return model

    def model_for(self, statistics: Statistics) -> Model:
        preprocessor = Preprocessor.of(self.context.schema, statistics, self.features, self.options.reading)
        if not preprocessor.width:
            raise DataError("the noise hides every category; it takes more people, or the values declared")
        task, seed, rowwise = self.task.fitted(statistics), self.options.sgd.seed, self.context.shares_noise
        architecture = architecture_named(self.settings.model, preprocessor, task, seed, rowwise)
        return Model(preprocessor, task, architecture)

    def saved(self, findings: Findings) -> SavedModel:
        model, context = self.model(findings), self.context
        privacy = context.epsilon, context.delta if context.private else None
        weights = model.architecture.checked(findings.weights)
        return SavedModel(
            weights, self.settings.model, model.preprocessor, model.task, self.options.method, *privacy
        )

    def files(self, findings: Findings) -> Mapping[str, bytes]:
        return {MODEL_FILE: bytes(self.saved(findings))}

    def table(self, findings: Findings) -> pl.DataFrame:
        sites = presentation.left_out_scores(self.task, left_out.metrics_by_site(findings, self.context))
        return pl.concat([presentation.score_table(self.task, findings.metrics), *sites])

    def section(self, findings: Findings) -> Sequence[Block]:
        task, sites = self.model(findings).task, left_out.metrics_by_site(findings, self.context)
        return [
            *presentation.section(task, findings.metrics, self.settings.times),
            *([presentation.left_out_table(task, sites)] if sites else []),
            *self.learner.drivers(findings),
        ]

    def methods(self, findings: Findings) -> str:
        sentences = [self.learner.methods(findings), presentation.methods(self.task)]
        return " ".join(sentences + [left_out.METHODS] * self.settings.leave_one_site_out)

    def summary(self, findings: Findings) -> Sequence[str]:
        task = self.model(findings).task
        sites = presentation.left_out_lines(task, left_out.metrics_by_site(findings, self.context))
        return presentation.summary(task, findings.metrics, self.settings.times) + sites

    def figures(self, findings: Findings) -> Mapping[str, Any]:
        scores = presentation.figures(self.model(findings).task, findings.metrics)
        return scores | {"rounds": self.learner.rounds_played(findings)}

    def forecast(self, people: int, deviation: Callable[[Step[Findings]], float]) -> Sequence[str]:
        return self.learner.forecast(people, deviation)

    def check_rows(self, rows: Rows) -> Sequence[str]:
        if (count := int((~self._usable(rows)).sum())) == len(rows):
            raise DataError(f"no row has a label that fits {self.task.in_words()}")
        return [f"Rows left out for having no label that fits: {count:,}."] if count else []

    def column_statistics(self, findings: Findings) -> Statistics | None:
        return findings.columns.statistics

    def at_site(self, findings: Findings, data: SiteData) -> LocalResults:
        from hushgrad.analyses.prediction.comparison.write_up import local_results  # only a site needs it

        return local_results(self.learner, findings, self.saved(findings), data)

    def _of_labelled(self, ask: Callable[[Findings], Question | None], findings: Findings) -> Question | None:
        return (question := ask(findings)) and Restricted(question, self._usable)
