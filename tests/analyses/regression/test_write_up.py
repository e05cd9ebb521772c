import io

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure as Canvas

from hushgrad.analyses.sections import Figure, Table
from support.regressions import FAMILIES, TERMS, cohort, finished

INDEX = pl.int_range(pl.len())


def only(kind, analysis, findings):
    [block] = [each for each in analysis.section(findings) if isinstance(each, kind)]
    return block


def test_the_table_has_ratios_references_and_round_units():
    analysis, findings = finished(cohort(), "cox")
    table, figures = (
        only(Table, analysis, findings),
        analysis.table(findings).select("estimate", "low", "high"),
    )
    written = "{:.2f} ({:.2f} to {:.2f})".format
    assert table.headings[1] == "Hazard ratio (95% CI)"
    assert [row[:2] for row in table.rows[:3]] == [
        ["age, per 10 units", written(*np.exp(10 * np.array(figures.row(0))))],
        ["arm: no", "1 (reference)"],
        ["arm: yes", written(*np.exp(figures.row(1)))],
    ]


@pytest.mark.parametrize("family", ["logistic", "linear"])
def test_the_forest_plot_draws_the_intervals_and_keeps_text_as_text(family):
    frame = cohort().with_columns(pl.col("arm").replace("yes", r"$\oops$"))
    analysis, findings = finished(frame, family, terms=("arm", "stage"), levels={"arm": ("no", r"$\oops$")})
    only(Figure, analysis, findings).draw(canvas := Canvas())
    canvas.savefig(io.BytesIO(), format="svg")
    [axes] = canvas.axes
    drawn = [segment[:, 0] for segment in axes.collections[0].get_segments()]
    np.testing.assert_allclose(drawn, analysis.table(findings).select("low", "high"))
    if family == "logistic":
        np.testing.assert_allclose(
            [float(each.get_text()) for each in axes.get_xticklabels()], np.exp(axes.get_xticks())
        )


def test_a_withheld_term_is_explained_and_not_drawn():
    analysis, findings = finished(cohort().with_columns(one=1.0), "logistic", terms=(*TERMS, "one"))
    assert only(Table, analysis, findings).rows[-1][1:] == ["withheld", ""]
    assert "'one'. The cause is collinearity" in analysis.summary(findings)[-1]
    only(Figure, analysis, findings).draw(canvas := Canvas())
    assert len(canvas.axes[0].get_yticks()) == 4


@pytest.mark.parametrize(
    ("gaps", "said"),
    [
        (3, "Of 600 rows, fewer than 5 were left out"),
        (5, "used 595 rows, and left out 5"),
        (0, "used 600"),
    ],
)
def test_a_small_count_is_neither_printed_nor_implied(gaps, said):
    analysis, findings = finished(cohort().with_columns(age=pl.when(gaps <= INDEX).then("age")), "logistic")
    assert said in analysis.summary(findings)[0]
    assert "597" not in f"{analysis.methods(findings)} {analysis.section(findings)}"


@pytest.mark.parametrize(
    ("family", "epsilon", "said"),
    [
        ("cox", None, "Efron"),
        ("cox", 3.0, "baseline hazard was constant"),
        ("linear", None, "Student's t"),
        ("linear", 3.0, "Residuals were capped"),
        ("poisson", 3.0, "Residuals were capped"),
        ("logistic", 3.0, "less weight"),
    ],
)
def test_the_methods_say_what_was_done(family, epsilon, said):
    analysis, findings = finished(cohort(3000), family, epsilon, person="id")
    methods = analysis.methods(findings)
    assert said in methods
    assert all(repr(name) in methods for name in [*TERMS, "id", *list(FAMILIES[family].values())[1:]])
    assert ("Gaussian noise" in methods) == (epsilon is not None)


@pytest.mark.parametrize("factor", [1, 4])
def test_overdispersion_is_pointed_out(factor):
    analysis, findings = finished(cohort().with_columns(pl.col("visits") * factor), "poisson")
    assert ("times as much as a Poisson model" in analysis.summary(findings)[-1]) == (factor > 1)


def test_events_are_counted_only_if_those_left_out_do_not_give_a_small_count_away():
    frame = cohort().sort("ill", maintain_order=True)
    events = (frame["ill"] == "yes").sum()
    for ill_gaps, said in ((0, f"with {events} events"), (2, "rows, and"), (6, f"with {events - 6} events")):
        gaps = (INDEX < 20) | (600 - ill_gaps <= INDEX)
        analysis, findings = finished(frame.with_columns(age=pl.when(~gaps).then("age")), "logistic")
        assert said in analysis.summary(findings)[0]
