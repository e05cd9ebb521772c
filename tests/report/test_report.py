"""A study's pages, and the words in which it says what leaves a site."""

import base64
from dataclasses import replace
from xml.etree import ElementTree

import pytest

from hushgrad.analyses.prediction.analysis import Prediction
from hushgrad.analyses.sections import Bullets, Figure, Heading, Paragraph, Table
from hushgrad.federation.link import Request
from hushgrad.report.page import write_page
from hushgrad.report.protection import disclosures, guarantee, readers
from hushgrad.study.results import Results
from hushgrad.study.study import Study
from support.pages import HOSTILE, Parsed
from support.studies import FailingLink, Parties, write_patients


def test_a_study_report_says_what_a_board_needs(parties, tmp_path):
    for seed, path in enumerate(parties.tables.values()):
        write_patients(path, seed, 1000)
    study = parties.draft("--label", "outcome", "--rounds", 3, "--epsilon", 1)
    (results := Results(study, FailingLink(parties).run())).write(tmp_path)
    page, (low, high) = Parsed(tmp_path / "report.html"), results.figures()["intervals"]["auc"]
    for expected in (
        *("A real study of 3 sites", study.digest, "by hushgrad 0.", "Who could read it", "bounded score"),
        *(parties.key("east").public_key.fingerprint, "2.72 times as likely", "1 in 1,000,000"),
        *(f"({low:.3f} to {high:.3f})", "test people", "Hashed categories have no names"),
        *disclosures(study.agreement),
    ):
        assert expected in page.text
    assert "simulation" not in page.text and len(page.images) == 1


def test_what_leaves_is_said_once_for_each_kind_of_round_that_is_played(parties, monkeypatch):
    study, link = parties.draft("--label", "outcome", "--model", "mlp", "--rounds", 3), FailingLink(parties)
    link.run()
    lines, asked = (
        disclosures(study.agreement),
        [Request.verified(each, study.agreement) for each in link.requests],
    )
    assert sum(bool(each.download) for each in asked) == 3
    assert "Each person's clipped gradient, added up (over the training people, up to 3 times)." in lines
    assert sum(line.endswith(", once).") for line in lines) == sum(bool(each.round) for each in asked) - 3
    assert "has noise" in lines[-2] and "at least 3 sites" in lines[-2]

    steps = Prediction.steps
    monkeypatch.setattr(
        Prediction, "steps", lambda own: [*steps(own), replace(steps(own)[-1], leaves="Shoe sizes")]
    )
    assert set(disclosures(Study.load(parties.study).agreement)) - set(lines) == {
        "Shoe sizes (over the test people, once)."
    }


@pytest.mark.parametrize(
    ("privacy", "warning"), [(["--no-epsilon"], "There is no epsilon"), (["--epsilon", 400], "no meaningful")]
)
def test_a_weak_promise_is_not_put_as_a_strong_one(parties, privacy, warning):
    text = " ".join(guarantee(parties.draft("--label", "outcome", *privacy).agreement))
    assert warning in text and "times as likely" not in text


def test_a_quorum_without_noise_is_not_said_to_hide_a_site(tmp_path, tables):
    parties = Parties(tmp_path, tables | {"notary": None})
    said = dict(readers(parties.draft("--label", "outcome", "--no-epsilon").agreement))
    assert "with and without a site" in said["The coordinator"] and "no single" not in said["The coordinator"]
    assert "the other's exact part" in said["The sites"] and "one keeper is honest" in said["The keepers"]


def test_names_stay_text_and_the_page_loads_nothing(tmp_path):
    figure = Figure(
        HOSTILE, lambda figure: figure.subplots().set(title=HOSTILE, xlabel="\u60a3\u8005"), HOSTILE
    )
    table = Table([HOSTILE] * 2, [[HOSTILE], [HOSTILE] * 2], HOSTILE, HOSTILE)
    write_page(
        tmp_path / "page.html",
        HOSTILE,
        [(HOSTILE, [Heading(HOSTILE), Paragraph(HOSTILE), Bullets([HOSTILE]), table, figure])],
    )
    page = Parsed(tmp_path / "page.html")
    assert page.text.count(HOSTILE) == 15
    assert not any(tag in ("script", "link", "a") for tag, _ in page.tags)
    chart = ElementTree.fromstring(
        base64.b64decode(page.images[HOSTILE].removeprefix("data:image/svg+xml;base64,"))
    )
    assert HOSTILE in chart.itertext() and not [each for each in chart.iter() if each.tag.endswith("script")]
