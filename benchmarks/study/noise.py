"""The epsilon that a second accountant, `dp-accounting`, gives to all the rounds that a study's site answers.

    python -m benchmarks.study.noise flchain.csv

The study is that of the manual's guide to a paper. That package pins an old attrs, so install it in an
environment of its own.
"""

import re
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import polars as pl
from dp_accounting import GaussianDpEvent
from dp_accounting.pld import PLDAccountant

import hushgrad as hg
from hushgrad.study.checking import SiteTable
from hushgrad.study.simulating import simulate
from hushgrad.study.study import Study

PAGE = (Path(__file__).parents[2] / "docs" / "guides" / "paper.md").read_text()
PREDICTION = '[[analyses]]\nkind = "prediction"\nlabel = "death"\nfeatures = ["age", "sex"]\nmodel = "{}"\n'


def answered_rounds(text, rows, folder):
    (folder / "study.toml").write_text(text)
    for site in range(4):
        rows.gather_every(4, site).write_csv(folder / f"{site}.csv")
    tables = {f"site {site}": SiteTable(folder / f"{site}.csv") for site in range(4)}
    quiet = SimpleNamespace(advance=lambda *_: None)
    with patch.object(hg.Sender, "send", autospec=True, side_effect=hg.Sender.send) as send:
        simulate(Study.load(folder / "study.toml"), tables, folder / "out", quiet)
    return {call.args[2].id: call.args[2] for call in send.call_args_list}.values()


def epsilon_of(rounds):
    accountant = PLDAccountant(value_discretization_interval=1e-4)
    for each in rounds:
        accountant.compose(GaussianDpEvent(each.codec.noise_multiplier))
    return accountant.get_epsilon(1e-6)


if __name__ == "__main__":
    people = pl.read_csv(sys.argv[1], infer_schema=False)
    print("| Analyses | Stated epsilon | Rounds | By `dp-accounting` |\n|---|---|---|---|")
    predictions = {f"Those and `{model}`": PREDICTION.format(model) for model in ("linear", "trees")}
    for name, more in ({"Table, curves and Cox": ""} | predictions).items():
        for epsilon in (1, 3):
            study = re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1].replace("= 3.0", f"= {epsilon}", 1)
            with tempfile.TemporaryDirectory() as folder:
                rounds = answered_rounds(study + more, people, Path(folder))
            # Someone who is trained on is in no round of the test, and pays the most.
            paid = epsilon_of(each for each in rounds if not each.run.id.endswith(":test"))
            print(f"| {name} | {epsilon} | {len(rounds)} | {paid:.4f} |", flush=True)
