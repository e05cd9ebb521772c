"""Sites that disagree, through `study check`, a study and `train`."""

import numpy as np
import polars as pl
import pytest
from polars import col

from hushgrad.data.fit.joint import unlike_the_others
from hushgrad.data.mapping.site_map import with_map
from hushgrad.data.options import Reading
from hushgrad.data.preprocess.hashed import HashedColumn, hashes_of
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.study.checking import SiteTable, check_table, checked_rows
from hushgrad.study.study import Study
from support.cli import run
from support.cohorts import (
    CLASSES,
    COLUMNS,
    QUICKLY,
    TIME,
    accepted,
    filled_in,
    patients,
    refused,
    saved,
    study_file,
)

pytestmark = pytest.mark.usefixtures("no_charts")
NORTH, SOUTH, ROW = patients(1), patients(2), pl.int_range(pl.len())

# The column, what the site does to it, and the answers that mend it.
FAULTS = {
    "micromoles": ("creatinine", col("creatinine") * 88.4, [1 / 88.4]),
    "millimoles": ("chol", col("chol") / 38.67, [38.67]),
    "years": ("days", col("days") / 365.25, [365.25]),
    "initials": ("sex", col("sex").replace({"female": "F", "male": "M"}), []),
    "spanish": ("sex", col("sex").replace({"female": "M", "male": "H"}), ["male", "female"]),
    "chinese": ("sex", col("sex").replace({"female": "女", "male": "男"}), ["female", "male"]),
    "positive": ("sick", col("sick").replace({"yes": "positive"}), ["yes"]),
    "numbered classes": ("sick", col("sick").replace({"no": "1", "yes": "2"}), ["no", "yes"]),
    "one and two": ("died", col("died") + 1, [0, 1]),
}


def same_rows(study, table, site_map, clean):
    got, expected = (
        checked_rows(Study.load(study), each)[0]
        for each in (SiteTable(table, with_map(Reading(), site_map)), SiteTable(clean))
    )
    for name, values in expected.numbers.items():
        np.testing.assert_allclose(got.numbers[name], values)
    assert all(
        got.categories[name].equals(each, check_names=False) for name, each in expected.categories.items()
    )


@pytest.mark.parametrize("fault", FAULTS)
def test_a_misfit_is_refused_by_name_everywhere_and_its_line_mends_it(fault, tmp_path):
    name, change, answers = FAULTS[fault]
    north, south, clean = saved(tmp_path, north=NORTH, south=SOUTH.with_columns(change), clean=SOUTH)
    study = study_file(tmp_path, TIME if name == "died" else CLASSES)
    refusal = refused("study", "check", study, south)
    assert [line.split()[0] for line in refusal.splitlines() if line.startswith("  ")] == [repr(name)]
    assert refused("study", "simulate", study, north, south, "--out", tmp_path / "out").endswith(refusal)
    assert not (tmp_path / "out").exists()
    same_rows(study, south, filled_in(refusal, tmp_path, *answers), clean)

    label = ("--label", "days", "--event", "died") if name == "died" else ("--label", "sick")
    for options in ([], ["--epsilon", 3], ["--schema", study]):
        text = refused("train", north, south, *label, *options)
        assert text.startswith("error: south.csv does not fit")
        assert text.endswith(refusal[refusal.index("[columns]") :])


def test_all_misfits_come_at_once_beside_what_the_study_expects(tmp_path):
    odd = SOUTH.with_columns(*(FAULTS[each][1] for each in ("millimoles", "initials", "one and two")))
    odd = odd.rename({"age": "Alter", "chol": "Chol (mmol)", "creatinine": "Kreatinin"})
    south, clean = saved(tmp_path, south=odd, clean=SOUTH)
    study = study_file(tmp_path, TIME)
    result = run("study", "check", study, south)
    shown = {line[2:].split()[0]: line for line in result.out.splitlines() if line.startswith("! ")}
    assert list(shown) == ["age", "creatinine", "chol", "sex", "died"]
    assert "100 to 600" in shown["chol"]
    assert f"{(SOUTH['sex'] == 'male').sum()} 'M'" in shown["sex"]
    same_rows(study, south, filled_in(result.err, tmp_path, 38.67, 0, 1), clean)


