"""One method's coordinator and one site for all its clients, in one process. Only bytes pass between them."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property
from os import urandom
from typing import Any, cast

import msgspec
import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.metrics.scores import Scores
from hushgrad.analyses.prediction.analysis import Prediction
from hushgrad.analyses.prediction.comparison.alone import the_same
from hushgrad.analyses.prediction.comparison.comparing import Compared, Comparison, OwnModels, compare
from hushgrad.analyses.prediction.left_out import metrics_by_site
from hushgrad.analyses.prediction.predictor import Model
from hushgrad.analyses.prediction.presentation import case_figure
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.data.fit.joint import unlike_the_others
from hushgrad.data.rows import Rows
from hushgrad.errors import UpdateError
from hushgrad.federation.coordinator import Coordinator, stored_state
from hushgrad.federation.site import Site
from hushgrad.federation.state_file import stored
from hushgrad.report.history import Point
from hushgrad.simulation.clients import SimulatedClients, simulated_key
from hushgrad.simulation.methods import MethodRun, first_round

# A comparison trains several models, so past this many sites the rest get only the joint one's scores.
MOST_COMPARED = 30
# Enough points for a curve.
_POINTS = 20
_COUNTERS = ("updates", "upload_bytes", "download_bytes", "float32_bytes")


class Simulation:
    """It is its own link. `state` is what an earlier one's `state()` gave.

    Methods that run on the same inputs can share their sites' `own_models`.

    Exact scores and comparisons are known only to the holder of all the rows. No epsilon covers them.
    """

    def __init__(self, method: MethodRun, state: Weights, own_models: OwnModels | None = None) -> None:
        self.method, self.name, self._data = method, method.name, method.inputs.data
        self._own_models = own_models or OwnModels()
        self._secret = state["secret"].tobytes() if state else urandom(32)
        self._seconds = float(state["seconds"]) if state else 0.0
        self.history = msgspec.json.decode(state["history"].tobytes(), type=list[Point]) if state else []
        self.agreement = method.agreement(self._secret, stored_state(state).digest if state else "simulation")
        self.prediction = cast(Prediction, self.agreement.analyses[0])
        self.coordinator = Coordinator(self.agreement, simulated_key(self._secret, "coordinator"), state)
        self._clients = SimulatedClients(self.agreement, self._secret, state)
        self._site = Site(self.agreement, self._data, self._clients)
        # Under local noise, the rounds that measure the columns are among the schedule's.
        self._uncounted = 0 if self.agreement.context.local else len(self.prediction.measuring)

    @property
    def findings(self) -> PredictionFindings:
        return cast(PredictionFindings, self.coordinator.findings[0])

    @property
    def rounds_done(self) -> int:
        played = self.prediction.learner.rounds_played(self.findings)
        most = self.agreement.schedule.rounds if self.agreement.context.local else played
        return min(max(self.coordinator.state.index - self._uncounted, 0), most)

    def exchange(
        self, request: bytes, parties: Sequence[str], needed: int, accept: Callable[[str, bytes], None]
    ) -> None:
        for reply in self._site.replies(request):
            accept(parties[0], reply)

    def run(self, watch: Callable[["Simulation"], None] = lambda _: None) -> None:
        """`watch` is called after each exchange."""
        while not self.coordinator.finished:
            started = time.perf_counter()
            testing = self.agreement.exchanges[self.coordinator.state.index].people == "test"
            try:
                self.coordinator.play(self)
            except UpdateError as error:
                failure = f"{self.name} diverged in round {self.rounds_done + 1} ({error})"
                raise UpdateError(f"{failure}; check the model, or lower `step_scale`") from error
            self._seconds += 0.0 if testing else time.perf_counter() - started
            self._note_point()
            watch(self)

    def state(self) -> Weights:
        own = {
            "secret": stored(self._secret),
            "seconds": np.asarray(self._seconds),
            "history": stored(msgspec.json.encode(self.history)),
        }
        return own | self.coordinator.checkpoint() | self._clients.state()

    def summary(self) -> dict[str, Any]:
        """Of a finished run, ready for JSON."""
        agreement, totals, metrics = self.agreement, self.coordinator.state.totals, self.findings.metrics
        noisy = metrics.scores if metrics and agreement.context.private else None
        first = self.prediction.started(PredictionFindings(columns=self.findings.columns))
        posed = agreement.pose(first_round(agreement), {0: first})
        assert posed is not None  # it is never skipped
        return {
            "method": self.name,
            "model": self.prediction.settings.model,
            "codec": posed.codec.settings,
            "values": posed.question.layout.size,
            "clients": agreement.schedule.clients,
            "rounds": self.rounds_done,
            "exchanges": totals.sums,
            **{name: getattr(totals, name) for name in _COUNTERS},
            "epsilon": agreement.epsilon,
            "delta": agreement.delta,
            **self._scores(self.findings.weights),
            **case_figure(self._model.task),
            "noisy_scores": noisy and {name: msgspec.structs.asdict(each) for name, each in noisy.items()},
            "epsilon_per_report": agreement.schedule.epsilon if agreement.context.local else None,
            "seconds": self._seconds,
            "updates_per_second": totals.updates / self._seconds,
            "sites": [site | site.pop("joint") for site in msgspec.to_builtins(self.comparisons)],
            "pooled": self.pooled,
            "left_out": {
                site: {name: each.value for name, each in own.scores.items()}
                for site, own in metrics_by_site(self.findings, agreement.context).items()
            },
            "warnings": self._contradictions(),
        }

    @property
    def comparisons(self) -> list[Comparison]:
        return [each.comparison for each in self.compared]

    @cached_property
    def compared(self) -> list[Compared]:
        data, learner = self._data, self.prediction.learner
        largest = set(np.argsort(-data.training.sizes(), kind="stable")[:MOST_COMPARED])
        return [
            compare(learner, self.findings, data, at, self._own_models if at in largest else None)
            for at in range(len(data.names))
        ]

    @cached_property
    def pooled(self) -> Scores | None:
        """The scores of the same model trained on all rows in one place, where there are sites."""
        if not self._data.names:
            return None
        rows, training = self._data.rows, np.sort(self._data.training.order)
        labelled = rows.take(training[self._model.task.usable(rows)[training]])
        return self._scores(the_same(self.prediction.learner, self.findings).trained(labelled).weights)

    def _contradictions(self) -> list[str]:
        data = self._data
        statistics, schema, warnings = self.findings.columns.statistics, self.agreement.context.schema, []
        for site, name in enumerate(data.names):
            rows = data.rows.take(data.rows_of(site, "all"))
            unlike = unlike_the_others(rows, statistics, schema).values() if statistics else ()
            warnings += [f"{name}: {each}" for each in (*unlike, *self.compared[site].warnings)]
        return warnings

    @property
    def _model(self) -> Model:
        return self.prediction.model(self.findings)

    @cached_property
    def _test_rows(self) -> Rows:
        return self._data.rows.take(np.sort(self._data.test.order))

    def _scores(self, weights: Weights) -> Scores:
        return self._model.scores(weights, self._test_rows)

    def _note_point(self) -> None:
        done, totals, schedule = self.rounds_done, self.coordinator.state.totals, self.agreement.schedule
        stage, earlier = (each * _POINTS // schedule.rounds for each in (done, max(done - 1, 0)))
        if done == 1 or stage > earlier:
            point = Point(
                round=done,
                upload_bytes=totals.upload_bytes,
                download_bytes=totals.download_bytes,
                epsilon=self.method.epsilon_after(done, schedule),
                scores={} if self.agreement.context.private else self._scores(self.findings.weights),
            )
            self.history = [*(each for each in self.history if each.round < done), point]
