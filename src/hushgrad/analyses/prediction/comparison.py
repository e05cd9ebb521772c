"""Is joining worth it? Models that are trained in one place, and their scores on the rows held there."""

import numpy as np

from hushgrad.analyses.metrics.results import Comparison, Scores
from hushgrad.analyses.sgd.local_training import BATCH, RATE, Learner, Pace
from hushgrad.analyses.sgd.networks.network import Network, Weights
from hushgrad.base.buffers import I64
from hushgrad.data.site_data import Holding, Records
from hushgrad.model.weights.arithmetic import add

# A model of one's own gets 10 passes over the rows, within these numbers of steps.
_PASSES, _FEWEST_STEPS, _MOST_STEPS = 10, 200, 3000
# Tuning takes fewer and shorter steps, so that what the other sites taught is kept.
_TUNING = 0.25
_STAGES = 10


def compare(
    learner: Learner, holding: Holding, client: int, joint: Weights, train: bool = True
) -> tuple[Comparison, dict[str, Weights]]:
    """One site's comparison, and the weights of its "own" and "tuned" models, if they are to `train`."""
    rows = holding.clients.rows_of(client) if client < len(holding.clients) else np.zeros(0, np.int64)
    test = holding.test.take(holding.test_clients.rows_of(client))
    network = learner.network
    starts = {"own": (network.start, 1.0), "tuned": (joint, _TUNING)} if train else {}
    local = {name: fitted(learner, start, rows, effort) for name, (start, effort) in starts.items()}
    scores = {name: scored(network, weights, test) for name, weights in (local | {"joint": joint}).items()}
    comparison = Comparison(
        name=holding.names[client],
        train_rows=len(rows),
        test_rows=len(test),
        own=scores.get("own", {}),
        joint=scores["joint"],
        tuned=scores.get("tuned", {}),
    )
    return comparison, local


def fitted(learner: Learner, weights: Weights, rows: I64, effort: float = 1.0) -> Weights:
    """The weights after plain SGD on these rows, at a rate that falls to zero."""
    steps = min(max(_PASSES * len(rows) // BATCH, _FEWEST_STEPS), _MOST_STEPS)
    random = np.random.default_rng(0)
    for stage in range(_STAGES):
        pace = Pace(int(effort * steps / _STAGES), BATCH, effort * RATE * (1 - stage / _STAGES))
        weights = add(weights, learner.network.whole(learner.change(weights, rows, pace, random)))
    return weights


def scored(network: Network, weights: Weights, test: Records) -> Scores:
    outputs = network.outputs(weights, test.features(network.recipe))
    return network.objective.scores(outputs, test.outcomes(network.recipe))
