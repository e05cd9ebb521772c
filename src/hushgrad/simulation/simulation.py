"""One method's coordinator and one site for all its clients, in one process. Only bytes pass between them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from os import urandom
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from hushgrad.analyses.metrics.from_sums import tallies_for
from hushgrad.analyses.metrics.results import Comparison, Result, Scores
from hushgrad.analyses.prediction.comparison import compare, fitted, scored
from hushgrad.analyses.sgd.local_training import unbatchable
from hushgrad.analyses.sgd.networks.network import Weights
from hushgrad.data.site_data import Predicted
from hushgrad.errors import UpdateError
from hushgrad.federation.checkpoint import stored
from hushgrad.federation.coordinator import Coordinator
from hushgrad.federation.senders import SimulatedClients, simulated_key
from hushgrad.federation.site import Site
from hushgrad.simulation.inputs import Inputs
from hushgrad.simulation.settings import Settings
from hushgrad.simulation.setup import agreement_for

# Each comparison trains two more models, so past this many sites the rest get only the joint one's scores.
MOST_COMPARED = 30


@dataclass(frozen=True)
class Outcome:
    """A `result`, and what only the holder of all the rows can know. No epsilon covers that."""

    result: Result
    scores: Scores
    sites: tuple[Comparison, ...]
    pooled: Scores | None
    seconds: float

    def summary(self, notes: Sequence[str], epsilon_per_report: float | None) -> dict[str, Any]:
        """Ready for JSON."""
        fields: dict[str, Any] = msgspec.to_builtins(self.result)
        card = fields["scorecard"] if self.result.epsilon is not None else None
        sites = [msgspec.to_builtins(site) for site in self.sites]
        return {
            **{
                name: fields[name]
                for name in fields
                if name not in ("history", "scorecard", "simulated", "digest")
            },
            **self.scores,
            "noisy_scores": card and card["scores"],
            "epsilon_per_report": epsilon_per_report,
            "seconds": self.seconds,
            "updates_per_second": self.result.updates / self.seconds,
            "sites": [site | site.pop("joint") for site in sites],
            "pooled": self.pooled,
            "notes": list(notes),
        }


class Simulation:
    """It is its own link. `state` is what an earlier one's `state()` gave."""

    def __init__(self, method: str, inputs: Inputs, settings: Settings, state: Weights) -> None:
        self._holding = inputs.holding
        self._secret = state["secret"].tobytes() if state else urandom(32)
        self._seconds = float(state["seconds"]) if state else 0.0
        self.agreement = agreement_for(method, inputs, settings, self._secret)
        self.coordinator = Coordinator(
            self.agreement, simulated_key(self._secret, "coordinator"), state=state
        )
        self._clients = SimulatedClients(self.agreement, self._secret, state)
        self._site = Site(self.agreement, inputs.holding, self._clients)

    @property
    def rounds_done(self) -> int:
        return self.coordinator.agenda.rounds_done(self.coordinator.tally.index)

    def exchange(
        self, request: bytes, parties: Sequence[str], needed: int, accept: Callable[[str, bytes], None]
    ) -> None:
        for reply in self._site.replies(request):
            accept(parties[0], reply)

    def run(self, watch: Callable[["Simulation"], None]) -> Outcome:
        """`watch` is called after each step."""
        started = time.perf_counter()

        def after_step(coordinator: Coordinator) -> None:
            nonlocal started
            if coordinator.agenda.steps[coordinator.tally.index - 1].purpose == "training":
                self._seconds += time.perf_counter() - started
            self._score_latest_point()
            watch(self)
            started = time.perf_counter()

        try:
            return self._outcome(self.coordinator.run(self, after_step))
        except UpdateError as error:
            failure = f"{self.agreement.name} diverged in round {self.rounds_done + 1} ({error})"
            raise UpdateError(f"{failure}; check the model, or lower `step_scale`") from error
        except RuntimeError as error:
            if self.agreement.shares_noise and "vmap" in str(error):
                raise unbatchable(self.agreement.model, "`epsilon`", "another", error) from error
            raise

    def state(self) -> Weights:
        own = {"secret": stored(self._secret), "seconds": np.asarray(self._seconds)}
        return own | self.coordinator.state() | self._clients.state()

    def _scores(self) -> Scores:
        return scored(self.coordinator.network, self.coordinator.weights, self._holding.test)

    def _score_latest_point(self) -> None:
        history = self.coordinator.tally.history
        if history and not (history[-1].scores or self.agreement.private):
            history[-1] = replace(history[-1], scores=self._scores())

    def _outcome(self, result: Result) -> Outcome:
        sites, pooled = self._comparisons() if self._holding.names else ((), None)
        if not self.agreement.private:
            network, test = self.coordinator.network, self._holding.test
            outputs = network.outputs(self.coordinator.weights, test.features(network.recipe))
            tallies = tallies_for(network.recipe)
            total = tallies.total(Predicted(outputs, test.labels(network.recipe), test.persons))
            result = replace(result, scorecard=tallies.scorecard(total, 0.0), sites=sites, pooled=pooled)
        return Outcome(result, self._scores(), sites, pooled, self._seconds)

    def _comparisons(self) -> tuple[tuple[Comparison, ...], Scores]:
        holding, learner, joint = self._holding, self._site.learner, self.coordinator.weights
        largest = set(np.argsort(-holding.clients.sizes(), kind="stable")[:MOST_COMPARED])
        sites = tuple(
            compare(learner, holding, client, joint, train=client in largest)[0]
            for client in range(len(holding.names))
        )
        pooled = fitted(learner, learner.network.start, np.arange(len(holding.train)))
        return sites, scored(learner.network, pooled, holding.test)
