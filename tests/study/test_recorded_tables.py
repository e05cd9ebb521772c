"""Tables as registries keep them, through `train`, `study new`, `study check` and a study."""

import tomllib

import numpy as np
import polars as pl
import pytest
from polars import col

from hushgrad.analyses.kinds import ANALYSES
from hushgrad.data.options import Roles
from hushgrad.data.schema.describing import rounded_range
from hushgrad.data.schema.events import says_censored
from hushgrad.errors import DataError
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
from support.tables import draft

pytestmark = pytest.mark.usefixtures("no_charts")
NORTH, SOUTH, ROW = patients(1), patients(2), pl.int_range(pl.len())
CURVES = 'kind = "survival"\ntime = "days"\nevent = "died"'
COX = 'kind = "regression"\nfamily = "cox"\ntime = "days"\nevent = "died"\nterms = ["age"]'
LIVING, TIMED = col("died") == 0, ("--label", "days", "--event", "died")
KINDS = [each.settings_type.__struct_config__.tag for each in ANALYSES]


def drafted(folder, *arguments):
    (folder / "new.toml").unlink(missing_ok=True)
    out = accepted("study", "new", *arguments, "-o", folder / "new.toml").out
    return tomllib.loads((folder / "new.toml").read_text()), out


def test_names_that_say_censored():
    names = "CNSR os_cnsr isCensored cens zensiert Zensur censuré censurado"
    names += " gecensureerd цензура 删失 打ち切り alive"
    assert all(says_censored(name, ["0", "1"]) for name in names.split())
    assert not any(
        says_censored(name, ["0", "1"]) for name in ("death", "census", "licensor", "sensor_failed")
    )
    assert not says_censored("censoring", ["censored", "dead"])


def test_the_event_is_asked_for_where_the_name_says_censored(tmp_path):
    files = saved(
        tmp_path,
        **{
            name: each.with_columns(CNSR=1 - col("died")).drop("died")
            for name, each in (("a", NORTH), ("b", SOUTH))
        },
    )
    roles, said = ("--label", "days", "--event", "CNSR"), "until 'CNSR' is '0' ('1' is censored)"
    assert "with --event-value" in refused("train", *files, *roles)
    assert "with --event-value" in refused("study", "new", *files, *roles, "-o", tmp_path / "new.toml")
    assert "holds '0', '1'" in refused("train", *files, *roles, "--event-value", "2")
    assert said in accepted("train", *files, *roles, "--event-value", "0", *QUICKLY).out
    drafted(tmp_path, *files, *roles, "--event-value", "0", "--analysis", "survival", "--no-epsilon")
    assert said in accepted("study", "check", tmp_path / "new.toml", files[0]).out
    accepted("study", "simulate", tmp_path / "new.toml", *files, "--out", tmp_path / "out")
    # The curve of censoring would reach 0 by the end of follow-up. That of death is at about 0.3.
    assert 0.15 < pl.read_csv(tmp_path / "out/survival.csv")["estimate"].drop_nulls().min() < 0.6

    unsaid = study_file(tmp_path, CURVES.replace("died", "CNSR"), columns=COLUMNS.replace("died", "CNSR"))
    assert "marks those who had no event" in refused("study", "check", unsaid)


@pytest.mark.parametrize(
    ("values", "event_value", "expected"),
    [
        ([0, 1, 2], None, ("0", "1", "2")),
        ([0, 1, 2], "2", ("0", "2", "1")),
        ([1, 2], "2", ("1", "2")),
        (["alive", "cancer", "other"], "Cancer", ("alive", "cancer", "other")),
        (["verstorben", "lebt"], "verstorben", ("lebt", "verstorben")),
        ([1, 2], None, "say which of them is the event"),
        ([1, 2, 3], "2", "unclear which means censored"),
    ],
)
def test_a_status_is_put_in_order_or_asked_about(values, event_value, expected, tmp_path):
    (path,) = saved(tmp_path, a=NORTH.with_columns(died=np.resize(values, 150)))
    roles = Roles(label="days", event="died", event_value=event_value)
    if isinstance(expected, str):
        with pytest.raises(DataError, match=expected):
            draft(path, roles)
    else:
        assert draft(path, roles).schema.columns["died"].values == expected


def test_competing_events_keep_their_rows(tmp_path):
    files = saved(
        tmp_path,
        **{
            name: each.with_columns(col("died") * (1 + ROW % 2))
            for name, each in (("a", NORTH), ("b", SOUTH))
        },
    )
    out = accepted("train", *files, *TIMED, *QUICKLY).out
    assert "'2' is a competing event" in out
    assert "Rows: 240 for training, 60 for testing" in out
    drafted(tmp_path, *files, *TIMED, "--analysis", "survival", "--no-epsilon")
    assert (
        "left out"
        not in accepted("study", "check", tmp_path / "new.toml", files[0]).out.split("left out:")[-1]
    )
    accepted("study", "simulate", tmp_path / "new.toml", *files, "--out", tmp_path / "out")
    assert (
        pl.read_csv(tmp_path / "out/survival.csv")["at_risk"][0]
        == (pl.concat([NORTH, SOUTH])["days"] >= 500).sum()
    )


