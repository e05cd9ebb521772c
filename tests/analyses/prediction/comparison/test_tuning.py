"""A site's own and tuned models, and the sentence that says which to use."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import hushgrad as hg
from hushgrad.analyses.prediction.comparison import comparing
from hushgrad.analyses.prediction.comparison.comparing import verdict
from hushgrad.analyses.prediction.comparison.jackknife import Jackknife
from hushgrad.analyses.prediction.comparison.tuning import best_blend, contest
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.data.rows import Rows

TASK = Classes("y", ("no", "yes"))
STUDY = """
hushgrad_study = 2
title = "Doses"
privacy = { epsilon = "none", unit = "row" }
[data.columns]
a = { kind = "number" }
b = { kind = "number" }
ward = { kind = "category" }
y = { kind = "category", values = ["no", "yes"] }
[[analyses]]
kind = "prediction"
label = "y"
"""


def as_outputs(log_odds):
    return np.stack([np.zeros_like(log_odds), log_odds], axis=1)


def test_with_many_rows_the_blend_is_the_logistic_regression_on_both_models():
    random = np.random.default_rng(0)
    own, joint = random.normal([[1], [-3]], 1, (2, 40_000))
    labels = (random.random(40_000) < expit(0.9 * own + 0.3 * joint - 1)) * 1
    blend = best_blend(TASK, as_outputs(own), as_outputs(joint), labels)
    truth = LogisticRegression(C=np.inf).fit(np.stack([own, joint], axis=1), labels)
    found = [blend.own, blend.joint, blend.shift[1] - blend.shift[0]]
    assert found == pytest.approx([*truth.coef_[0], *truth.intercept_], abs=0.02)


def test_of_two_equal_models_one_seldom_beats_the_other():
    """The rate should be 2.5%. Then more than 14 of 200 happens about once in 10,000."""
    random, wins = np.random.default_rng(0), np.zeros(2)
    for _ in range(200):
        # Each person has three rows that agree, which a test of rows would take for three people.
        truth, one, other = random.standard_normal((3, 100)).repeat(3, axis=1)
        rows = Rows({"y": truth}, {}, np.arange(100).repeat(3), pl.Series(range(100)))
        outputs = {"one": truth + one, "other": truth + other, "good": truth + one / 2}
        test = Jackknife(lambda said, rows: -np.square(said - rows.numbers["y"]).mean(), outputs, rows)
        wins += [test.beats("one", "other"), test.beats("good", "other")]
    assert wins[0] <= 14 and wins[1] >= 190


def site(seed, count, log_odds):
    random = np.random.default_rng(seed)
    a, b = random.standard_normal((2, count))
    ill = random.logistic(size=count) < log_odds(a, b)
    wards = random.choice([f"ward {seed}", "shared"], count)
    return pl.DataFrame({"a": a, "b": b, "ward": wards, "y": np.where(ill, "yes", "no")})


@pytest.mark.filterwarnings("ignore")
def test_the_own_model_is_the_better_kind_and_the_files_are_the_models_that_were_scored(tmp_path, no_charts):
    kinds = {"straight": lambda a, b: 2 * a + 2 * b, "bent": lambda a, b: 4 * np.abs(a) - 3 + b}
    (tmp_path / "study.toml").write_text(STUDY)
    sites = {name: site(seed, 1500, kinds[name]) for seed, name in enumerate(kinds)}
    results = hg.Study.load(tmp_path / "study.toml").simulate(sites, out=tmp_path / "out")
    for seed, (name, own_model) in enumerate({"straight": "linear", "bent": "trees"}.items()):
        found = results.local[name].figures["local"]
        assert found["own_model"] == own_model and not found["worth_joining"]
        new, folder = site(seed, 5000, kinds[name]), tmp_path / "out/sites" / name
        best = roc_auc_score(new["y"], kinds[name](new["a"].to_numpy(), new["b"].to_numpy()))
        for file in ("own", "tuned"):
            risks = hg.load_model(folder / f"{file}.safetensors").predict_proba(new)[:, 1]
            assert roc_auc_score(new["y"], risks) > best - 0.02
            assert risks.mean() == pytest.approx((new["y"] == "yes").mean(), abs=0.04)
        file = {"joint": "model"}.get(found["use"], found["use"])
        assert file != "model" and f"Use {file}.safetensors" in (folder / "local-report.html").read_text()


@pytest.mark.filterwarnings("ignore")
def test_a_tuned_model_takes_the_categories_and_scales_of_the_other_sites_but_no_others(tmp_path, no_charts):
    (tmp_path / "study.toml").write_text(STUDY)
    north, south = (
        site(seed, 400, lambda a, b: a).with_columns(ward=pl.lit(f"ward {seed}")) for seed in (0, 1)
    )
    # The one is a children's hospital.
    north, south = north.with_columns(b=pl.col("b") / 2 + 5), south.with_columns(b=pl.col("b") * 10 + 70)
    hg.Study.load(tmp_path / "study.toml").simulate({"north": north, "south": south}, out=tmp_path / "out")
    own, tuned = (hg.load_model(tmp_path / f"out/sites/north/{x}.safetensors") for x in ("own", "tuned"))
    with pytest.raises(hg.DataError, match=r"(?s)'b'.*another scale.*'ward'.*does not know"):
        own.apply(south)
    assert not tuned.apply(south).warnings and not tuned.apply(south.head(2)).warnings
    with pytest.raises(hg.DataError, match=r"(?s)'b'.*another scale.*'ward'.*does not know"):
        tuned.apply(south.with_columns(ward=pl.lit("ward 2"), b=pl.col("b") * 100))


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ({"own": 2, "joint": 2, "tuned": 1}, ("tuned", True)),
        ({"own": 1, "joint": 1, "tuned": 1}, ("tuned", None)),
        ({"own": 3, "joint": 1, "tuned": 2}, ("joint", True)),
        ({"own": 2, "joint": 1, "tuned": 3}, ("joint", True)),
        ({"own": 1, "joint": 3, "tuned": 2}, ("own", False)),
    ],
)
def test_the_tuned_model_is_advised_unless_another_is_clearly_better(errors, expected):
    rows = Rows({}, {}, np.arange(400), pl.Series(range(400)))
    outputs = {name: size * np.random.default_rng(0).standard_normal(400) for name, size in errors.items()}
    assert verdict(Jackknife(lambda said, _: -np.square(said).mean(), outputs, rows)) == expected


@pytest.mark.filterwarnings("ignore")
def test_a_sites_own_model_is_fitted_once_for_all_methods(tables, monkeypatch):
    held = []
    monkeypatch.setattr(comparing, "contest", lambda *given: held.append(contest(*given)) or held[-1])
    run = hg.train(list(tables.values()), label="outcome", method=["plain", "secure"], rounds=2)
    assert len(held) == len({each.held_out.numbers["years"].sum() for each in held}) == len(tables)
    plain, secure = ([site["own"] for site in each["sites"]] for each in run.summaries)
    assert plain == secure
