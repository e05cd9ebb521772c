"""A study that release 0.2 began keeps the people that it held out."""

import hashlib
import json
import tomllib
import zipfile
from pathlib import Path

import msgspec
import pytest

import hushgrad as hg
from hushgrad.data.io.table import read_table
from hushgrad.data.options import Reading
from hushgrad.data.schema.schema import Schema
from hushgrad.migrations.descriptions import Description
from hushgrad.migrations.splits import identities_then, split_then
from support.tables import save

VECTORS = Path(__file__).parents[1] / "vectors/0.2.0"
STUDIES = json.loads((VECTORS / "facts.json").read_text(encoding="utf-8"))["studies"]


@pytest.mark.parametrize("site", ["north", "south", "east"])
@pytest.mark.parametrize("study", STUDIES)
def test_the_same_people_are_held_out(study, site, tmp_path):
    with zipfile.ZipFile(VECTORS / "studies.zip") as archive:
        table, key = (
            archive.extract(f"{study}/middle/{site}/{name}", tmp_path) for name in ("table.csv", "own.key")
        )
    Path(key).chmod(0o600)
    data = tomllib.loads((VECTORS / f"study-files/{study}.toml").read_text(encoding="utf-8"))["data"]
    columns = {
        name: {"kind": each} if isinstance(each, str) else each for name, each in data["columns"].items()
    }
    schema = msgspec.convert(data | {"columns": columns}, Description).schema()
    split_key = hashlib.sha256(b"hushgrad split" + hg.SecretKey.load(Path(key)).raw).digest()
    rows, tested = split_then(Path(table), schema, Reading(), split_key)
    assert (
        sorted(rows.numbers["pressure"][tested[rows.persons]])
        == STUDIES[study]["pressures_of_test_rows"][site]
    )


def test_a_row_s_identity_was_its_cells_in_one_spelling_and_the_number_of_its_copy(tmp_path):
    rows = [["b", "a"], ["1.50", "07"], ["-0.25", "0"], ["1.5", "7.0"], ["?", "Yes"], ["1,5", "7"]]
    table = read_table(save(tmp_path / "t.csv", rows), Reading(header_row=1))
    spelled = identities_then(table, None).str.replace_many(["\x1f", "\x1e"], ["|", "#"])
    assert spelled.to_list() == ["7|1.5#0", "0|-0.25#0", "7|1.5#1", "1|#0", "7|1.5#2"]


def test_a_study_that_began_then_keeps_far_numbers_and_merges_leading_zeros(tmp_path):
    (path := tmp_path / "site.csv").write_text("bmi,zip\n999,01067\n20,1067\n")
    schema = Schema.from_dict({"columns": {"bmi": {"kind": "number", "range": [12, 60]}, "zip": "category"}})
    rows, _ = split_then(path, schema, None, b"key")
    assert (rows.numbers["bmi"].tolist(), rows.categories["zip"].to_list()) == ([999, 20], ["1067", "1067"])