ENDED = pl.date(2010, 3, 14) + pl.duration(days=col("days").cast(int))
TIMES = {
    "empty for the living": (pl.when(~LIVING).then("days").alias("days"), "is empty or 0", "seen"),
    "0 for the living": (col("days") * col("died"), "is empty or 0", "seen"),
    "compact dates": (ENDED.dt.strftime("%Y%m%d").alias("days"), "holds dates", "began"),
    "written dates": (ENDED.alias("days"), "should hold numbers", "began"),
    "no status for the living": (
        pl.when(~LIVING).then("died").alias("died"),
        "hardly anyone is censored",
        None,
    ),
}


@pytest.mark.parametrize("fault", TIMES)
def test_a_time_that_would_be_misread_is_refused_with_the_line_that_mends_it(fault, tmp_path):
    change, finding, answer = TIMES[fault]
    odd = SOUTH.with_columns(change, seen="days", began=pl.date(2010, 3, 14))
    north, south, clean = saved(tmp_path, north=NORTH, south=odd, clean=SOUTH)
    assert finding in refused("train", north, south, *TIMED, "--drop", "seen", "--epsilon", 3)
    for analysis in (TIME, COX, CURVES):
        study = study_file(tmp_path, analysis, columns=COLUMNS.replace(", range = [0, 3650]", ""))
        refusal = refused("study", "check", study, south)
        assert finding in refusal
    simulate = ("study", "simulate", study, north)
    assert refused(*simulate, south, "--out", tmp_path / "out").endswith(refusal)
    site_map = filled_in(refusal, tmp_path, *filter(None, [answer]))
    accepted(*simulate, south, "--map", f"south={site_map}", "--out", tmp_path / "mapped")
    accepted(*simulate, clean, "--out", tmp_path / "clean")
    assert (tmp_path / "mapped/survival.csv").read_text() == (tmp_path / "clean/survival.csv").read_text()


def test_dates_are_no_time_in_a_single_file_or_in_a_spreadsheet_s_count(tmp_path):
    for days in (ENDED.dt.strftime("%Y%m%d"), col("days") + 40251):
        assert "holds dates" in refused("train", *saved(tmp_path, a=SOUTH.with_columns(days=days)), *TIMED)


def in_pieces(frame, prefix):
    frame = frame.filter(col("days") > 1).with_columns(who=prefix + ROW.cast(str))
    middle = col("days") // 2
    return pl.concat(
        [frame.with_columns(von=0.0, days=middle, died=0 * col("died")), frame.with_columns(von=middle)]
    ).sort("who", "von")


def test_start_and_stop_rows_need_their_entry(tmp_path):
    files = saved(tmp_path, a=in_pieces(NORTH, "a"), b=in_pieces(SOUTH, "b"))
    assert "'von' seems to be when" in refused("train", *files, *TIMED, "--person", "who")
    assert "start and stop rows" in refused("train", *files, *TIMED, "--person", "who", "--drop", "von")
    assert "'von' seems to be when" in refused(
        "train", *saved(tmp_path, c=in_pieces(NORTH, "a").drop("who")), *TIMED, "--rows-are-people"
    )
    out = accepted("train", *files, *TIMED, "--person", "who", "--entry", "von", *QUICKLY).out
    assert "follow-up starts at 'von'" in out
    assert "Numbers: 'age', 'creatinine', 'chol'." in out

    study = study_file(tmp_path, CURVES, data='person = "who"')
    assert "start and stop rows" in refused("study", "check", study, files[0])
    assert "start and stop rows" in refused("study", "simulate", study, *files, "--out", tmp_path / "no")
    drafted(
        tmp_path,
        *files,
        *TIMED,
        "--person",
        "who",
        "--entry",
        "von",
        "--analysis",
        "survival",
        "--no-epsilon",
    )
    accepted("study", "simulate", tmp_path / "new.toml", *files, "--out", tmp_path / "out")
    last = pl.read_csv(tmp_path / "out/survival.csv").filter(col("time") <= 2000).row(-1, named=True)
    # Deaths come at a rate of 1 in 3,000 days. The bound is 4 standard errors.
    assert last["estimate"] == pytest.approx(np.exp(-last["time"] / 3000), abs=0.12)


def test_two_eyes_of_one_person_are_not_start_and_stop_rows(tmp_path):
    eyes = pl.concat([NORTH, SOUTH]).with_columns(who=ROW % 150)
    accepted("study", "check", study_file(tmp_path, CURVES, data='person = "who"'), *saved(tmp_path, a=eyes))