def test_a_map_that_is_not_filled_in_or_is_wrong_is_refused_again(tmp_path):
    (south,) = saved(tmp_path, south=SOUTH.with_columns(FAULTS["millimoles"][1]))
    check = ("study", "check", study_file(tmp_path, CLASSES), south)
    refusal = refused(*check)
    assert "FILL_IN is still" in refused(*check, "--map", filled_in(refusal, tmp_path, "FILL_IN"))
    assert '"(chol * 2) * FILL_IN"' in refused(*check, "--map", filled_in(refusal, tmp_path, 2))


def test_a_column_that_a_site_lacks_can_be_declared_empty(tmp_path):
    (south,) = saved(tmp_path, south=SOUTH.drop("chol"))
    check = ("study", "check", study_file(tmp_path, CLASSES), south)
    assert "no numbers" in accepted(*check, "--map", filled_in(refused(*check), tmp_path, "NULL")).out


def test_a_check_counts_the_cells_that_are_no_numbers(tmp_path):
    cells = pl.when(ROW < 2).then(pl.lit("about 200")).when(ROW == 2).then(pl.lit("inf"))
    dirty = SOUTH.with_columns(chol=cells.otherwise(col("chol").cast(pl.String)))
    south, clean = saved(tmp_path, south=dirty, clean=SOUTH)
    check = ("study", "check", study_file(tmp_path, CLASSES))
    assert "; 3 unreadable" in accepted(*check, south).out
    assert "unreadable" not in accepted(*check, clean).out


@pytest.mark.parametrize(("people", "code"), [(150, 0), (40, 0), (120, 999), (20, -1)])
def test_a_code_for_missing_values_is_named(people, code, tmp_path):
    coded = SOUTH.with_columns(chol=pl.when(people > ROW).then(code).otherwise("chol"))
    north, south, clean = saved(
        tmp_path, north=NORTH, south=coded, clean=coded.with_columns(col("chol").replace(code, None))
    )
    study = study_file(tmp_path, CLASSES)
    refusal = refused("study", "check", study, south)
    assert f"{people} of 150 people have {code}" in refusal
    assert refused("study", "simulate", study, north, south, "--out", tmp_path / "out").endswith(refusal)
    assert f'missing = ["{code}"]' in refused("train", north, south, "--label", "sick", "--schema", study)
    same_rows(study, south, filled_in(refusal, tmp_path), clean)


@pytest.mark.parametrize(
    ("name", "value"), [("sick", "yess"), ("sex", "femal"), ("chol", 0), ("died", 2)], ids=str
)
def test_five_people_decide_a_refusal_and_four_do_not_however_many_rows_they_have(name, value, tmp_path):
    study = Study.load(
        study_file(
            tmp_path, CLASSES, 'kind = "survival"\ntime = "days"\nevent = "died"', data='person = "who"'
        )
    )
    for people in (4, 5):
        odd = SOUTH.with_columns(
            pl.when(people > ROW).then(pl.lit(value)).otherwise(name).alias(name), who=ROW
        )
        (south,) = saved(tmp_path, south=pl.concat([odd, *[odd.head(people)] * 100]))
        blamed = [each.column for each in check_table(study, SiteTable(south)).fit.misfits]
        assert blamed == [name] * (people == 5)


def test_honest_differences_are_no_misfits(tmp_path):
    wide = (
        COLUMNS
        + 'cost = { kind = "number", range = [0, 1e6] }\nweight = { kind = "number", range = [30, 200] }\n'
    )
    wide += 'born = { kind = "category", values = ["Ireland", "Spain", "Peru"] }\n'
    random = np.random.default_rng(0)
    honest = SOUTH.with_columns(
        col("age") / 3 + 62,
        sex=pl.lit("FEMALE"),
        sick=pl.lit("no"),
        chol=None,
        cost=random.lognormal(7, 1.5, 150).round(),
        weight=pl.when(ROW < 12).then(999).otherwise(pl.lit(random.normal(80, 15, 150).round(1))),
        born=random.choice(["Ireland", "Spain", "Iceland"], 150, p=[0.5, 0.4, 0.1]),
    )
    shown = accepted(
        "study", "check", study_file(tmp_path, CLASSES, columns=wide), *saved(tmp_path, south=honest)
    ).out
    assert "12 outside, 12 of them so far as to be missing" in shown


