"""The scores of the studies that release 0.2.0 finished or began."""

import json

import numpy as np
import pytest

from hushgrad.analyses.metrics import exact_scores as exact
from hushgrad.analyses.metrics.from_sums import Predicted
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.federation.state_file import read_checkpoint
from hushgrad.migrations.predictions import tally_in
from hushgrad.migrations.validation import _SumsThen
from support.cli import run
from support.pages import Parsed
from support.scoring import rows_of
from support.studies import Parties

pytestmark = pytest.mark.usefixtures("no_charts")


@pytest.mark.parametrize("study", ["classes", "number", "time"])
def test_a_finished_study_keeps_its_scores(study, tmp_path):
    parties = Parties.stored(tmp_path, study, "finished")
    stored = tally_in(read_checkpoint(parties.out("hub") / "coordinator.state", ""))["scorecard"]
    figures = json.loads(run(*parties.command("hub", via="gone://store")).out)
    assert stored["scores"]
    for name, each in stored["scores"].items():
        assert [figures[name], *figures["intervals"][name]] == [each["value"], each["low"], each["high"]]
    page = Parsed(parties.out("hub") / "report.html")
    assert any("Calibration" in title for title in page.images) == (len(stored["calibration"]) > 1)
    assert ("Sensitivity" in page.text) == bool(stored["thresholds"])


def test_the_old_sums_of_many_classes_and_of_a_number_give_their_scores():
    random = np.random.default_rng(0)
    outputs = random.standard_normal((3000, 3))
    classes, numbers = (outputs + random.gumbel(size=(3000, 3))).argmax(1), outputs[:, :2].sum(1) / 2
    cases = [
        (Classes("y", tuple("abc")), outputs, classes, "auc", exact.auc(outputs, classes)),
        (Classes("y", tuple("abc")), outputs, classes, "accuracy", exact.accuracy(outputs, classes)),
        (Number("y"), outputs / 2, numbers, "r2", exact.r2(outputs[:, 0] / 2, numbers)),
    ]
    for task, *predicted, name, truth in cases:
        sums = _SumsThen(task, lambda _, predicted=predicted: Predicted(*predicted))
        found = sums.metrics(sums.total(rows_of(outputs=outputs), 0), 0.0, True).scores[name]
        assert found.value == pytest.approx(truth, abs=0.008) and found.low < truth < found.high
