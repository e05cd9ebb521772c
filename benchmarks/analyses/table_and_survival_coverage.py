"""How often the intervals of the table and the curves hold the truth under an epsilon, at 4 sites.

    python -m benchmarks.analyses.table_and_survival_coverage DATA SCENARIO... [--draws 500]

Each draw samples people with replacement from a population whose own figures are the truth, and adds the
noise of a study that has this analysis alone. A withheld figure counts as covered. Widths are over those of
the same analysis with no epsilon. DATA holds heart/*.csv, tables/flchain.csv and tables/bank-full.csv.
"""

import argparse
import math
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

import hushgrad as hg
from benchmarks.analyses.direct import context_of, rows_of
from benchmarks.analyses.table_and_survival_exact import SITES, pooled_figure, read_sets, schema_of
from hushgrad.analyses.analysis import Total
from hushgrad.analyses.counting.estimates import Estimate
from hushgrad.analyses.survival.analysis import Survival, SurvivalSettings
from hushgrad.analyses.table.analysis import BaselineTable, TableSettings
from hushgrad.data.rows import Rows

POPULATION = 400_000


class Scenario(NamedTuple):
    """With `copies`, each person has that many equal rows."""

    frame: pl.DataFrame
    settings: TableSettings | SurvivalSettings
    ranges: bool = False
    copies: int = 1


def simulated(random, hazards, follow_up, other=0.0, delayed=False):
    """Weibull times in two groups, each censored evenly over its own span of follow-up."""
    group = (random.random(POPULATION) < 0.4).astype(int)
    event = random.weibull(1.3, POPULATION) / np.array(hazards)[group] ** (1 / 1.3)
    competing = random.exponential(1 / other, POPULATION) if other else np.full(POPULATION, np.inf)
    ends = np.array([random.uniform(*np.array(follow_up)[group].T), event, competing])
    frame = pl.DataFrame(
        {
            "time": ends.min(axis=0),
            "event": np.array([*"abc"])[ends.argmin(axis=0)],
            "group": group.astype(str),
        }
    )
    entry = pl.Series("entry", random.uniform(-0.5, 0.7, POPULATION).clip(0))
    return frame.with_columns(entry).filter(pl.col("time") > pl.col("entry")) if delayed else frame


def mirrored(frame):
    """Everyone is in both groups, so that even this finite population has no difference between them."""
    return pl.concat([frame.with_columns(group=pl.lit(group)) for group in "01"])


def scenarios(folder):
    (heart, flchain, bank), random = read_sets(folder), np.random.default_rng(0)
    # Balance and previous have heavy tails. 1.8% are in default, and 1% have the outcome.
    bank = bank.select("age", "balance", "previous", "default", "education", "y")
    bank = bank.with_columns(outcome=pl.Series(random.random(len(bank)) < 0.01).cast(pl.String))
    blood = flchain.select("age", "kappa", "creatinine", "mgus", "death", "sex")
    heart = heart.select("age", "chol", "oldpeak", pl.col("sex").cast(pl.String), "disease")
    days = flchain.select(time="futime", event="death", group="sex")

    def curves(*times, **more):
        return SurvivalSettings(time="time", event="event", by="group", times=times, **more)

    # The cases that the forecasts describe.
    halves, chance, moment = random.integers(2, size=POPULATION).astype(str), *random.random((2, POPULATION))
    bell = pl.DataFrame(
        {"x": random.normal(size=POPULATION).clip(-4, 4), "y": (chance < 0.2).astype(str), "group": halves}
    )
    even = {
        f"even-{share}": pl.DataFrame(
            {
                "time": moment + (chance > share + 0.2),
                "event": np.where(chance < share, "b", "a"),
                "group": halves,
            }
        )
        for share in (0.1, 0.5)
    }
    usual = [(0.3, 2), (0.3, 2)]
    tables = {"bank": (bank, "y"), "blood": (blood, "sex"), "heart": (heart, "disease")}
    return {
        **{
            name + "-ranges" * ranges: Scenario(frame, TableSettings(by=by), ranges)
            for name, (frame, by) in tables.items()
            for ranges in (True, False)
        },
        "bell": Scenario(bell, TableSettings(by="group"), True),
        **{name: Scenario(frame, curves(1)) for name, frame in even.items()},
        "blood-person": Scenario(blood, TableSettings(by="sex"), True, copies=3),
        "flchain": Scenario(days, curves(365, 1825, 3650, 4750)),
        "flchain-person": Scenario(days, curves(365, 1825, 3650, 4750), True, copies=3),
        "rare": Scenario(mirrored(simulated(random, (0.008, 0.008), usual)), curves(0.5, 1, 1.5), True),
        "competing": Scenario(simulated(random, (1.2, 0.7), usual, 0.4), curves(0.25, 0.5, 1, 1.5)),
        "entry": Scenario(
            mirrored(simulated(random, (1, 1), usual, delayed=True)), curves(0.25, 0.5, 1, 1.5, entry="entry")
        ),
        # The hazards are equal, but one group's follow-up ends at once for all.
        "uneven": Scenario(simulated(random, (1, 1), [(0.1, 2), (0.93, 0.93)]), curves(0.25, 0.5, 0.9, 1.5)),
    }


