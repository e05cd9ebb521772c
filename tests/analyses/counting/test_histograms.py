"""What the privacy of both analyses rests on, and the noise of running totals."""

import math

import numpy as np
import polars as pl
import pytest
from msgspec import structs

from benchmarks.analyses.direct import context_of, rows_of, run_steps
from hushgrad.analyses.counting.histograms import Counts, cumulative_encoding
from hushgrad.analyses.counting.search import Search
from hushgrad.analyses.survival.analysis import Survival, SurvivalSettings
from hushgrad.analyses.table.analysis import BaselineTable, TableSettings
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.federation.link import read_findings, write_findings

pytestmark = pytest.mark.filterwarnings("error")

SCHEMA = Schema(
    person="id",
    columns={
        "time": ColumnSchema("number", range=(0, 10)),
        "entry": ColumnSchema("number"),
        "status": ColumnSchema("category", values=("a", "b", "c")),
        "arm": ColumnSchema("category", values=("x", "y")),
    },
)
ANALYSES = {
    "table": (BaselineTable, TableSettings(by="arm")),
    "survival": (Survival, SurvivalSettings(time="time", event="status", by="arm", entry="entry")),
}
ODD_NUMBERS = [0, -0.0, 1, 2, 3.5, 10, -4, 5e-324, 1.7e308, -1.7e308, 1e30, math.nan]


def odd_frame(random, rows=240):
    return pl.DataFrame(
        {
            "id": random.integers(rows // 3, size=rows),
            "time": random.choice(ODD_NUMBERS, rows),
            "entry": random.choice([0, 0, 0, 0, 1, 2, *ODD_NUMBERS], rows),
            "status": random.choice(["a", "a", "b", "c", "", "?"], rows),
            "arm": random.choice(["x", "x", "y", "y", ""], rows),
        }
    )


def asked(kind, epsilon, frame):
    """Each step that is not skipped, with the findings before it."""
    analysis = ANALYSES[kind][0](ANALYSES[kind][1], context_of(SCHEMA, 4, epsilon))
    findings, sites = analysis.start(), [rows_of(frame, SCHEMA), *[rows_of(frame[:0], SCHEMA)] * 3]
    for step in analysis.steps():
        if step.ask(findings.for_sites()):
            yield step, findings.for_sites()
        findings = run_steps([step], findings, sites, epsilon, np.random.default_rng(0))
        findings = read_findings(write_findings(findings), analysis.findings_type)
    assert analysis.section(findings) and analysis.methods(findings) and len(analysis.table(findings).columns)


@pytest.mark.parametrize("kind", ANALYSES)
def test_a_persons_vector_is_bounded_and_depends_on_their_rows_alone(kind):
    frame = odd_frame(np.random.default_rng(1))
    rows = rows_of(frame, SCHEMA)
    for step, findings in asked(kind, 3, frame):
        query = step.ask(findings)
        vectors = np.concatenate(list(query.batches(rows, 0, 17)))
        assert len(vectors) == len(rows.people) and query.size < 5000
        assert np.linalg.norm(vectors, axis=1).max() <= query.norm * (1 + 1e-12)
        assert query.of_excluded() is None or np.linalg.norm(query.of_excluded()) <= query.norm
        np.testing.assert_allclose(vectors.sum(axis=0), query.total(rows, 0), atol=1e-10)
        for person in range(0, len(vectors), 3):
            alone = rows.take(np.flatnonzero(rows.persons == person))
            np.testing.assert_allclose(query.total(alone, 2), vectors[person], atol=1e-12)
            assert next(query.batches(alone, 2, 1)).tobytes() == vectors[person].tobytes()


@pytest.mark.parametrize("kind", ANALYSES)
def test_exact_sums_fit_fixed_point_whatever_the_cells(kind):
    frame = odd_frame(np.random.default_rng(2), 900)
    for step, findings in asked(kind, None, frame):
        assert abs(step.ask(findings).total(rows_of(frame, SCHEMA), 0)).max() <= 2 * len(frame)


@pytest.mark.parametrize("epsilon", [None, 1])
@pytest.mark.parametrize("kind", ANALYSES)
def test_a_study_of_nobody_ends_with_a_report(kind, epsilon):
    assert list(asked(kind, epsilon, odd_frame(np.random.default_rng(0))[:0]))


BAD_GRIDS = [[], [2.0, 1.0], [1.0, 1.0], [0.0, math.nan], [0.0, math.inf], list(np.linspace(0, 10, 50_000))]


@pytest.mark.parametrize("epsilon", [None, 3])
def test_a_site_refuses_a_life_table_on_a_bad_grid(epsilon):
    *_, (step, findings) = asked("survival", epsilon, odd_frame(np.random.default_rng(1)))
    for edges in BAD_GRIDS:
        with pytest.raises(ValueError, match="grid"):
            step.ask(structs.replace(findings, edges=edges))


def test_a_site_refuses_a_noisy_table_on_a_bad_grid():
    *_, (rough, before), (step, findings) = asked("table", 3, odd_frame(np.random.default_rng(1)))
    bad = [("time", [0.0, 9.0]), ("entry", [1.0]), ("entry", [-1.7e308, 1.7e308])]
    for name, edges in [*bad, *(("entry", edges) for edges in BAD_GRIDS)]:
        with pytest.raises(ValueError, match="grid"):
            step.ask(structs.replace(findings, grids=findings.grids | {name: edges}))
    with pytest.raises(ValueError, match="statistics"):
        rough.ask(type(before)())


def test_a_site_refuses_exact_sums_that_the_study_cannot_imply():
    _, (search, before), *_, (moments, findings) = asked("table", None, odd_frame(np.random.default_rng(1)))
    for change in (
        {"shown": [0, 2]},
        {"shown": [0, 0]},
        {"searches": [Search([2.0, 1.0])] * 6},
        {"searches": [Search()]},
    ):
        with pytest.raises(ValueError):
            search.ask(structs.replace(before, **change))
    for medians in ([0.0], [math.nan] * 6):
        with pytest.raises(ValueError):
            moments.ask(structs.replace(findings, medians=medians))


def test_running_totals_have_the_stated_noise_and_less_than_a_plain_histograms():
    encoding, random = cumulative_encoding(128, 0.5), np.random.default_rng(0)
    stated = Counts(np.zeros((1, 128)), 1.0, encoding).variance(np.tri(128))
    drawn = (random.standard_normal((4000, 128)) @ encoding.read).cumsum(axis=1).var(axis=0)
    # 5.4 standard errors: a false alarm once in 100,000 seeds.
    np.testing.assert_allclose(drawn, stated, rtol=0.12)
    assert stated.max() < 128 / 10
