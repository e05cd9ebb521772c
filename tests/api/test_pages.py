"""Runs the guides to Python and to export as they are written."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import hushgrad as hg
from support.cli import run

GUIDES = Path(__file__).parents[2] / "docs" / "guides"
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch, no_charts):
    monkeypatch.chdir(tmp_path)


def followed(page):
    names = {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", (GUIDES / page).read_text(), re.DOTALL):
        if language == "python":
            exec(block, names)
        elif language == "toml":
            Path("study.toml").write_text(block)
        elif language == "sh":
            for line in block.splitlines():
                assert (result := run(*line.split()[1:])).code == 0, result.err
    return names


def test_the_guide_to_python():
    names = followed("python.md")
    assert names["auc"] > 0.8 and names["model"].classes_.tolist() == [0, 1]
    assert names["results"]["regression"]["term"].to_list() == ["mean radius"]


def test_the_guide_to_export():
    random = np.random.default_rng(0)
    income, region = random.normal(5e4, 1e4, 2000).round(), random.choice(["north", "south", "west"], 2000)
    repaid = income / 1e4 + 2 * (region == "north") + random.normal(size=2000) > 5.5
    pl.DataFrame({"income": income, "region": region, "repaid": repaid}).write_csv("loans.csv")
    names = followed("export.md")
    new = pl.DataFrame({name: cells.ravel().tolist() for name, cells in names["rows"].items()})
    np.testing.assert_allclose(names["probabilities"], hg.load_model("run").predict_proba(new), atol=1e-9)
    assert names["probabilities"][0, 1] > 0.6
