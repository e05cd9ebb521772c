"""The learner of a table's linear model: its steps, with an epsilon and without."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec import structs

from hushgrad.analyses.analysis import Context, Step, Total
from hushgrad.analyses.linear.design import Design
from hushgrad.analyses.linear.forecast import forecast
from hushgrad.analyses.linear.noisy.budget import MOST_ROUNDS, SCORES, STATISTICS, Release, releases
from hushgrad.analyses.linear.noisy.preconditioned import Preconditioned
from hushgrad.analyses.linear.noisy.recalibration import Recalibration
from hushgrad.analyses.linear.penalised import Likelihood, advanced
from hushgrad.analyses.prediction.effects import what_drives
from hushgrad.analyses.prediction.learner import Learner, Steps, training_step
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.analyses.sections import Block
from hushgrad.analyses.sgd.refit import refit_steps
from hushgrad.data.preprocess.preprocessor import HOW_PREPARED

# How far off the intercepts may be before each recalibration.
_DOUBTS = {"baseline": 1.0, "stretch": 0.5, "intercepts": 0.2}
_KINDS = {Classes: "logistic regression", Number: "linear regression", Time: "discrete-time hazard model"}
_SCORES_SENT = "Each person's bounded gradient, added up"

Findings = PredictionFindings


class Linear(Learner):
    """Newton's method, which stops once it has converged. Under an epsilon, preconditioned descent."""

    usual_rounds = MOST_ROUNDS

    @classmethod
    def statistics_spend(cls, rounds: int, context: Context) -> int:
        return STATISTICS

    @classmethod
    def useful_rounds(cls, allowed: int, context: Context) -> int:
        return min(allowed, MOST_ROUNDS) if context.private else allowed

    def steps(self) -> Steps:
        return self._noisy_steps() if self.context.private else self._newton_steps()

    def rounds_played(self, findings: Findings) -> int:
        return self.rounds if self.context.private else findings.linear.rounds

    def methods(self, findings: Findings) -> str:
        rounds, penalty = self.rounds_played(findings), Design(self.model(findings)).penalty
        if self.context.private:
            how = "accelerated descent on each person's bounded score, with weights shrunk to suit the noise"
            how += ", and was then recalibrated on the training people" * (
                self._releases[-1].kind != "scores"
            )
        else:
            reached = "converged" if findings.linear.trial is None else "had not fully converged"
            how = f"Newton's method with a ridge penalty of {penalty:.3g}, which {reached} to the pooled fit"
        return (
            f"A {_KINDS[type(self.task)]} of {self.task.in_words()} was fitted in {rounds:,} "
            f"round{'s' * (rounds != 1)} by {how}. {HOW_PREPARED}"
        )

    def drivers(self, findings: Findings) -> Sequence[Block]:
        return what_drives(self.model(findings), findings.weights, self.context.private)

    def forecast(self, people: int, deviation: Callable[[Step[Findings]], float]) -> Sequence[str]:
        noise = sum(deviation(step) ** -2 for step in self.steps() if step.leaves == _SCORES_SENT) ** -0.5
        return forecast(self.task, len(self.settings.inputs(self.context)), people, noise)

    def _newton_steps(self) -> Steps:
        def likelihood(turn: int, findings: Findings) -> Likelihood | None:
            design = Design(self.model(findings))
            point = findings.linear.trial if turn else design.point(design.model.start())
            return None if point is None else Likelihood(design, point)

        def newton(turn: int, findings: Findings, total: Total) -> Findings:
            query = likelihood(turn, findings)
            assert query is not None  # or the step would have been skipped
            best, trial, memory = advanced(query, findings.memory, total)
            fit = structs.replace(findings.linear, trial=trial, rounds=turn + 1)
            return structs.replace(findings, weights=query.design.weights(best), linear=fit, memory=memory)

        sent = "The model's loss on its rows, with that loss's first and second derivatives"
        return [
            training_step(leaves=sent, ask=partial(likelihood, turn), conclude=partial(newton, turn))
            for turn in range(self.rounds)
        ]

    def _noisy_steps(self) -> Steps:
        steps: Steps = []
        kinds = [each.kind for each in self._releases]
        for at, (kind, spend) in enumerate(self._releases):
            if kind == "scores":
                steps.append(self._scores(spend, kinds[:at].count(kind), kinds.count(kind)))
            elif kind == "curvature":
                steps.append(self._curvature(spend))
            elif not isinstance(self.task, Number):
                steps.append(self._recalibration(spend, _DOUBTS[kind], kind == "stretch"))
            elif kind == "stretch":
                # A number has its own two steps, of which the first needs little.
                both = sum(each.spend for each in self._releases[at:])
                steps += refit_steps(self, (both // 10, both - both // 10), _people)
        return steps

    @property
    def _releases(self) -> list[Release]:
        return releases(self.rounds, isinstance(self.task, Time))

    def _curvature(self, spend: int) -> Step[Findings]:
        return training_step(
            leaves="Each person's products of features, weighted by the model's uncertainty, added up",
            ask=lambda findings: self._fit(findings).curvature_query(),
            conclude=lambda findings, total: self._fit(findings).after_curvature(total, spend / SCORES),
            spend=spend,
        )

    def _scores(self, spend: int, turn: int, turns: int) -> Step[Findings]:
        return training_step(
            leaves=_SCORES_SENT,
            ask=lambda findings: self._fit(findings).scores_query(),
            conclude=lambda findings, total: self._fit(findings).after_scores(total, turn, turns),
            spend=spend,
        )

    def _recalibration(self, spend: int, doubt: float, stretch: bool) -> Step[Findings]:
        def gaps(findings: Findings) -> Recalibration:
            model = self.model(findings)
            weights = model.architecture.checked(findings.weights)
            return Recalibration(Design(model), weights, stretch, findings.linear.signal)

        def close(findings: Findings, total: Total) -> Findings:
            return structs.replace(findings, weights=gaps(findings).corrected(total, doubt))

        sent = "How far the predicted risks are from the outcomes"
        return training_step(leaves=sent, ask=gaps, conclude=close, spend=spend)

    def _fit(self, findings: Findings) -> Preconditioned:
        return Preconditioned(Design(self.model(findings)), findings, _people(findings))


def _people(findings: Findings) -> float:
    statistics = findings.columns.statistics
    return (statistics.people if statistics else None) or 1.0
