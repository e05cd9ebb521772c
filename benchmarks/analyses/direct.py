"""Runs one analysis on rows in memory, with the noise of a real study but no keys or masks, for speed."""

import math

import numpy as np
import polars as pl

import hushgrad as hg
from hushgrad.analyses.analysis import Context, Total
from hushgrad.data.rows import Rows


def rows_of(frame, schema):
    """A polars frame that is already clean, as a site's rows."""
    if schema.person:
        frame = frame.sort(schema.person, maintain_order=True)
    names = frame[schema.person].cast(pl.String) if schema.person else pl.int_range(len(frame), eager=True)
    kinds = {name: column.kind for name, column in schema.columns.items()}
    return Rows(
        {name: frame[name].cast(pl.Float64).to_numpy() for name in kinds if kinds[name] == "number"},
        {name: frame[name].cast(pl.String).fill_null("") for name in kinds if kinds[name] == "category"},
        names.rle_id().to_numpy().astype(np.int64),
        names.unique(maintain_order=True).cast(pl.String),
    )


def context_of(schema, sites, epsilon):
    return Context(schema=schema, sites=tuple(f"site {index + 1}" for index in range(sites)), epsilon=epsilon)


def run_steps(steps, findings, sites, epsilon, random=None, share=1.0, delta=1e-6):
    """The findings after steps over all of each site's rows, which have this share of the budget.

    Under an epsilon it trusts that a query's `total` is the sum of its people's vectors, and that none is
    longer than its `norm`. Test both apart.
    """
    budget, unit = sum(step.spend for step in steps), 0.0
    if epsilon is not None:
        unit = hg.SecureDP(epsilon=epsilon, delta=delta, rounds=1, clip=1).noise_deviation(len(sites))
    for step in steps:
        if (query := step.ask(findings.for_sites())) is None:
            continue
        total = sum(query.exact_answer(rows, site) for site, rows in enumerate(sites))
        deviation = unit and unit * query.norm * math.sqrt(budget / (share * step.spend))
        total = total + deviation * random.standard_normal(query.size) if deviation else total
        findings = step.conclude(findings, Total({"sums": total}, deviation, sites=tuple(range(len(sites)))))
    return findings


def run_analysis(analysis, sites, random=None, share=1.0):
    return run_steps(analysis.steps(), analysis.start(), sites, analysis.context.epsilon, random, share)
