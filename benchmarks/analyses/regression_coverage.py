"""Coverage and width of a regression's 95% intervals under an epsilon, term by term.

The terms are real, and the outcomes are drawn anew each time from known coefficients: those of the pooled
logistic fit, halved for the other families. Widths are over those of the same study without an epsilon.

    python -m benchmarks.analyses.regression_coverage DATA heart:logistic:3 flchain:cox:1:declared

After the table, the family and the epsilon may come `declared` (the ranges), `rare` (a 1% outcome), `skewed`
(linear errors that grow with the mean, or overdispersed counts), `strong` (the last term's coefficient is 3),
`entry` (delayed) and `person` (four rows each, which share a frailty in a linear or Poisson model).
"""

import argparse
import time
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit

import hushgrad as hg
from benchmarks.analyses.direct import context_of
from benchmarks.analyses.regression_data import NO_YES, SITES, fitted, load
from hushgrad.analyses.regression.fitting import Fitting
from hushgrad.analyses.regression.model import Model, RegressionSettings
from hushgrad.analyses.regression.noisy.forecast import widening
from hushgrad.data.rows import Rows

SITE_EFFECTS = np.array([0.0, -0.4, 0.8, 0.3])
OUTCOMES = {
    "logistic": ({"outcome": "y"}, {"y": NO_YES}),
    "linear": ({"outcome": "y"}, {"y": (0, 400)}),
    "poisson": ({"outcome": "y", "exposure": "t"}, {"y": (0, 50), "t": (0, 10)}),
    "cox": ({"time": "t", "event": "y"}, {"y": NO_YES, "t": (0, 20), "entry": (0, 10)}),
}


@dataclass(frozen=True, eq=False)
class QuickRows(Rows):
    """Matches each category's text once, and not in every step."""

    known: dict = field(default_factory=dict)

    def levels(self, name, values):
        return self.known[name]


