"""Tables as sites keep them, through `train`, `study check`, `study simulate` and `predict`."""

import datetime as dt
import io
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from hushgrad.analyses.prediction.model_file import load_model
from support.cli import run
from support.statistical import write_statistical

pytestmark = pytest.mark.usefixtures("no_charts")
HEAD = 'hushgrad_study = 2\ntitle = "t"\n[privacy]\nepsilon = "none"\nunit = "row"\n'
PREDICTION = '[[analyses]]\nkind = "prediction"\nlabel = "ill"\nmodel = "linear"\nrounds = 10\n'
TABLE = '[[analyses]]\nkind = "table"\n'
ILL = 'ill = { kind = "category", values = ["no", "yes"] }\n'
TRAIN = "--label ill --method plain --model linear --rounds 10 --out run"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def succeeds(command):
    result = run(*command.split())
    assert result.code == 0, result.err
    return result.out


def write(name, text):
    Path(name).write_text(text, encoding="utf-8")


def study(columns, analyses, data=""):
    write("study.toml", f"{HEAD}[data]\n{data}\n[data.columns]\n{columns}\n{analyses}")


def figure(variable, statistic, level=None):
    table = pl.read_csv("out/table.csv", infer_schema=False)
    rows = table.filter(variable=variable, statistic=statistic)
    return float((rows.filter(level=level) if level else rows)["estimate"][0])


def trained(name):
    return next(each for each in load_model(Path("run")).preprocessor.columns if each.name == name)


def predicted(arguments):
    return pl.read_csv(io.StringIO(succeeds(f"predict {arguments}")))["probability_yes"].to_numpy()


def patients(seed, count=120):
    rng = np.random.default_rng(seed)
    weight, start = rng.normal(75, 9, count).round(1), rng.integers(0, 900, count)
    days = {"start": start, "end": start + rng.integers(1, 900, count)}
    return pl.DataFrame(
        {
            "age": rng.integers(5, 80, count),
            "weight": weight,
            "height": rng.choice([1.5, 1.625, 1.75, 1.875], count),
            **{
                name: [dt.date(2015, 1, 1) + dt.timedelta(int(x)) for x in each]
                for name, each in days.items()
            },
            "ill": np.where(weight + rng.normal(0, 5, count) > 75, "yes", "no"),
        }
    )


def test_nine_is_missing_in_one_column_and_an_age_in_another():
    for seed, name in enumerate(["nord", "sud"]):
        frame = patients(seed).select(
            "ill", âge=pl.int_range(120) % 10 + 5, douleur=pl.int_range(120) % 4 * 3
        )
        frame.write_csv(f"{name}.csv")
    write("map.toml", "[columns]\ndouleur = { missing = [9] }")
    study(ILL + '"âge" = { kind = "number" }\ndouleur = { kind = "number" }', TABLE)
    assert "30 empty" in succeeds("study check study.toml nord.csv --map map.toml")
    succeeds("study simulate study.toml nord.csv sud.csv --map nord=map.toml --map sud=map.toml --out out")
    assert (figure("douleur", "mean"), figure("âge", "mean")) == pytest.approx((3, 9.5))
    succeeds(f"train nord.csv sud.csv --map map.toml {TRAIN}")
    assert trained("âge").missing_share == 0 and 0.2 < trained("douleur").missing_share < 0.3
    assert b"map.toml" not in next(Path("run").glob("*.safetensors")).read_bytes()
    assert "douleur = { missing" in Path("out/sites/nord/local-report.html").read_text(encoding="utf-8")
    assert "map.toml" not in Path("out/report.html").read_text(encoding="utf-8")


def test_postcodes_that_differ_in_a_leading_zero_are_two_categories():
    for name in "ab":
        write(
            f"{name}.csv",
            "PLZ,x,ill\n" + "".join(f"01067,a{x % 3},yes\n1067,a{x % 3},no\n" for x in range(90)),
        )
    write("new.csv", "PLZ,x\n01067,a1\n1067,a1\n")
    succeeds(f"train a.csv b.csv --category PLZ {TRAIN}")
    assert predicted("run new.csv").round().tolist() == [1, 0]
    study(ILL + 'PLZ = { kind = "category" }', PREDICTION)
    assert "90 '01067', 90 '1067'" in succeeds("study check study.toml a.csv")
    succeeds("study simulate study.toml a.csv b.csv --out out")
    assert predicted("out/model.safetensors new.csv").round().tolist() == [1, 0]


