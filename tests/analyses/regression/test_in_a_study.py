import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from support.cli import run
from support.regressions import cohort, table_of

PAGE = Path(__file__).parents[3] / "docs" / "reference" / "regression.md"


@pytest.mark.parametrize("epsilon", ['"none"', "50.0\ndelta = 1e-06"])
def test_the_manuals_study_gives_the_fit_of_the_pooled_rows(tmp_path, epsilon):
    frame, study = cohort(2400), re.findall(r"```toml\n(.*?)```", PAGE.read_text(), re.DOTALL)[0]
    (tmp_path / "study.toml").write_text(study.replace('epsilon = "none"', f"epsilon = {epsilon}"))
    files = [tmp_path / f"{name}.csv" for name in ("north", "south", "east")]
    for file, part in zip(files, frame.partition_by("site"), strict=True):
        part.select("age", "arm", "stage", "died", years="time").write_csv(file)
    done = run("study", "simulate", tmp_path / "study.toml", *files, "--out", tmp_path / "out")
    assert done.code == 0, done.err
    found, pooled = pl.read_csv(tmp_path / "out" / "regression.csv"), table_of(frame, "cox")
    assert found["term"].equals(pooled["term"])
    gaps = abs(found["estimate"] - pooled["estimate"]) / pooled["std_error"]
    # With noise, a gap's deviation is under 0.6, so this fails less than once in a million runs.
    assert np.max(gaps.to_numpy()) < (1e-6 if "none" in epsilon else 3.5)
    assert "Hazard ratio (95% CI)" in (tmp_path / "out" / "report.html").read_text()
