"""Processor time of whole studies on a made-up table, once the sites have read their rows.

    python -m benchmarks.speed.analyses peers      # beside statsmodels, lifelines and XGBoost on pooled rows
    python -m benchmarks.speed.analyses scaling    # with ten times the rows, the sites or the columns

Every party runs in this process, with its masks, seals and ledger. The memory is measured on Linux only.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

import hushgrad as hg
from hushgrad.base import jit
from hushgrad.data.io.frames import TableFrame
from hushgrad.federation.coordinator import Coordinator
from hushgrad.study.checking import SiteTable
from hushgrad.study.party import Party
from hushgrad.study.simulating import DirectLink
from hushgrad.study.study import Study

ANALYSES = {
    "table": {"kind": "table", "by": "ill"},
    "survival": {"kind": "survival", "time": "days", "event": "died", "by": "ill"},
    "logistic": {"kind": "regression", "family": "logistic", "outcome": "ill"},
    "cox": {"kind": "regression", "family": "cox", "time": "days", "event": "died"},
    "linear": {"kind": "prediction", "label": "ill", "model": "linear"},
    "trees": {"kind": "prediction", "label": "ill", "model": "trees"},
}


class Size(NamedTuple):
    rows: int
    sites: int
    columns: int


class Taken(NamedTuple):
    """Seconds for the joint results, and then for what each site works out alone. The peak is in bytes."""

    joint: float
    alone: float
    peak: int


def made_up(size):
    """Correlated flags and numbers, from which the outcomes follow, in part not linearly. Days are tied."""
    random = np.random.default_rng(0)
    values = random.normal(size=(size.columns, size.rows)) + random.normal(size=size.rows) / 2
    values[3::4] = values[3::4] > 0.5
    risk = random.normal(size=size.columns) @ values / size.columns**0.5 + values[0] * values[1] / 2
    ends = random.exponential(1000, size.rows) * np.exp(-risk / 2), random.uniform(0, 1500, size.rows)
    return pl.DataFrame(
        {f"x{at}": each * 10.0 ** (3 - at % 4) for at, each in enumerate(values)}
    ).with_columns(
        ill=np.where(random.logistic(size=size.rows) < risk - 1, "yes", "no"),
        died=np.where(ends[0] < ends[1], "yes", "no"),
        days=np.ceil(np.minimum(*ends)),
        site=np.arange(size.rows) % size.sites,
    )


def document(analysis, terms, epsilon):
    lines, flag = dict(ANALYSES[analysis]), {"kind": "category", "values": ["no", "yes"]}
    if listed := {"table": "variables", "regression": "terms"}.get(lines["kind"]):
        lines[listed] = terms
    outcomes = {"ill": flag, "died": flag, "days": "number"}
    columns = dict.fromkeys(terms, "number") | {k: v for k, v in outcomes.items() if k in lines.values()}
    privacy = {"epsilon": epsilon, "delta": 1e-6} if epsilon else {"epsilon": "none"}
    parts = {"privacy": privacy | {"unit": "row"}, "data": {"columns": columns}, "analyses": [lines]}
    return {"hushgrad_study": 2, "title": analysis, **parts}


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def studied(analysis, frame, epsilon=None):
    """What it took, the analysis and its findings."""
    tables = {f"site {at}": part for (at,), part in frame.partition_by("site", as_dict=True).items()}
    own, keys = hg.SecretKey.generate(), {name: hg.SecretKey.generate() for name in tables}
    public = own.public_key, {name: key.public_key for name, key in keys.items()}, {}
    study = Study(document(analysis, [name for name in frame.columns if name[0] == "x"], epsilon), public)
    with tempfile.TemporaryDirectory() as folder:
        parties = {
            name: Party(study, key, SiteTable(TableFrame(tables[name], name)), Path(folder, name))
            for name, key in keys.items()
        }
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before, started = resident("VmRSS"), time.process_time()
        coordinator = Coordinator(study.agreement, own)
        coordinator.run(DirectLink(parties))
        joint = time.process_time() - started
        for party in parties.values():
            party.own_results()
        taken = Taken(joint, time.process_time() - started - joint, resident("VmHWM") - before)
    return taken, study.agreement.analyses[0], coordinator.findings[0]


def logistic_peer(frame, analysis, findings):
    import statsmodels.api as sm

    design = np.hstack([frame.select("^x.*$").to_numpy(), frame["site"].to_dummies().to_numpy()])
    outcome = (frame["ill"] == "yes").to_numpy().astype(float)
    return "statsmodels' `Logit`", lambda: sm.Logit(outcome, design).fit(disp=0).bse


def cox_peer(frame, analysis, findings):
    import pandas as pd
    from lifelines import CoxPHFitter

    columns = frame.select("^x.*$", "days", "site", pl.col("died") == "yes")
    rows = pd.DataFrame({each.name: each.to_numpy() for each in columns})
    return "lifelines' `CoxPHFitter`", lambda: CoxPHFitter().fit(rows, "days", "died", strata="site")


def trees_peer(frame, analysis, findings):
    """As many trees, of the same depth and bins, on as many rows as the study trains on."""
    import xgboost

    rules, trees = analysis.learner.rules(findings), len(findings.weights["roots"])
    rows = frame.head(round(findings.columns.statistics.people))
    inputs, labels = rows.select("^x.*$").to_numpy(order="c"), (rows["ill"] == "yes").to_numpy()
    same = {"max_depth": rules.depth, "learning_rate": rules.rate, "reg_lambda": rules.ridge, "max_bin": 64}
    peer = xgboost.XGBClassifier(n_estimators=trees, tree_method="hist", n_jobs=1, **same)
    return f"XGBoost's `hist`, {trees} trees of depth {rules.depth}", lambda: peer.fit(inputs, labels)


PEERS = {"logistic": logistic_peer, "cox": cox_peer, "trees": trees_peer}


def beside_peers(names, size, turns):
    print(
        "| Analysis | Joint results | Sites' own checks | Peer | Its time | Times as fast | With the checks |"
    )
    frame = made_up(size)
    for name in filter(PEERS.__contains__, names):
        studied(name, frame.head(150_000))  # loads the kernels
        times = []
        for _ in range(turns):
            taken, *found = studied(name, frame)
            peer, fit = PEERS[name](frame, *found)
            started = time.process_time()
            fit()
            times.append((taken.joint, taken.alone, time.process_time() - started))
        joint, alone, theirs = np.min(times, axis=0)
        cells = f"{joint:.2f} s | {alone:.2f} s | {peer} | {theirs:.2f} s"
        print(f"| {name} | {cells} | {theirs / joint:.1f} | {theirs / (joint + alone):.1f} |", flush=True)


def after_warming_up(name, size, epsilon):
    with threadpool_limits(1):
        jit._allowance = 0  # so that the small study loads every kernel
        studied(name, made_up(Size(2000, 2, 4)), epsilon)
        return studied(name, made_up(size), epsilon)[0]


def scaling(names, size, epsilons):
    """Each study has a process of its own, so that none finds memory that another has freed."""
    larger = [size._replace(**{part: 10 * getattr(size, part)}) for part in Size._fields]
    print(f"| Analysis | Epsilon | {size} | 10 times the rows | The sites | The columns |")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in names:
            for epsilon in epsilons:
                runs = [pool.apply(after_warming_up, (name, each, epsilon)) for each in (size, *larger)]
                cells = (f"{each.joint:.2f} + {each.alone:.2f} s, {each.peak / 1e6:.0f} MB" for each in runs)
                print(f"| {name} | {epsilon or 'None'} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["peers", "scaling"])
    parser.add_argument("--only", nargs="+", choices=ANALYSES, default=list(ANALYSES))
    parser.add_argument("--size", nargs=3, type=int, metavar=Size._fields)
    parser.add_argument("--epsilons", nargs="+", type=float, default=[0, 1], help="for scaling; 0 is none")
    parser.add_argument("--turns", type=int, default=1, help="beside peers; the least time counts")
    given = parser.parse_args()
    if given.part == "scaling":
        return scaling(given.only, Size(*given.size or (10_000, 3, 8)), given.epsilons)
    with threadpool_limits(1):
        beside_peers(given.only, Size(*given.size or (1_000_000, 4, 20)), given.turns)


if __name__ == "__main__":
    main()