def test_a_number_far_outside_its_range_is_missing():
    frames = [patients(seed).select("ill", 体重=pl.col("weight").clip(50, 100)) for seed in range(2)]
    for name, frame in zip("ab", frames, strict=True):
        odd = pl.DataFrame({"ill": ["no"] * 3, "体重": [999.0, 999.0, 104.0]})
        pl.concat([frame, odd]).write_csv(f"{name}.csv")
    study(ILL + '"体重" = { kind = "number", range = [50, 100] }', PREDICTION + TABLE)
    assert "range of '体重', read as missing: 2" in succeeds("study check study.toml a.csv")
    succeeds("study simulate study.toml a.csv b.csv --out out")
    assert figure("体重", "mean") == pytest.approx(np.mean([*pl.concat(frames)["体重"], 104, 104]), rel=1e-4)
    succeeds(f"train a.csv b.csv --schema study.toml {TRAIN}")
    write("new.csv", "体重,x\n999,1\n,1\n104,1\n")
    for model in ("run", "out/model.safetensors"):
        far, missing, near = predicted(f"{model} new.csv")
        assert far == missing != near


GERMAN = """
[reading]
encoding = "cp1252"
date_format = "%d.%m.%Y"
[columns]
age = "Alter"
weight = "Gewicht (kg)"
height = "Größe / 1000"
start = "Aufnahme"
end = "Ende"
ill = { from = "krank", values = { ja = "yes", nein = "no" } }
"""


def write_german(frame, name):
    own = frame.with_columns(pl.col("height") * 1000, pl.col("ill").replace({"yes": "ja", "no": "nein"}))
    own.columns = ["Alter", "Gewicht (kg)", "Größe", "Aufnahme", "Ende", "krank"]
    Path(name).write_text(own.write_csv(separator=";", decimal_comma=True, date_format="%d.%m.%Y"), "cp1252")
    write("map.toml", GERMAN)


def test_survival_from_two_dates_equals_that_from_a_time():
    frames, analysis = (
        [patients(0), patients(1)],
        '[[analyses]]\nkind = "survival"\ntime = "days"\nevent = "ill"\n',
    )
    for name, frame in zip("ab", frames, strict=True):
        adults = frame.filter(pl.col("age") >= 18)
        adults.select("age", "ill", days=(pl.col("end") - pl.col("start")).dt.total_days()).write_csv(
            f"{name}.csv"
        )
    columns = ILL + 'age = { kind = "number" }\ndays = { kind = "number", range = [0, 1000]%s }'
    study(columns % "", analysis)
    succeeds("study simulate study.toml a.csv b.csv --out clean")
    timed = TRAIN.replace("--label", "--schema study.toml --label days --event")
    succeeds(f"train a.csv b.csv {timed}".replace("--out run", "--out first"))

    frames[0].write_csv("a.csv")
    write_german(frames[1], "b.csv")
    study(columns % ', from = "DAYS_BETWEEN(start, end)"', analysis, 'include = "age >= 18"')
    write("map.toml", GERMAN.replace('weight = "Gewicht (kg)"\nheight = "Größe / 1000"\n', ""))
    children = (frames[1]["age"] < 18).sum()
    assert f"{children} that do not meet them" in succeeds("study check study.toml b.csv --map map.toml")
    succeeds("study simulate study.toml a.csv b.csv --map b=map.toml --out out")
    clean, derived = (
        pl.read_csv(f"{out}/survival.csv")["time", "at_risk", "estimate"] for out in ("clean", "out")
    )
    assert len(clean) > 3 and np.allclose(clean.to_numpy(), derived.to_numpy(), equal_nan=True)
    succeeds(f"train a.csv b.csv --map b=map.toml {timed}")
    assert load_model(Path("run")).task == load_model(Path("first")).task


def test_a_model_with_a_derived_column_takes_its_inputs_or_the_column():
    patients(0).write_csv("a.csv")
    write_german(patients(1), "b.csv")
    study(
        ILL + 'bmi = { kind = "number", range = [12, 60], from = "weight / (height * height)" }', PREDICTION
    )
    write(
        "map.toml", "\n".join(line for line in GERMAN.splitlines() if line[:3] not in ("age", "sta", "end"))
    )
    succeeds("study simulate study.toml a.csv b.csv --map b=map.toml --out out")
    patients(1).write_csv("inputs.csv")
    patients(1).select("age", bmi=pl.col("weight") / pl.col("height") ** 2).write_csv("derived.csv")
    write("map.toml", GERMAN)
    first, *others = (
        predicted(f"out/model.safetensors {rest}")
        for rest in ("inputs.csv", "derived.csv", "b.csv --map map.toml")
    )
    assert first.std() > 0.05 and all(np.allclose(first, each) for each in others)