def test_a_site_can_confirm_sizes_but_not_a_lost_class(tmp_path):
    short, lost = saved(
        tmp_path, short=SOUTH.with_columns(col("days") / 40), lost=SOUTH.with_columns(FAULTS["positive"][1])
    )
    (tmp_path / "map.toml").write_text("[columns]\ndays = { confirmed = true }\nsick = { confirmed = true }")
    check = ("study", "check", study_file(tmp_path, CLASSES))
    assert "sliver" in refused(*check, short)
    accepted(*check, short, "--map", tmp_path / "map.toml")
    assert "'positive'" in refused(*check, lost, "--map", tmp_path / "map.toml")


def test_only_included_people_must_lie_in_a_range_and_a_derived_column_names_its_inputs(tmp_path):
    columns = (
        COLUMNS.replace("[18, 95]", "[75, 95]")
        + 'mmol = { kind = "number", range = [2, 12], from = "raw / 38.67" }'
    )
    study = study_file(tmp_path, CLASSES, columns=columns, data='include = "age >= 75"')
    good, bad = saved(
        tmp_path, good=SOUTH.with_columns(raw="chol"), bad=SOUTH.with_columns(raw=col("chol") / 38)
    )
    assert f"criteria: {(SOUTH['age'] < 75).sum()} of 150" in accepted("study", "check", study, good).out
    assert "derives it from 'raw'" in refused("study", "check", study, bad)
    counts = accepted("train", good, "--label", "sick", "--schema", study, "--clients", 2, *QUICKLY).out
    training, test = counts.split("Rows: ")[1].split()[0:4:3]
    assert int(training) + int(test) == (SOUTH["age"] >= 75).sum()


@pytest.mark.parametrize("fault", ["micromoles", "millimoles", "initials"])
def test_with_nothing_declared_the_odd_site_is_told_first(fault, tmp_path):
    name, change, _ = FAULTS[fault]
    files = saved(tmp_path, north=NORTH, east=patients(3), west=patients(4), south=SOUTH.with_columns(change))
    bare = (
        'age = "number"\ncreatinine = "number"\nchol = "number"\nsex = "category"\n' + COLUMNS.splitlines()[5]
    )
    result = accepted(
        "study", "simulate", study_file(tmp_path, CLASSES, columns=bare), *files, "--out", tmp_path / "out"
    )
    assert f"Warning: south: {name!r} " in result.err
    page = (tmp_path / "out/sites/south/local-report.html").read_text()
    assert page.index("recorded here as at the other sites") < page.index("For south alone")
    assert "recorded here" not in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(("sure_share", "warned"), [(0.3, False), (0.9, True)])
def test_a_site_is_not_told_that_it_lacks_categories_that_noise_made(sure_share, warned):
    states = pl.Series([f"state {at % 10}" for at in range(1000)])
    buckets = [*hashes_of(states[:3], cased=False).tolist(), *range(6)]
    joint = HashedColumn("state", [0.1] * 9, buckets, sure_share=sure_share)
    schema = Schema(columns={"state": ColumnSchema(kind="category")})
    rows = Rows({}, {"state": states}, np.arange(1000), pl.int_range(1000, eager=True).cast(str))
    assert bool(unlike_the_others(rows, Statistics(columns={"state": joint}, people=3000), schema)) == warned


def test_join_refuses_what_check_does(parties, tmp_path):
    study = tmp_path / "joined.toml"
    keys = [f"--site={name}={parties.public(name)}" for name in ("north", "south")]
    north, south = saved(tmp_path, sample=NORTH, odd=SOUTH.with_columns(FAULTS["millimoles"][1]))
    hub = parties.public("hub")
    accepted("study", "new", north, "--label", "sick", "--describe", "--coordinator", hub, *keys, "-o", study)
    (tmp_path / "via").mkdir(exist_ok=True)
    places = ("--key", parties.key_file("south"), "--via", tmp_path / "via", "--out", tmp_path / "own")
    assert run("study", "join", study, south, *places, "--timeout", 1).err.endswith(
        refused("study", "check", study, south)
    )


def test_a_table_with_nobody_included_is_told_so(tmp_path):
    study = study_file(tmp_path, CLASSES, data='include = "age > 94"')
    assert "no row meets the study's criteria" in refused("study", "check", study, *saved(tmp_path, a=SOUTH))
