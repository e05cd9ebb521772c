"""What a study and `train` say of a model, from files to the report."""

import json

import numpy as np
import polars as pl
import pytest
from lifelines.datasets import load_gbsg2

from hushgrad.data.options import Roles
from hushgrad.simulation.inputs import Source
from support.cli import run
from support.pages import Parsed
from support.training_runs import predictions, refusal, simulation_of, train

pytestmark = pytest.mark.usefixtures("no_charts")

EXACT, PRIVATE = '"none"', "3, delta = 1e-6"
TIME = 'label = "days"\nevent = "y"'


def simulated(folder, table, epsilon, lines, *options):
    """A study of two sites: how its command ended, and its folder of results."""
    for index in (0, 1):
        table[index::2].write_csv(folder / f"site{index}.csv", float_precision=3)
    columns = [
        f'{name} = {{ kind = "number" }}'
        if kind.is_float()
        else f'{name} = {{ kind = "category", values = {sorted(set(table[name].cast(str)))} }}'
        for name, kind in table.schema.items()
    ]
    top = ["hushgrad_study = 2", 'title = "Cohort"', f'privacy = {{ epsilon = {epsilon}, unit = "row" }}']
    analysis = ["[[analyses]]", 'kind = "prediction"', "rounds = 12", lines]
    (folder / "study.toml").write_text("\n".join([*top, "[data.columns]", *columns, *analysis]))
    sites = folder / "site0.csv", folder / "site1.csv"
    return run(
        "study", "simulate", folder / "study.toml", *sites, "--out", folder / "out", *options
    ), folder / "out"


def patients(count, base):
    random = np.random.default_rng(0)
    dose, sex = random.standard_normal(count), random.choice(["female", "male"], count)
    return pl.DataFrame(
        {"dose": dose, "sex": sex, "y": (random.logistic(size=count) < base + 1.3 * dose) * 1}
    )


def followed(count):
    """As in flchain, most are followed nearly to the end, so the mean and two deviations are well past it."""
    random = np.random.default_rng(0)
    dose, ends = random.standard_normal(count), random.uniform(4300, 5215, count)
    days = random.exponential(12_000 * np.exp(-dose))
    return pl.DataFrame({"dose": dose, "days": np.minimum(days, ends), "y": (days < ends) * 1})


def test_a_rare_outcome_leads_with_scores_that_mean_something(tmp_path):
    result, out = simulated(tmp_path, patients(40_000, -6.1), PRIVATE, 'label = "y"\nsubgroups = ["sex"]')
    assert result.code == 0, result.err
    table, page = pl.read_csv(out / "prediction.csv"), Parsed(out / "report.html").text
    assert table.columns == ["group", "score", "estimate", "low", "high"]
    assert table["group"].unique(maintain_order=True).to_list() == ["all", "sex=female", "sex=male"]
    assert table["score"].head(4).to_list() == ["auc", "average_precision", "prevalence", "mean_predicted"]
    assert table["estimate"][2] == pytest.approx(0.005, abs=0.004)
    assert "Prevalence 0." in result.out and "ccuracy" not in result.out
    assert page.index("Average precision") < page.index("Prevalence") < page.index("Accuracy")
    assert "and an accuracy of 99." in page and "sex=male" in page


@pytest.mark.parametrize(
    ("model", "direction"), [("linear", "Higher with higher"), ("trees", "log odds of 'fraud'")]
)
def test_a_rare_outcome_is_the_case_though_it_comes_first(tmp_path, model, direction):
    table = patients(6000, -3).with_columns(pl.col("y").replace_strict({1: "fraud", 0: "legitimate"}))
    result, out = simulated(tmp_path, table, EXACT, f'label = "y"\nmodel = "{model}"', "--json")
    found, page = json.loads(result.out), Parsed(out / "report.html").text
    assert found["case"] == "fraud" and "the probability of 'fraud'" in page and direction in page
    assert found["prevalence"] == pytest.approx((table["y"] == "fraud").mean(), abs=0.04)  # 5 deviations
    assert found["mean_predicted"] < 0.15 < found["average_precision"] < 0.6 < found["auc"]
    line = train(tmp_path / "site0.csv", "--label", "y", "--method", "plain", "--model", model, "--rounds", 3)
    assert line["plain"]["case"] == "fraud" and 0.15 < line["plain"]["average_precision"] < 0.6