def curve_truths(frame, times):
    """The population's own curves, written out apart from the product's."""
    truths = {}
    for (group,), own in frame.partition_by("group", as_dict=True).items():
        time, status = own["time"].to_numpy(), own["event"].rank("dense").to_numpy() - 1
        distinct, place = np.unique(time, return_inverse=True)
        at_risk = np.bincount(place)[::-1].cumsum()[::-1]
        if "entry" in own:
            at_risk = at_risk - len(own) + np.searchsorted(own["entry"].sort(), distinct)
        survival = (1 - np.bincount(place, status > 0) / at_risk).cumprod()
        incidence = (np.append(1, survival[:-1]) * np.bincount(place, status == 1) / at_risk).cumsum()
        for each in (each for each in times if each <= distinct[-1]):
            index = np.searchsorted(distinct, each, "right") - 1
            truths["survival", group, each] = survival[index]
            if status.max() > 1:
                truths["incidence", group, each] = incidence[index]
        if survival.min() <= 0.5:
            truths["median", group] = distinct[(survival <= 0.5).argmax()]
    return truths


def figures_of(findings, keys):
    """Each figure, by a key that starts with its kind."""
    if hasattr(findings, "lines"):
        return {
            (line.statistic, line.variable, line.level, line.group): line.estimate for line in findings.lines
        }
    curves = {curve.group: curve for curve in findings.curves}
    if findings.since is not None:
        return dict.fromkeys(keys, Estimate())
    return {key: getattr(curves[key[1]].at(key[2]) if key[2:] else curves[key[1]], key[0]) for key in keys}


def truths_of(scenario, figures, people):
    if isinstance(scenario.settings, SurvivalSettings):
        return curve_truths(scenario.frame, scenario.settings.times)
    frame, by = scenario.frame, scenario.settings.by
    return {
        key: pooled_figure(frame, by, *key[1:], key[0])
        * (people / len(frame) if key[0] in ("count", "missing") else 1)
        for key in figures
    }


class CodedRows(Rows):
    """Its categories are indices already, which spares matching their text in every draw."""

    def levels(self, name, values):
        return self.categories[name]


def sampled(everyone, people, copies, random):
    drawn = random.integers(len(everyone), size=people).repeat(copies)
    return CodedRows(
        {name: values[drawn] for name, values in everyone.numbers.items()},
        {name: values[drawn] for name, values in everyone.categories.items()},
        np.arange(people).repeat(copies),
        everyone.people.gather(drawn[::copies]),
    )


@cache
def unit_noise(epsilon):
    return hg.SecureDP(epsilon=epsilon, delta=1e-6, rounds=1, clip=1).noise_deviation(SITES)


def deviation_of(analysis, step):
    """The noise of a step whose norm is 1."""
    epsilon, budget = analysis.context.epsilon, sum(each.spend for each in analysis.steps())
    return unit_noise(epsilon) * math.sqrt(budget / step.spend) if epsilon else 0.0


def run_pooled(analysis, rows, random):
    """These sums do not depend on who is at which site, so one pass with the noise of 4 sites is enough."""
    findings = analysis.start()
    for step in analysis.steps():
        if query := step.ask(findings.for_sites()):
            deviation = deviation_of(analysis, step) * query.norm
            total = query.exact_answer(rows, 0) + deviation * random.standard_normal(query.size)
            findings = step.conclude(findings, Total({"sums": total}, deviation))
    return findings


