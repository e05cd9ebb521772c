"""The clients of `hushgrad train`, for benchmarks that run a loop of their own."""

import numpy as np
from msgspec import structs

from hushgrad.simulation.methods import MethodRun
from hushgrad.simulation.simulation import Simulation


class Clients:
    """Those of a run of `plain` on `inputs`."""

    def __init__(self, inputs, settings):
        self.simulation, self.data = Simulation(MethodRun("plain", inputs, settings), {}), inputs.data
        self.model = self.simulation.prediction.model(self.simulation.findings)
        self.start, self.sizes = self.simulation.findings.weights, self.data.training.sizes().tolist()

    def change(self, weights, client, turn):
        """What the client's training adds to `weights` in that round."""
        agreement, findings = self.simulation.agreement, self.simulation.findings
        posed = agreement.pose(agreement.exchanges[turn], {0: structs.replace(findings, weights=weights)})
        own = {client: self.data.training.rows_of(client)}
        [(_, change, _)] = posed.question.answers(self.data.rows, own, agreement.context)
        return change

    def accuracy(self, weights):
        return self.model.scores(weights, self.data.rows.take(np.sort(self.data.test.order)))["accuracy"]