@pytest.mark.parametrize(
    ("key", "events", "layout"),
    [("record_id", "redcap_event_name", "REDCap"), ("nr", "Besuch", "long layout")],
)
def test_baseline_and_visit_rows_are_refused_by_their_layout(key, events, layout, tmp_path):
    people = NORTH.select(ROW.alias(key), pl.lit("baseline_arm_1").alias(events), pl.all())
    visit = people.with_columns(pl.lit("visit_arm_1").alias(events))
    long = pl.concat(
        [people.with_columns(sick=None), *[visit.with_columns(age=None, sex=None)] * 2],
        how="vertical_relaxed",
    )
    north, south, whole = saved(
        tmp_path, a=long.sort(key, maintain_order=True), b=long, c=pl.concat([people, visit])
    )
    person = () if layout == "REDCap" else ("--person", key)
    study = study_file(tmp_path, CLASSES, data=f'person = "{key}"')
    for command in (
        ("train", north, "--label", "sick", *person),
        ("train", north, "--label", "sick", "--epsilon", 3, *person),
        ("study", "check", study, north),
        ("study", "simulate", study, north, south, "--out", tmp_path / "out"),
    ):
        refusal = refused(*command)
        assert layout in refusal
        assert "'age', 'sex'" in refusal
    accepted("study", "check", study, whole)


CODED = {
    "race_concept_id": [8527, 8516, 8515, 0],
    "admission_id": [1, 2, 3],
    "A1Cresult": ["None", "Norm", ">7", ">8", ">8", ">7", ">8"],
    "Titer": ["negativ", "<1", ">10", "<1"],
    "poutcome": ["unknown"] * 50 + ["success"],
    "PLZ": ["01067", "10115", "80331"],
}


def test_codes_and_graded_results_are_categories(tmp_path):
    random = np.random.default_rng(0)
    coded = {
        name: each.with_columns(**{x: random.choice(values, 150) for x, values in CODED.items()})
        for name, each in (("a", NORTH), ("b", SOUTH))
    }
    files = saved(tmp_path, **coded)
    for options in (QUICKLY, ("--epsilon", 8, "--rounds", 3)):
        assert (
            f"Categories: 'sex', {', '.join(map(repr, CODED))}."
            in accepted("train", *files, "--label", "sick", *options).out
        )
    study, _ = drafted(tmp_path, files[0], "--label", "sick", "--rounds", 2, "--no-epsilon")
    assert {study["data"]["columns"][name] for name in CODED} == {"category"}
    accepted("study", "check", tmp_path / "new.toml", files[1])
    accepted("study", "simulate", tmp_path / "new.toml", *files, "--out", tmp_path / "out")


@pytest.mark.parametrize(
    ("name", "keys"), [("animal_id", ROW // 15), ("patient_id", ROW % 10), ("device_id", ROW % 30)]
)
def test_a_key_of_few_people_is_no_code(name, keys, tmp_path):
    with pytest.raises(DataError, match=f"values repeat in {name!r}"):
        draft(*saved(tmp_path, a=NORTH.with_columns(keys.alias(name))), Roles(label="sick"))


def test_describing_copies_common_values_and_round_ranges(tmp_path):
    wards = ["east"] * 100 + ["West"] * 31 + ["north"] * 10 + ["hospice"] * 9
    sample = NORTH.with_columns(
        ward=pl.Series(wards), chol=pl.when(ROW == 0).then(98765).when(ROW < 13).then(9999).otherwise("chol")
    )
    files = saved(tmp_path, a=sample)
    study, out = drafted(tmp_path, *files, "--label", "sick", "--describe")
    columns = study["data"]["columns"]
    assert "No epsilon covers them" in out
    assert columns["ward"]["values"] == ["east", "north", "West"]
    assert (columns["age"]["range"], columns["chol"]["range"][1]) == ([20, 100], 350)
    assert 'age = { kind = "number", range = [20, 100] }' in (tmp_path / "new.toml").read_text().splitlines()
    accepted("study", "check", tmp_path / "new.toml", *files)
    assert drafted(tmp_path, *files, "--label", "sick")[0]["data"]["columns"]["ward"] == "category"


def test_a_rounded_range_holds_its_values_at_any_offset_and_scale():
    random = np.random.default_rng(0)
    for _ in range(200):
        values = random.choice([0, 2015, -1e9]) + 10 ** random.uniform(-4, 6) * random.uniform(-1, 1, 60)
        low, high = rounded_range(values)
        assert low <= values.min() < values.max() <= high
        assert high - low < 3 * np.ptp(values)


@pytest.mark.parametrize("options", [(), ("--describe",), ("--describe", "--no-epsilon")], ids=str)
@pytest.mark.parametrize("label", [TIMED, ("--label", "sick"), ("--label", "chol")], ids=str)
def test_every_kind_of_analysis_has_a_draft_that_another_site_fits(label, options, tmp_path):
    north, south = saved(tmp_path, a=NORTH, b=SOUTH)
    kinds = [kind for kind in KINDS if kind != "survival" or label == TIMED]
    if not options:
        # A regression names its categories.
        assert "--describe" in refused(
            "study", "new", north, *label, "--analysis=regression", "-o", tmp_path / "no"
        )
        options = ("--drop", "sex") + ("--drop", "sick") * ("sick" not in label)
    study, _ = drafted(tmp_path, north, *label, *options, *(f"--analysis={kind}" for kind in kinds))
    assert [each["kind"] for each in study["analyses"]] == kinds
    accepted("study", "check", tmp_path / "new.toml", south)