def width(estimate):
    return np.nan if None in (estimate.low, estimate.high) else estimate.high - estimate.low


def holds(estimate, truth):
    low, high = (truth if end is None else end for end in (estimate.low, estimate.high))
    return low - 1e-9 <= truth <= high + 1e-9


def measure(scenario, people, epsilon, draws, random):
    """For each figure: its coverage, how often it is withheld, and its median width over the exact one."""
    schema = schema_of(scenario.frame, scenario.ranges)
    everyone = rows_of(scenario.frame, schema)
    codes = {name: everyone.levels(name, schema.columns[name].values) for name in everyone.categories}
    everyone = replace(everyone, categories=codes)
    kind = BaselineTable if isinstance(scenario.settings, TableSettings) else Survival

    def findings_at(epsilon):
        analysis = kind(scenario.settings, context_of(schema, SITES, epsilon))
        rows = sampled(everyone, people, scenario.copies, random)
        return run_pooled(analysis, rows, random)

    exact = [findings_at(None) for _ in range(3)]
    results = [findings_at(epsilon) for _ in range(draws)]
    truths = truths_of(scenario, kind is BaselineTable and figures_of(results[0], ()), people)
    exact, noisy = ([figures_of(each, truths) for each in findings] for findings in (exact, results))
    scores = {}
    for key, truth in truths.items():
        given = [each[key] for each in noisy if each[key].value is not None]
        widths, plain = (
            [w for each in found if (w := width(each.get(key, Estimate()))) > 1e-9]
            for found in (noisy, exact)
        )
        ratio = np.median(widths) / np.mean(plain) if widths and plain else np.nan
        scores[key] = 1 - sum(not holds(each, truth) for each in given) / draws, 1 - len(given) / draws, ratio
    rejected = np.mean([bool(getattr(each, "test", None)) and each.test.p_value < 0.05 for each in results])
    return scores, rejected


def report(name, people, epsilon, scores, rejected, every):
    kinds = defaultdict(list)
    for key, score in scores.items():
        kinds[{"missing": "count", "q1": "quartile", "q3": "quartile"}.get(key[0], key[0])].append(score)
    parts = []
    for kind, rows in kinds.items():
        coverage, withheld, ratios = np.array(rows).T
        ratio = np.nanmedian(ratios) if np.isfinite(ratios).any() else np.nan
        parts.append(f"{kind} {coverage.min():.1%}/{withheld.mean():.0%}/{ratio:.1f}")
    parts += [f"p < 0.05 in {rejected:.1%}"] * ("survival" in kinds)
    print(f"{name}, {people}, epsilon {epsilon}: {'; '.join(parts)}", flush=True)
    for key, (coverage, withheld, ratio) in scores.items():
        if every or coverage < 0.92:
            print(f"    {key}: {coverage:.1%}/{withheld:.0%}/{ratio:.1f}")


def forecast(scenario, people, epsilon):
    kind = BaselineTable if isinstance(scenario.settings, TableSettings) else Survival
    analysis = kind(scenario.settings, context_of(schema_of(scenario.frame, scenario.ranges), SITES, epsilon))
    return analysis.forecast(people, lambda step: deviation_of(analysis, step))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scenarios", nargs="+")
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--people", type=int, nargs="+", default=[900, 8000, 45000])
    parser.add_argument("--epsilon", type=float, nargs="+", default=[1, 3])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--every", action="store_true", help="list each figure, and the forecast")
    options = parser.parse_args()
    known, random = scenarios(options.data), np.random.default_rng(options.seed)
    print("For each kind of figure: the lowest coverage / the share withheld / the median ratio of widths")
    for name in options.scenarios:
        for people in options.people:
            for epsilon in options.epsilon:
                report(
                    name,
                    people,
                    epsilon,
                    *measure(known[name], people, epsilon, options.draws, random),
                    options.every,
                )
                for line in forecast(known[name], people, epsilon) if options.every else ():
                    print(f"    {line}")


if __name__ == "__main__":
    main()
