"""Three public tables at four sites each, and the pooled fits that the regression benchmarks compare with."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.analyses.direct import context_of, rows_of, run_analysis
from hushgrad.analyses.regression.analysis import Regression
from hushgrad.analyses.regression.model import RegressionSettings
from hushgrad.data.schema.schema import ColumnSchema, Schema

SITES = 4
NO_YES = ("no", "yes")


@dataclass
class Cohort:
    """`terms` has each number's plausible range, or each category's values. The frame has `site` and `y`."""

    frame: pl.DataFrame
    terms: dict

    def design(self):
        """The terms' columns by their names, as a regression has them. Gaps are null."""
        columns = {}
        for name, known in self.terms.items():
            if isinstance(known[0], str):
                columns |= {f"{name}={value}": self.frame[name] == value for value in known[1:]}
            else:
                columns[name] = self.frame[name]
        return pl.DataFrame(columns).cast(pl.Float64)

    def schema(self, more, declared=False, person=None):
        columns = {
            name: ColumnSchema("category", values=known)
            if isinstance(known[0], str)
            else ColumnSchema("number", range=known if declared else None)
            for name, known in (self.terms | more).items()
        }
        return Schema(columns=columns, person=person)

    def sites(self, schema):
        return [rows_of(self.frame.filter(site=site), schema) for site in range(SITES)]


def load(folder, name):
    """`folder` holds heart/ (a file for each hospital), tables/flchain.csv and tables/bank-full.csv."""
    if name == "heart":
        files = sorted(Path(folder, "heart").glob("*.csv"))
        parts = [pl.read_csv(file, infer_schema=False).with_columns(site=i) for i, file in enumerate(files)]
        frame = pl.concat(parts).rename({"disease": "y"})
        frame = frame.with_columns(pl.exclude("y", "site").cast(pl.Float64))
        frame = frame.with_columns(pl.col("sex", "cp", "exang").cast(pl.Int64).cast(pl.String))
        terms = {"age": (18, 95), "sex": ("0", "1"), "cp": ("4", "1", "2", "3"), "thalach": (50, 220)}
        return Cohort(frame, terms | {"exang": ("0", "1"), "oldpeak": (-3, 7)})
    if name == "flchain":
        frame = pl.read_csv(Path(folder, "tables/flchain.csv"), infer_schema_length=None)
        frame = frame.with_columns(y=pl.col("death").replace({"alive": "no", "dead": "yes"}))
        terms = {"age": (50, 105), "sex": ("F", "M"), "sample.yr": (1995, 2003), "kappa": (0, 25)}
        terms |= {"lambda": (0, 30), "flc.grp": (1, 10), "mgus": NO_YES}
    else:
        frame = pl.read_csv(Path(folder, "tables/bank-full.csv"), separator=";")
        terms = {
            "age": (18, 95),
            "marital": ("married", "single", "divorced"),
            "education": ("secondary", "primary", "tertiary", "unknown"),
            "default": NO_YES,
            "balance": (-10_000, 110_000),
            "housing": NO_YES,
            "loan": NO_YES,
            "contact": ("cellular", "telephone", "unknown"),
            "duration": (0, 5000),
            "campaign": (1, 65),
            "poutcome": ("unknown", "failure", "other", "success"),
        }
    sites = np.random.default_rng(0).choice(SITES, len(frame), p=[0.4, 0.3, 0.2, 0.1])
    return Cohort(frame.with_columns(site=sites), terms)


def fitted(schema, sites, epsilon=None, random=None, **settings):
    """The regression's table."""
    analysis = Regression(RegressionSettings(**settings), context_of(schema, len(sites), epsilon))
    return analysis.table(run_analysis(analysis, sites, random))
