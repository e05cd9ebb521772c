"""The round loop of one method, and the state that lets it stop and go on."""

import json
import time
from dataclasses import asdict, dataclass, field

import numpy as np

from hushgrad.model.weights import add
from hushgrad.protocol.round import Round
from hushgrad.training import scores
from hushgrad.training.denoise import denoiser
from hushgrad.training.downlink import Downlink
from hushgrad.training.learners import client_updates
from hushgrad.training.method_setup import MethodSetup
from hushgrad.training.page.contents import Point
from hushgrad.training.task import Task, Weights
from hushgrad.training.uplink import Uplink

# Enough points for a curve; scoring every round could take longer than the training.
SCORED_ROUNDS = 20


@dataclass
class Tally:
    """Totals so far. `versions` says which model each cohort last downloaded."""

    rounds: int = 0
    updates: int = 0
    upload_bytes: int = 0
    download_bytes: int = 0
    epsilon: float = 0.0
    seconds: float = 0.0
    versions: dict[str, str] = field(default_factory=dict)


class Federation:
    """A server and its clients. `state` is what an earlier one's `state()` gave."""

    def __init__(self, task: Task, setup: MethodSetup, state: Weights | None = None) -> None:
        self.task, self.setup = task, setup
        self.tally = Tally()
        self.history: list[Point] = []
        self.weights = task.start
        self._uplink = Uplink(setup, task.settings)
        self._denoise = denoiser(task) if setup.codec.private and task.settings.per_row else None
        held = task.start if state is None else self._restore(state)
        self._downlink = Downlink(setup.download_codec, held, task.layout, self.tally.versions)
        if state is None:
            self.tally.download_bytes += self._downlink.deliver(setup.schedule.cohort(0))

    @property
    def finished(self) -> bool:
        return self.tally.rounds == self.setup.schedule.rounds

    def play_round(self) -> None:
        started = time.perf_counter()
        self._take_step()
        if not self.finished:
            self._downlink.publish(self.weights)
        self.tally.seconds += time.perf_counter() - started
        done, rounds = self.tally.rounds, self.setup.schedule.rounds
        if done == 1 or done * SCORED_ROUNDS // rounds > (done - 1) * SCORED_ROUNDS // rounds:
            self.history.append(self._score())
        if not self.finished:
            # Before the checkpoint, as a restart forgets the latest change.
            self.tally.download_bytes += self._downlink.deliver(self.setup.schedule.cohort(done))

    def _take_step(self) -> None:
        setup, tally, index = self.setup, self.tally, self.tally.rounds
        cohort = setup.schedule.cohort(index)
        round_ = Round.open(setup.codec, self.task.layout)
        updates = client_updates(self.task, setup, self._downlink.weights, index)
        client_weights = [setup.codec.weight_for(len(self.task.clients.rows_of(c))) for c in cohort]
        mean, sent, spent = self._uplink.collect(round_, index, updates, client_weights)
        mean = self._denoise(mean) if self._denoise else mean
        _, step = setup.rates(index)
        self.weights = add(self.weights, {name: step * array for name, array in mean.items()})
        tally.rounds += 1
        tally.updates += len(cohort)
        tally.upload_bytes += sent
        tally.download_bytes += len(cohort) * len(bytes(round_))
        tally.epsilon = max(tally.epsilon, spent)

    def _score(self) -> Point:
        predicted, labels = scores.log_probabilities(self.task, self.weights), self.task.data.test.labels
        return Point(
            round=self.tally.rounds,
            accuracy=scores.accuracy(predicted, labels),
            auc=scores.auc(predicted, labels),
            upload_bytes=self.tally.upload_bytes,
            download_bytes=self.tally.download_bytes,
            epsilon=self.tally.epsilon if self.setup.codec.private else None,
        )

    def state(self) -> Weights:
        progress = {"tally": asdict(self.tally), "history": [asdict(point) for point in self.history]}
        return {
            "progress": np.frombuffer(json.dumps(progress).encode(), np.uint8),
            **{f"server/{name}": array for name, array in self.weights.items()},
            **{f"clients/{name}": array for name, array in self._downlink.weights.items()},
            **self._uplink.state(),
        }

    def _restore(self, state: Weights) -> Weights:
        """Returns the weights that the clients hold."""
        progress = json.loads(state["progress"].tobytes())
        self.tally = Tally(**progress["tally"])
        self.history = [Point(**point) for point in progress["history"]]
        self.weights = {name: state[f"server/{name}"] for name in self.task.start}
        self._uplink.restore(state)
        return {name: state[f"clients/{name}"] for name in self.task.start}