def test_train_leads_with_them_too_and_keeps_its_keys(tmp_path):
    patients(4000, -4).write_csv(table := tmp_path / "rows.csv")
    options = table, "--label", "y", "--method", "plain", "--model", "linear", "--rounds", 3, "--clients", 2
    result = run("train", *options, "--subgroup", "sex", "--out", tmp_path / "run")
    assert "avg. precision" in result.out and "accuracy" not in result.out + result.err
    assert "sex=female" in Parsed(tmp_path / "run" / "report.html").text
    line = train(*options)["plain"]
    assert line["accuracy"] > 0.9 > line["auc"] > line["average_precision"] > 0.05
    assert "--category dose" in refusal(*options, "--subgroup", "dose")
    assert "names of its categories" in refusal(table, "--label", "y", "--epsilon", 3, "--subgroup", "sex")
    assert "--times" in refusal(*options, "--times", 5)
    assert "none of the columns in use: 'dose', 'sex'" in refusal(*options, "--subgroup", "sec")


def test_people_with_no_value_are_in_no_subgroup_of_train(tmp_path):
    rows = patients(300, 0).with_columns(sex=pl.when(pl.int_range(300) % 4 > 0).then("sex"))
    rows.write_csv(table := tmp_path / "rows.csv")
    source = Source([table], Roles(label="y"))
    simulation = simulation_of(source, "secure", model="linear", clients=2, subgroups=("sex",))
    simulation.run()
    metrics = simulation.findings.metrics
    assert list(metrics.subgroups) == ["sex=female", "sex=male"]
    assert 30 < sum(each.people for each in metrics.subgroups.values()) < metrics.people


@pytest.mark.parametrize(
    ("epsilon", "count", "times", "given"),
    [(EXACT, 2500, [], [1000, 2000, 3000, 4000]), (PRIVATE, 8000, [365, 1826.25, 6500], [365, 1826.25])],
    ids=["round", "chosen"],
)
def test_risks_are_given_only_within_follow_up(tmp_path, epsilon, count, times, given):
    result, out = simulated(tmp_path, followed(count), epsilon, f"{TIME}\ntimes = {times}", "--json")
    assert result.code == 0, result.err
    for model in (out / "model.safetensors", *out.rglob("tuned.safetensors")):
        assert predictions(model, tmp_path / "site0.csv").columns[1:] == [f"risk_by_{time}" for time in given]
    figures, page = json.loads(result.out), Parsed(out / "report.html").text
    risk = -np.expm1(-given[-1] / 12_000 * np.exp(np.random.default_rng(0).standard_normal(9999))).mean()
    assert figures[f"observed_risk_by_{given[-1]}"] == pytest.approx(risk, abs=0.08)
    assert ("no risk by days = 6,500, which is outside follow-up" in page) == bool(times)
    assert not any("6500" in name for name in figures)


def test_a_model_whose_only_horizon_is_past_follow_up_gives_its_last_risk_within(tmp_path):
    result, out = simulated(tmp_path, followed(1000), EXACT, f"{TIME}\ntimes = [9000]")
    assert "no risk by days = 9,000" in result.out
    [column] = predictions(out / "model.safetensors", tmp_path / "site0.csv").columns[1:]
    assert 4000 < int(column.removeprefix("risk_by_")) < 5215


def test_686_patients_at_epsilon_3_get_a_concordance(tmp_path):
    """Their 60 or so test events are nine deviations of the noise, and it takes three."""
    rows = load_gbsg2()
    columns = {
        "nodes": np.log(rows["pnodes"]),
        "receptor": np.log1p(rows["progrec"]),
        "days": rows["time"] * 1.0,
    }
    table = pl.DataFrame({name: each.to_numpy() for name, each in (columns | {"y": rows["cens"]}).items()})
    result, _ = simulated(tmp_path, table, PRIVATE, TIME, "--json")
    low, high = json.loads(result.out)["intervals"]["concordance"]
    assert low < json.loads(result.out)["concordance"] < high


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ('label = "y"\nsubgroups = ["dose"]', "must be a category"),
        ('label = "y"\nsubgroups = ["y"]', "is the label"),
        ('label = "y"\nsubgroups = ["gender"]', "'gender', which is not"),
        ('label = "y"\ntimes = [5]', "go with an"),
    ],
)
def test_settings_that_do_not_fit_are_refused(tmp_path, lines, cause):
    result, _ = simulated(tmp_path, patients(50, 0), EXACT, lines)
    assert result.code == 1 and cause in result.err


@pytest.mark.parametrize(
    ("label", "event", "score"), [("y", None, "prevalence"), ("days", "y", "concordance")]
)
def test_clients_that_add_their_own_noise_are_scored_in_one_report(tmp_path, label, event, score):
    followed(2500).write_csv(table := tmp_path / "rows.csv")
    source = Source([table], Roles(label=label, event=event))
    simulation = simulation_of(source, "private", clients="per-row", epsilon=40)
    simulation.run()
    assert [each.people for each in simulation.agreement.exchanges].count("test") == 1
    assert simulation.findings.metrics.people == pytest.approx(500, abs=120)
    assert score in simulation.findings.metrics.scores
