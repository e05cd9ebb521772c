"""Which rows each model is trained and scored on."""

import numpy as np

from hushgrad.data.preprocess.preprocessor import Pixels, Recipe
from hushgrad.federation.agreement import Findings
from hushgrad.data.site_data import Encoded, Holding
from hushgrad.simulation.inputs import Inputs
from hushgrad.simulation.dealing import Partition
from hushgrad.simulation.settings import Settings
from hushgrad.simulation.simulation import Simulation


def site_rows(*sites):
    """At each site, so many rows whose class is the sign of one feature, or its opposite. Others are 0."""
    owners = np.repeat(np.arange(len(sites)), [count for count, _, _ in sites])
    features, classes = np.zeros((len(owners), 2), np.float32), np.arange(len(owners)) % 2
    for row, owner in enumerate(owners):
        _, feature, sign = sites[owner]
        features[row, feature] = sign * (2 * classes[row] - 1)
    return Encoded(features, classes), Partition.by_owner(owners, len(sites))


def test_each_model_learns_from_its_own_rows_and_is_scored_on_its_site_s_test_rows():
    # The second site contradicts the first. The third is tested on a feature that only the others have.
    train, clients = site_rows((60, 0, 1), (10, 0, -1), (10, 1, 1))
    test, test_clients = site_rows((4, 0, 1), (2, 0, -1), (2, 0, 1))
    known = Findings(recipe=Recipe(classes=("no", "yes"), pixels=Pixels([1, 1, 2], [0, 0])), people=80)
    inputs = Inputs("rows", Holding(train, test, clients, test_clients, tuple("abc")), known, known, ())
    settings = Settings(clients="per-site", model="linear", rounds=3)
    outcome = Simulation("plain", inputs, settings, {}).run(lambda _: None)

    found = [[each["auc"] for each in (site.own, site.joint, site.tuned)] for site in outcome.sites]
    assert found == [[1, 1, 1], [1, 0, found[1][2]], [0.5, 1, 1]]
    assert outcome.scores["accuracy"] == outcome.pooled["accuracy"] == 6 / 8
    assert outcome.result.scorecard.people == 8
