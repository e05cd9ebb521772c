"""Runs the tutorial's commands as they are written, with each party in its own process."""

import os
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
from sklearn.metrics import roc_auc_score

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"
TODAY = "\n".join(re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.DOTALL))
STORED = (Path(__file__).parents[1] / "vectors" / "0.2.0" / "docs" / "tutorial.txt").read_text()


@pytest.mark.parametrize("script", [TODAY, STORED], ids=["today", "0.2.0"])
def test_the_tutorial_goes_from_keys_to_predictions(tmp_path, script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["bash", "-ec", f"trap 'kill $(jobs -p) 2> /dev/null || true' EXIT\n{script}"]
    environment = os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr

    risks = pl.read_csv(tmp_path / "north" / "predictions.csv").to_series(-1)
    malignant = pl.read_csv(tmp_path / "north" / "new-patients.csv")["diagnosis"] == "malignant"
    # It is about 0.98, and varies by about 0.01 with the noise, though with a long tail.
    assert roc_auc_score(malignant, risks) > 0.7
    joint = (tmp_path / "coordinator" / "results" / "model.safetensors").read_bytes()
    for site in ("north", "south", "east", "west"):
        assert (tmp_path / site / "results" / "model.safetensors").read_bytes() == joint
        assert "Breast biopsies" in (tmp_path / site / "results" / "report.html").read_text()
        assert f"For {site} alone" in (tmp_path / site / "results" / "local-report.html").read_text()
    assert not list((tmp_path / "store").iterdir())
