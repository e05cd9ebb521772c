"""The page's histogram, through a whole study."""

import re
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import polars as pl
import pytest

from hushgrad.analyses.kinds import ANALYSES
from support.cli import run

PAGE = (Path(__file__).parents[2] / "docs" / "guides" / "adding-an-analysis.md").read_text()


def block(language):
    (found,) = re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)
    return found


@pytest.fixture(autouse=True)
def histogram(monkeypatch):
    monkeypatch.setitem(sys.modules, "histogram", module := ModuleType("histogram"))
    exec(block("python"), vars(module))
    ANALYSES.append(module.Histogram)
    yield
    ANALYSES.remove(module.Histogram)


@pytest.mark.parametrize("privacy", [("--no-epsilon",), ("--epsilon", 8)])
def test_the_histogram_runs_beside_a_prediction_and_beside_itself(parties, privacy):
    frames = [pl.read_csv(path).rename({"years": "age"}) for path in parties.tables.values()]
    for frame, path in zip(frames, parties.tables.values(), strict=True):
        frame.write_csv(path)
    parties.draft("--label", "outcome", "--rounds", 2, *privacy)
    parties.edit('age = "number"', 'age = { kind = "number", range = [20, 90] }')
    finer = block("toml").replace("bins = 5", 'bins = 7\nname = "finer"\nshare = 0.25')
    study = parties.edit("[sites]", f"{block('toml')}\n{finer}\n[sites]")
    assert "How many people are in each of 5 intervals" in run("study", "check", parties.study).out
    assert len(study.agreement.exchanges[0].parts) == 2

    parties.play()
    margins = []
    for name, bins in (("histogram", 5), ("finer", 7)):
        table = pl.read_csv(parties.out("south") / f"{name}.csv")
        margins.append((table["high"] - table["estimate"]).mean())
        truth, _ = np.histogram(pl.concat(frames)["age"], bins, (20, 90))
        # Six deviations of the noise, which 12 counts pass once in 4e7 runs.
        np.testing.assert_allclose(table["estimate"], truth, atol=6 * margins[-1] / 1.96 + 1e-9)
    assert margins[1] == pytest.approx(2 * margins[0], rel=1e-3)
    assert "20 to 34" in (parties.out("hub") / "report.html").read_text()
    assert parties.spent("north") == [study.epsilon or 0] * 2
