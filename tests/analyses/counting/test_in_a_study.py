"""The manual's study, through masks, fixed point and real noise."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from lifelines import KaplanMeierFitter

from benchmarks.analyses.table_and_survival_exact import table_errors
from support.cli import run

PAGE = Path(__file__).parents[3] / "docs" / "reference" / "table-and-survival.md"


@pytest.mark.parametrize("private", [False, True])
def test_the_manuals_study_gives_the_pooled_figures(private, tmp_path):
    random = np.random.default_rng(0)
    frame = pl.DataFrame(
        {
            "age": random.uniform(50, 90, 3000),
            "sex": random.choice(["F", "M"], 3000),
            "mgus": random.choice(["no", "yes"], 3000),
            "futime": random.uniform(0, 5500, 3000),
            "death": random.choice(["alive", "dead"], 3000, p=[0.7, 0.3]),
        }
    )
    study = re.search(r"```toml\n(.*?)```", PAGE.read_text(), re.S)[1]
    (tmp_path / "study.toml").write_text(study if private else re.sub(r"3\.0.*\ndelta.*", '"none"', study))
    files = [tmp_path / f"{name}.csv" for name in ("north", "south", "east")]
    for index, file in enumerate(files):
        frame[index::3].write_csv(file)
    command = ["study", "simulate", tmp_path / "study.toml", *files, "--out", tmp_path / "out"]
    assert run(*command).code == 0

    table, curves = (pl.read_csv(tmp_path / "out" / f"{name}.csv") for name in ("table", "survival"))
    zeros = (pl.col("statistic") == "missing") | pl.col("level").fill_null("").is_in(
        ["excluded", "in no group"]
    )
    errors = table_errors(table.filter(~zeros), frame, "sex")
    # Under the epsilon, each bound is over 5 deviations of the noise.
    assert len(errors) == 6 and max(errors.values()) < (0.15 if private else 1e-13)
    for (sex,), own in frame.partition_by("sex", as_dict=True).items():
        truth = KaplanMeierFitter().fit(own["futime"].to_numpy(), (own["death"] == "dead").to_numpy())
        expected = truth.predict([365, 1825, 3650]).to_list()
        assert curves.filter(group=sex)["estimate"].to_list() == pytest.approx(
            expected, abs=0.05 if private else 1e-12
        )
    page = (tmp_path / "out" / "report.html").read_text()
    assert "Characteristics of" in page and "<img" in page and "Kaplan-Meier estimator" in page
