"""The page that `train` writes."""

import base64
from xml.etree import ElementTree

import polars as pl
import pytest

from support.pages import HOSTILE, Parsed
from support.training_runs import train, write_table

QUICK = ("--model", "linear", "--rounds", 2)


def test_the_page_says_that_it_is_a_simulation_and_lists_only_the_largest_sites(
    tmp_path, monkeypatch, no_charts
):
    monkeypatch.setattr("hushgrad.simulation.train_report._MOST_SITES", 2)
    table = write_table(tmp_path / "rows.csv", site_of=lambda index, _: f"site-{'aaabbc'[index % 6]}")
    options = ("--label", "y", "--site", "place", "--method", "ternary", "--seed", 17, "--out", tmp_path)
    line = train(table, *QUICK, *options)["ternary"]
    page, site = Parsed(tmp_path / "report.html"), line["sites"][1]
    scores = (f"{each['auc']:.3f}" for each in (site["own"], site, site["tuned"]))
    for expected in (
        *("A simulation", "not private", "--seed 17", "the largest 2 of 3 sites"),
        f"{line['float32_bytes'] / line['upload_bytes']:.1f}\u00d7",
        " ".join(["site-b", str(site["train_rows"]), str(site["test_rows"]), *scores]),
        f"in one place, the model has AUC {line['pooled']['auc']:.3f}",
    ):
        assert expected in page.text
    assert "site-c" not in page.text and "real study" not in page.text
    assert {"AUC by round", "AUC by bytes uploaded"} <= page.images.keys()


@pytest.mark.parametrize(
    ("epsilon", "words"), [(1, "2.72 times as likely"), (400, "no meaningful guarantee")]
)
def test_a_private_page_states_its_promise_and_has_no_exact_score(tmp_path, no_charts, epsilon, words):
    options = ("--label", "y", "--site", "place", "--epsilon", epsilon, "--out", tmp_path)
    line = train(write_table(tmp_path / "rows.csv", rows=2000), *QUICK, *options)["secure"]
    text, noisy = Parsed(tmp_path / "report.html").text, line["noisy_scores"]["auc"]
    assert words in text and ("times as likely" in text) == (epsilon == 1)
    assert "{value:.3f} ({low:.3f} to {high:.3f})".format(**noisy) in text
    assert "What would leave each site" in text and "Is joining worth it" not in text


def test_names_stay_text_and_the_page_loads_nothing(tmp_path):
    table = write_table(tmp_path / "rows.csv", site_of=lambda index, _: "ab"[index % 2])
    hostile = pl.col("place").replace("a", HOSTILE), pl.col("y").replace("yes", HOSTILE)
    pl.read_csv(table).with_columns(*hostile).rename({"a": HOSTILE}).write_csv(table)
    train(table, *QUICK, "--label", "y", "--site", "place", "--method", "plain", "--out", tmp_path)
    page = Parsed(tmp_path / "report.html")
    assert page.text.count("<script>alert(1)</script>") >= 5 and page.images
    assert not any(tag in ("script", "link", "a") for tag, _ in page.tags)
    for source in page.images.values():
        chart = ElementTree.fromstring(base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")))
        assert not [element for element in chart.iter() if element.tag.endswith("script")]