def drawn(family, predictor, rate, flags, random):
    """Outcomes, times and entries. Survival is Weibull's, whose falling hazard no pieces of time fit."""
    count, times = len(predictor), random.uniform(2, 10, len(predictor))
    entries, some = (
        random.uniform(0, 10 * ("entry" in flags), count),
        slice(None, None, max(count // 2000, 1)),
    )
    if family == "linear":
        errors = random.standard_normal(count)
        if "skewed" in flags:
            errors = (random.exponential(size=count) - 1) * np.exp(np.tanh(predictor) / 2)
        return 130 + 15 * (predictor + errors), times, entries
    if family == "poisson":
        means = times * np.exp(predictor)
        means *= rate / means.mean() * (random.gamma(1, size=count) if "skewed" in flags else 1)
        return random.poisson(means).astype(float), times, entries
    if family == "logistic":
        shift = brentq(lambda shift: expit(predictor[some] + shift).mean() - rate, -30, 30, xtol=1e-3)
        return (random.random(count) < expit(predictor + shift)).astype(np.int64), times, entries
    times += entries
    hazards = (np.exp(predictor) * (times**0.7 - entries**0.7))[some]
    shift = brentq(lambda shift: 1 - np.exp(-hazards * np.exp(shift)).mean() - rate, -30, 30, xtol=1e-3)
    events = (entries**0.7 + random.exponential(size=count) / np.exp(predictor + shift)) ** (1 / 0.7)
    return (events < times).astype(np.int64), np.minimum(events, times), entries


class Scenario:
    def __init__(self, folder, name):
        table, self.family, epsilon, *self.flags = name.split(":")
        self.epsilon, cohort = float(epsilon), load(folder, table)
        cohort.frame = cohort.frame.drop_nulls(list(cohort.terms)).sort("site", maintain_order=True)
        schema, terms = cohort.schema({"y": NO_YES}), tuple(cohort.terms)
        real = fitted(schema, cohort.sites(schema), family="logistic", outcome="y", terms=terms)
        self.truth = real["estimate"].to_numpy() / (1 if self.family == "logistic" else 2)
        self.truth[-1] = 3 if "strong" in self.flags else self.truth[-1]
        predictor = cohort.design().to_numpy() @ self.truth
        self.predictor = predictor - predictor.mean() + SITE_EFFECTS[cohort.frame["site"].to_numpy()]
        self.rate = 0.01 if "rare" in self.flags else (cohort.frame["y"] == "yes").mean()
        self.truth *= 15 if self.family == "linear" else 1
        settings, columns = OUTCOMES[self.family]
        self.settings = {"family": self.family, "terms": terms, **settings}
        self.settings |= {"entry": "entry"} if "entry" in self.flags else {}
        self.schema = cohort.schema(
            columns, "declared" in self.flags, "id" if "person" in self.flags else None
        )
        self.sites = []
        for rows in cohort.sites(schema):
            known = {name: rows.levels(name, schema.columns[name].values) for name in rows.categories}
            if "person" in self.flags:
                rows = replace(rows, persons=rows.persons // 4, people=rows.people[::4])
            self.sites.append(QuickRows(rows.numbers, {}, rows.persons, rows.people, known=known))
        self.people = sum(len(rows.people) for rows in self.sites)

    def draw(self, random):
        predictor = self.predictor
        if "person" in self.flags and self.family in ("linear", "poisson"):
            frailties = [0.7 * random.standard_normal(len(each.people))[each.persons] for each in self.sites]
            predictor = predictor + np.concatenate(frailties)
        ends = np.cumsum([len(rows) for rows in self.sites])[:-1]
        parts = (
            np.split(each, ends) for each in drawn(self.family, predictor, self.rate, self.flags, random)
        )
        return [
            replace(
                rows, numbers=rows.numbers | {"y": y, "t": t, "entry": entry}, known=rows.known | {"y": y}
            )
            for rows, y, t, entry in zip(self.sites, *parts, strict=True)
        ]

    def forecast(self):
        model = Model(RegressionSettings(**self.settings), self.schema)
        fitting = Fitting(model, context_of(self.schema, SITES, self.epsilon))
        unit = hg.SecureDP(epsilon=self.epsilon, delta=1e-6, rounds=1, clip=1).noise_deviation(SITES)
        budget = sum(step.spend for step in fitting.steps())
        noise = fitting.noise(lambda step: unit * (budget / step.spend) ** 0.5)
        return widening(self.family, self.people, len(self.truth) + SITES, self.rate, noise)


def measure(scenario, draws, seed):
    """For each term: coverage, the share withheld, the median width, and the errors in standard errors."""
    random, lines, exact = np.random.default_rng(seed), [], []
    for index in range(draws):
        sites = scenario.draw(random)
        table = fitted(scenario.schema, sites, scenario.epsilon, random, **scenario.settings)
        lines.append(table.with_columns(truth=scenario.truth))
        if index < 3 + 10_000 // scenario.people:
            exact.append(fitted(scenario.schema, sites, **scenario.settings))
    errors = pl.concat(exact).group_by("term").agg(exact=pl.col("std_error").median())
    truth, error = pl.col("truth"), pl.col("std_error")
    return (
        pl.concat(lines)
        .join(errors, "term", maintain_order="left")
        .group_by("term", maintain_order=True)
        .agg(
            coverage=truth.is_between("low", "high").fill_null(True).mean(),
            withheld=error.is_null().mean(),
            width=(error / pl.col("exact")).fill_null(np.inf).median(),
            bias=((pl.col("estimate") - truth) / error).mean(),
            spread=((pl.col("estimate") - truth) / error).std(),
        )
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("scenarios", nargs="+")
    parser.add_argument("--draws", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--terms", action="store_true", help="print every term")
    options = parser.parse_args()
    for name in options.scenarios:
        started, scenario = time.process_time(), Scenario(options.data, name)
        terms = measure(scenario, options.draws, options.seed)
        worst = terms.sort("coverage").row(0, named=True)
        print(
            f"{name:34} n={options.draws} coverage {terms['coverage'].mean():.3f},",
            f"least {worst['coverage']:.3f} ({worst['term']}); withheld {terms['withheld'].mean():.2f};",
            f"width {terms['width'].median():.2f}, forecast {scenario.forecast():.2f};",
            f"bias {terms['bias'].abs().max() or 0:.2f}; {time.process_time() - started:.0f} s",
            flush=True,
        )
        if options.terms:
            with pl.Config(tbl_rows=-1, float_precision=3, tbl_formatting="NOTHING"):
                print(terms)


if __name__ == "__main__":
    main()
