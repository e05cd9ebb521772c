"""The files of `train` are treated alike, and new rows are held against the model."""

import numpy as np
import polars as pl
import pytest
from polars import col

from hushgrad.data.fit.number_misfits import against_scale
from hushgrad.data.io.table import TableFile
from hushgrad.data.options import Reading, Roles
from hushgrad.errors import DataError, MisfitError
from hushgrad.simulation.checked_files import checked_files
from support.cohorts import QUICKLY, accepted, filled_in, patients, refused, saved

NORTH, SOUTH, ROW = patients(1), patients(2), pl.int_range(pl.len())
either_way = pytest.mark.parametrize("private", [False, True])


def schema_of(folder, private, *frames, **roles):
    paths = saved(folder, **dict(zip("abc", frames, strict=False)))
    return checked_files(list(map(TableFile, paths)), Roles(label="sick", **roles), Reading(), private)[
        0
    ].schema


@either_way
def test_a_class_of_a_later_file_is_refused_or_kept(private, tmp_path):
    third = SOUTH.with_columns(sick=pl.when(ROW < 20).then(pl.lit("peut-être")).otherwise("sick"))
    with pytest.raises(MisfitError, match=r"b.csv does not fit(.|\n)*20 people have 'peut-être'"):
        schema_of(tmp_path, private, NORTH, third)
    # So few people may lack it by chance, and any site may have only one class.
    assert schema_of(tmp_path, private, NORTH.head(30), third).columns["sick"].values == (
        "no",
        "peut-être",
        "yes",
    )
    assert schema_of(tmp_path, private, NORTH.filter(sick="no"), SOUTH).columns["sick"].values == (
        "no",
        "yes",
    )


@either_way
def test_a_column_of_a_later_file_is_refused_until_it_is_dropped(private, tmp_path):
    wider = SOUTH.with_columns(pulse=col("age") + 11)
    with pytest.raises(MisfitError, match=r"'pulse' is not in a\.csv"):
        schema_of(tmp_path, private, NORTH, wider)
    assert list(schema_of(tmp_path, private, NORTH, wider, drop=("pulse",)).columns) == list(
        schema_of(tmp_path, private, NORTH).columns
    )
    with pytest.raises(MisfitError, match='from = "Cholesterin"') as caught:
        schema_of(tmp_path, private, NORTH, SOUTH.rename({"chol": "Cholesterin"}))
    assert "is not in a.csv" not in str(caught.value)


@either_way
def test_the_order_of_the_files_decides_no_column(private, tmp_path):
    sparse = NORTH.with_columns(chol=0, sex=None)
    assert schema_of(tmp_path, private, sparse, SOUTH) == schema_of(tmp_path, private, SOUTH, sparse)
    assert schema_of(tmp_path, private, sparse, SOUTH).columns["sex"].kind == "category"


def test_a_stray_word_is_treated_alike_in_every_file(tmp_path):
    stray = SOUTH.with_columns(chol=pl.when(ROW == 7).then(pl.lit("haemolysed")).otherwise("chol"))
    for frames, file in (((NORTH, stray), "b"), ((stray, NORTH), "a")):
        with pytest.raises(DataError, match=f"{file}.csv, line 9: 'haemolysed' is not a number"):
            schema_of(tmp_path, False, *frames)
        assert schema_of(tmp_path, True, *frames).columns["chol"].kind == "number"


def test_each_file_may_number_its_rows_and_have_older_or_younger_people(tmp_path):
    ages = ((col("age") - 30) * 0.3, col("age"), col("age") / 4 + 70)
    frames = [patients(seed, 30).with_columns(age, nr=ROW, case_id=ROW) for seed, age in enumerate(ages)]
    assert list(schema_of(tmp_path, False, *frames).columns) == [
        "age",
        "creatinine",
        "chol",
        "sex",
        "days",
        "died",
        "sick",
    ]


@pytest.mark.parametrize("codes", [{"female": 1, "male": 2}, {"female": "w", "male": "m"}])
def test_other_codes_are_refused_whether_or_not_they_are_numbers(codes, tmp_path):
    frames = [
        each.with_columns(col("sex").replace_strict(new))
        for each, new in ((NORTH, {"female": 0, "male": 1}), (SOUTH, codes))
    ]
    with pytest.raises(MisfitError, match="'sex' holds '0', '1' in a"):
        schema_of(tmp_path, False, *frames)


@pytest.mark.usefixtures("no_charts")
def test_zeros_that_no_range_rules_out_get_a_warning(tmp_path):
    files = saved(tmp_path, north=NORTH, east=patients(3), west=patients(4), south=SOUTH.with_columns(chol=0))
    warnings = [
        line
        for line in accepted("train", *files, "--label", "sick", *QUICKLY).err.splitlines()
        if "here" in line
    ]
    assert [line[:42] for line in warnings] == ["Warning: south: 'chol' is 0 for 150 of 150"]


@pytest.mark.usefixtures("no_charts")
def test_predict_refuses_other_units_and_takes_the_line_that_mends_them(tmp_path):
    north, south = saved(tmp_path, north=NORTH, south=SOUTH)
    accepted("train", north, "--label", "sick", *QUICKLY, "--out", tmp_path / "run")
    predict = ("predict", tmp_path / "run/plain.safetensors")
    expected = accepted(*predict, south).out
    for name, factor in (("chol", 32), ("creatinine", 1 / 64), ("days", 256)):
        odd, few = saved(
            tmp_path, odd=(changed := SOUTH.with_columns(col(name) / factor)), few=changed.head(2)
        )
        refusal = refused(*predict, odd)
        assert f"{name!r} lies on another scale" in refusal
        assert accepted(*predict, odd, "--map", filled_in(refusal, tmp_path, factor)).out == expected
        assert f"Check the units of {name!r}" in accepted(*predict, few).err
    accepted(*predict, *saved(tmp_path, old=SOUTH.filter(col("age") > 80)))


def test_other_units_show_against_a_rough_and_wide_scale_but_a_long_tail_does_not():
    # A site's zeros for missing cholesterol widen a model's scale like this.
    assert against_scale(np.sort(SOUTH["chol"] / 38.67), 180, 110, rough=True)
    assert against_scale(np.sort(SOUTH["days"] / 365.25), 1500, 1000, rough=True)
    costs = np.sort(np.random.default_rng(0).lognormal(7, 1.5, 150))
    assert not against_scale(costs, 5e5, 2.9e5, rough=True)
    flags = np.repeat([0.0, 1.0], [52, 95])
    assert against_scale(flags, 24.3, 44.5) and not against_scale(flags, 24.3, 44.5, rough=True)
