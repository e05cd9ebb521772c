import base64
import math
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
import torch
from msgspec import structs

from hushgrad.data.preprocess.columns import CategoryColumn, HashedColumn, NumberColumn
from hushgrad.data.schema.schema import Description, Feature
from hushgrad.data.preprocess.preprocessor import Recipe
from hushgrad.analyses.prediction.targets import NumberTarget
from hushgrad.report.contents import LocalReport, Report
from hushgrad.analyses.prediction.effects import effects_of
from hushgrad.report.render import MAX_SITES, write_local_report, write_report
from hushgrad.analyses.metrics.results import Bin, Comparison, Estimate, Point, Result, Scorecard, Threshold
from hushgrad.analyses.prediction.model_file import SavedModel

HOSTILE = '"><script>alert(1)</script><img src=x> {{ 7 * 7 }} $\\nonsense{$'
RATE = Estimate(0.8, 0.7, 0.9)
CARD = Scorecard(
    scores={"auc": Estimate(0.912, 0.871, 0.953)},
    people=184.3,
    noisy=True,
    calibration=(Bin(0.2, RATE, 90), Bin(0.7, RATE, 94)),
    thresholds=(Threshold(0.25, Estimate(0.93, 0.88, 0.98), RATE),),
)
COUNTS = {"values": 5, "clients": 4, "rounds": 2, "updates": 8, "upload_bytes": 3000, "download_bytes": 2}
STUDY = Result(
    **COUNTS,
    method="secure",
    model="linear",
    codec={},
    float32_bytes=90_000,
    epsilon=1.0,
    delta=1e-6,
    simulated=False,
    digest="d1" * 32,
    scorecard=CARD,
)


class Parsed(HTMLParser):
    def __init__(self, folder, report, write=write_report):
        super().__init__()
        self.tags, self.text = [], ""
        write(folder / "report.html", report)
        self.feed((folder / "report.html").read_text(encoding="utf-8"))
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += f" {data}"

    @property
    def images(self):
        return {fields["alt"]: fields["src"] for tag, fields in self.tags if tag == "img"}


def linear_model(name="age", **target):
    columns = (
        NumberColumn(name, 50, 8, missing_share=0.1),
        CategoryColumn("ward", [name, "b"], [0.75, 0.25]),
        HashedColumn("town", [7], [0.4]),
    )
    recipe = Recipe(**{"classes": ("no", name), "label": name, "columns": columns} | target)
    weights = torch.randn(recipe.outputs, recipe.width, generator=torch.Generator().manual_seed(0))
    return SavedModel({"output.weight": weights}, "linear", recipe, "secure")


def site(name, rows=1234):
    scores = {kind: {"auc": auc} for kind, auc in (("own", 0.601), ("joint", 0.702), ("tuned", None))}
    return Comparison(name=name, train_rows=rows, test_rows=9, **scores)


def simulation(method="ternary", sites=()):
    history = [Point(round=at, upload_bytes=at, download_bytes=at, scores={"accuracy": 0.4}) for at in (1, 2)]
    exact = {"epsilon": None, "delta": None, "history": history, "sites": sites, "pooled": {"auc": 0.803}}
    return structs.replace(STUDY, method=method, simulated=True, **exact)


def described(name="age"):
    return Description(
        label="ill", classes=("no", name), person=f"{name}!", columns={name: Feature("number")}
    )


def test_a_study_report_says_what_a_board_needs(tmp_path):
    report = Report(
        title="Hearts",
        runs=[(STUDY, linear_model())],
        settings={},
        description=described(),
        disclosures=["Only sums."],
        parties=[("Coordinator", "f00d")],
    )
    page = Parsed(tmp_path, report)
    for expected in (
        *("A real study", "d1" * 32, "by hushgrad 0.", "Only sums.", "Who could read it", "f00d"),
        *("all rows that have the same 'age!'", "2.72 times as likely", "1 in 1,000,000"),
        *(
            "0.912 0.871 to 0.953",
            "93% 88% to 98%",
            "about 184 test people",
            "Hashed categories have no names",
        ),
    ):
        assert expected in page.text
    assert "simulation" not in page.text
    assert page.images.keys() == {"Calibration", "Sensitivity and specificity"}


@pytest.mark.parametrize(("epsilon", "warning"), [(None, "There is no epsilon"), (400.0, "no meaningful")])
def test_a_weak_promise_is_not_put_as_a_strong_one(epsilon, warning, tmp_path):
    result = structs.replace(STUDY, epsilon=epsilon, scorecard=None)
    text = Parsed(tmp_path, Report(title="t", runs=[(result, linear_model())], settings={})).text
    assert warning in text and "times as likely" not in text


def test_a_simulation_says_so_and_lists_only_the_largest_sites(tmp_path):
    result = structs.replace(simulation(sites=[site(f"s{at}.", at) for at in range(MAX_SITES + 1)]))
    page = Parsed(tmp_path, Report(title="t", runs=[(result, linear_model())], settings={"seed": 17}))
    for expected in ("A simulation", "30.0\u00d7", "not private", "s1. 1 9 0.601 0.702", "0.803", "seed 17"):
        assert expected in page.text
    assert "s0." not in page.text and "real study" not in page.text
    assert {"Accuracy by round", "Accuracy by bytes uploaded"} <= page.images.keys()


def test_names_stay_text_and_the_pages_load_nothing(tmp_path):
    texts = {"title": HOSTILE, "settings": {HOSTILE: HOSTILE}, "notes": [HOSTILE], "disclosures": [HOSTILE]}
    runs = [(simulation(HOSTILE, [site(HOSTILE)]), linear_model(HOSTILE))]
    report = Report(**texts, runs=runs, description=described(HOSTILE), parties=[(HOSTILE, HOSTILE)])
    local = LocalReport(HOSTILE, HOSTILE, site(HOSTILE), [HOSTILE])
    for page in (Parsed(tmp_path, report), Parsed(tmp_path, local, write_local_report)):
        assert page.text.count(HOSTILE) >= 5
        assert not any(tag in ("script", "link", "a") for tag, _ in page.tags)
        for source in page.images.values():
            chart = ElementTree.fromstring(
                base64.b64decode(source.removeprefix("data:image/svg+xml;base64,"))
            )
            assert not [element for element in chart.iter() if element.tag.endswith("script")]


@pytest.mark.parametrize("target", [{}, {"classes": (), "number": NumberTarget(100, 30)}])
def test_effects_are_what_the_model_does_to_a_changed_row(target):
    model = linear_model(**target)

    def prediction(age=50.0, ward="unlisted"):
        features = model.recipe.features(1, [np.array([age]), pl.Series([ward]), pl.Series(["x"])])
        outputs = (features @ model.weights["output.weight"].numpy().T)[0]
        return model.recipe.number.decode(outputs)[0] if target else outputs[1] - outputs[0]

    changed = {
        "higher by 10": prediction(age=60.0),
        "missing": prediction(np.nan),
        "is 'b'": prediction(ward="b"),
    }
    shown = {row.change: row.values[0] for row in effects_of(model).rows}
    for change, value in changed.items():
        difference = value - prediction()
        assert shown[change] == pytest.approx(difference if target else math.exp(difference), rel=1e-4)
    assert effects_of(replace(model, model="mlp")) is None