def test_the_files_of_spss_stata_and_sas_are_sites_like_any_other():
    frames = [patients(seed).select("weight", "ill", rauch=(pl.col("age") % 2 + 1.0)) for seed in range(4)]
    names, words = ["a.sav", "b.dta", "c.sas7bdat", "d.xpt"], {1: "früher", 2: "nie"}
    for frame, name in zip(frames, names, strict=True):
        write_statistical(frame, Path(name), {"rauch": words})
    write("sas.toml", '[columns]\nrauch = { values = { 1 = "früher", 2 = "nie" } }')
    study(
        ILL + 'weight = { kind = "number" }\nrauch = { kind = "category", values = ["nie", "früher"] }', TABLE
    )
    assert f"{(frames[0]['rauch'] == 2).sum()} 'nie'" in succeeds("study check study.toml a.sav")
    sites, pooled = f"{' '.join(names)} --map c=sas.toml --map d=sas.toml", pl.concat(frames)
    succeeds(f"study simulate study.toml {sites} --out out")
    assert figure("rauch", "count", "nie") == (pooled["rauch"] == 2).sum()
    assert figure("weight", "mean") == pytest.approx(pooled["weight"].mean(), rel=1e-4)
    succeeds(f"train {sites} {TRAIN}")
    assert list(trained("rauch").categories) == ["früher", "nie"]
    succeeds(f"train a.sav --number rauch {TRAIN}2")


def test_each_file_may_have_its_own_encoding():
    for seed, (name, encoding) in enumerate({"a": "cp1251", "b": "utf-16", "c": "utf-8"}.items()):
        Path(f"{name}.csv").write_text(patients(seed).select("ill", вес="weight").write_csv(), encoding)
    succeeds(f"train a.csv b.csv c.csv --encoding a=cp1251 --encoding b=utf-16 {TRAIN}")
    assert 70 < trained("вес").centre < 80


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ("--map c=map.toml", "--map names 'c', which must be one table's name: 'a', 'b'"),
        ("--map a=map.toml --map a=other.toml", "--map takes one value for 'a'"),
        ("--map a=absent.toml", "there is no file absent.toml"),
        ("--encoding a.csv=cp1252", "--encoding names 'a.csv'"),
    ],
)
def test_a_slip_in_naming_a_file_is_refused(options, reason):
    write("map.toml", "")
    result = run("train", "a.csv", "b.csv", "--label", "ill", *options.split())
    assert result.code and reason in result.err


def test_a_study_file_of_version_1_cannot_derive_or_include():
    old = (Path(__file__).parents[1] / "vectors/0.2.0/study-files/classes.toml").read_text()
    for section, line in (
        ("[data]", 'include = "x > 1"'),
        ("[data.columns]", 'z = { kind = "number", from = "x" }'),
    ):
        write("study.toml", old.replace(f"{section}\n", f"{section}\n{line}\n"))
        result = run("study", "check", "study.toml")
        assert result.code and ("include" in result.err or "needs hushgrad_study = 2" in result.err)


def test_a_date_where_an_analysis_needs_a_name_is_refused():
    study(ILL, TABLE + "by = 1979-05-27")
    result = run("study", "check", "study.toml")
    assert result.code and "in analysis 1, Expected" in result.err


@pytest.mark.parametrize(("column", "cells"), [("sex", ["F", "M"]), ("age", [600, 720, 840])])
def test_a_column_that_does_not_fit_is_refused_although_it_leaves_everyone_out(column, cells):
    frame = patients(0).select("ill", "age", sex=pl.lit("female"))
    frame.with_columns(pl.Series(column, np.resize(cells, 120))).write_csv("a.csv")
    columns = (
        'age = { kind = "number", range = [0, 99] }\nsex = { kind = "category", values = ["female", "male"] }'
    )
    study(ILL + columns, TABLE, "include = \"age >= 18 AND sex = 'female'\"")
    result = run("study", "check", "study.toml", "a.csv")
    assert result.code and f"{column} = {{" in result.err
