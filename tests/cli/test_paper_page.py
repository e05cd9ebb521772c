"""Runs the guide from site files to a paper, on made-up people whose hazard ratio is known."""

import json
import math
import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from support.cli import run
from support.pages import Parsed

PAGE = (Path(__file__).parents[2] / "docs" / "guides" / "paper.md").read_text()
RATIO = 2.5


def cohort(seed, count=1500):
    random = np.random.default_rng(seed)
    age, chains = random.integers(50, 95, count), random.lognormal(0.5, 0.5, (2, count)).round(2)
    days = random.exponential(8000 / np.exp(0.05 * (age - 70)) / RATIO ** (chains.sum(axis=0) > 4.7))
    return pl.DataFrame(
        {"age": age, "sex": random.choice(["F", "M"], count), "kappa": chains[0], "lambda": chains[1]}
        | {"creatinine": random.uniform(0.6, 1.6, count).round(1), "futime": np.ceil(days.clip(max=5000))}
        | {"death": np.where(days < 5000, "dead", "alive")}
    )


@pytest.mark.parametrize(("privacy", "most_exchanges"), [(None, 30), ('epsilon = "none"\n', 15)])
def test_the_guide_gives_a_table_curves_and_ratios(tmp_path, monkeypatch, privacy, most_exchanges):
    """The limit is 5 standard errors, so a false alarm comes once in a million."""
    monkeypatch.chdir(tmp_path)
    text = re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1]
    Path("study.toml").write_text(re.sub(r"epsilon.*\ndelta.*\n", privacy, text) if privacy else text)
    sites = {name: cohort(seed) for seed, name in enumerate(("north", "south", "east", "west"))}
    for name, rows in sites.items():
        rows.write_csv(f"{name}.csv")
    check, simulate = (shlex.split(line)[1:] for line in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    assert (checked := run(*check)).code == 0 and ("times as wide" in checked.out) == (not privacy)

    results = json.loads(run(*simulate, "--json").out)
    # The roll call and the results are no secure sums.
    assert results["exchanges"] + 2 <= most_exchanges
    high = results["analyses"]["regression"][0]
    assert abs(high["estimate"] - math.log(RATIO)) < 5 * high["std_error"] < 0.5
    (analysed,) = (
        each
        for each in results["analyses"]["table"]
        if each["level"] == "analysed" and each["group"] == "all"
    )
    included = sum((rows["age"] >= 55).sum() for rows in sites.values())
    assert analysed["estimate"] == pytest.approx(included, abs=0 if privacy else 80)

    page = Parsed(tmp_path / "results" / "report.html")
    assert len(page.images) == 2
    for stated in ("met the condition age >= 55", "'years' as futime / 365.25", "'creatinine' 0.3 to 4"):
        assert stated in page.text
