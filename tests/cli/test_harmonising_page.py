"""Runs the page on harmonising as it is written, on made-up files of the heart data's shape."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl

PAGE = (Path(__file__).parents[2] / "docs" / "guides" / "harmonising.md").read_text()


def write_hospitals(folder):
    random, count = np.random.default_rng(0), 120
    for name, unmeasured in (("cleveland", 0), ("hungarian", 0), ("switzerland", 1), ("va", 0.25)):
        age = random.integers(30, 78, count)
        pl.DataFrame(
            {
                "age": age,
                "sex": random.integers(0, 2, count),
                "cp": random.integers(1, 5, count),
                "trestbps": random.normal(130, 15, count).round(),
                "chol": random.normal(240, 45, count).round() * (random.random(count) >= unmeasured),
                "thalach": random.normal(140, 22, count).round(),
                "disease": np.where(age + random.normal(0, 15, count) > 55, "yes", "no"),
            }
        ).write_csv(folder / f"{name}.csv")


def test_the_suggested_lines_give_the_results_of_the_clean_files(tmp_path):
    (tmp_path / "heart").mkdir()
    write_hospitals(tmp_path / "heart")
    script = "\n".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-c", script], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900
    )
    assert done.stdout.endswith("The results are the same.\n"), done.stderr
    # One check and one study come before the maps.
    assert done.stderr.count("error: ") == 2
    assert done.stdout.count("The table fits") == 1
    suggested = [re.escape(line).replace("FILL_IN", '[^"]+') for line in done.stderr.splitlines()]
    for site in ("cleveland", "hungarian", "switzerland", "va"):
        assert f"{site}.{'sav' if site == 'va' else 'csv'} does not fit the study" in done.stderr
        for line in (tmp_path / f"{site}.toml").read_text().splitlines():
            assert any(re.fullmatch(pattern, line) for pattern in suggested), line
