import hashlib
import re
import tomllib

import pytest

import hushgrad as hg
from hushgrad.study.study import Study
from support.cli import run
from support.studies import Parties


@pytest.fixture
def text(parties):
    assert run(*parties.new("--label", "outcome", "--epsilon", 1)).code == 0
    return parties.study.read_text()


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "edited.toml").write_bytes(text.encode())
        return Study.load(tmp_path / "edited.toml")

    return load


def test_the_default_is_epsilon_3_and_no_value_but_the_classes_is_copied(parties):
    assert run(*parties.new("--label", "outcome")).code == 0
    lines = tomllib.loads(parties.study.read_text())
    assert lines["privacy"] == {"epsilon": 3, "delta": 1e-6, "unit": "row"}
    outcome = {"kind": "category", "values": ["healthy", "unwell"]}
    assert lines["data"] == {
        "columns": {"pressure": "number", "years": "number", "ward": "category", "outcome": outcome}
    }
    assert lines["analyses"] == [{"kind": "prediction", "label": "outcome"}]
    again = run(*parties.new("--label", "ward"))
    assert again.code == 1 and "never overwritten" in again.err


def test_a_draft_says_what_it_promises_and_names_a_bad_option(parties):
    assert "length <= 200" in run(*parties.new("--label", "outcome", "--title", "x" * 201)).err
    assert "no meaningful guarantee" in run(*parties.new("--label", "outcome", "--epsilon", 100)).out
    assert "join" in run("study").out


def test_how_the_file_is_written_does_not_change_the_digest(text, load):
    head, _, sites = text.partition("[sites]\n")
    same = [
        "\ufeff" + text.replace("\n", "\r\n"),
        text.replace("\n", "\r"),
        text.replace("[privacy]", "# approved\n\n[privacy]  # by the board"),
        text.replace("epsilon = 1.0", "epsilon=1"),
        text.replace('years = "number"', 'years = { kind = "number" }'),
        head + "[sites]\n" + "".join(reversed(sites.splitlines(keepends=True))),
    ]
    assert {load(each).digest for each in same} == {load(text).digest}


def test_every_other_change_does(text, load):
    other = hg.SecretKey.generate().public_key.raw.hex()
    changes = [
        ("epsilon = 1.0", "epsilon = 2.0"),
        ("1e-06", "1e-05"),
        ("[[analyses]]", '[[analyses]]\nmodel = "mlp"'),
        ("[[analyses]]", "[[analyses]]\nrounds = 7"),
        ('pressure = "number"\nyears = "number"', 'years = "number"\npressure = "number"'),
        ("Predicting", "Foreseeing"),
        ('years = "number"', 'years = "category"'),
        ('years = "number"\n', ""),
        ("north =", "northern ="),
        (re.search(r'north = "(\w+)"', text)[1], other),
        (re.search(r'coordinator = "(\w+)"', text)[1], other),
    ]
    digests = {load(text.replace(*change)).digest for change in [("", ""), *changes]}
    assert len(digests) == len(changes) + 1


def test_a_lost_or_misspelt_line_never_weakens_the_privacy(tmp_path, tables, load):
    parties = Parties(tmp_path / "kept", tables | {"notary": None})
    options = ("--label", "outcome", "--person", "years", "--epsilon", 1, "--delta", 1e-9, "--quorum", 3)
    assert run(*parties.new(*options)).code == 0
    lines, refused = parties.study.read_text().splitlines(), set()
    for at, line in enumerate(lines):
        for edited in ("", line[1:], line.replace(" =", "s =")):
            try:
                study = load("\n".join([*lines[:at], edited, *lines[at + 1 :]]))
            except hg.DataError:
                refused.add(line.partition(" =")[0])
                continue
            promise = study.epsilon, study.agreement.delta, study.schema.person, study.group.quorum
            assert promise == (1, 1e-9, "years", 3), edited
    assert {"epsilon", "delta", "unit", "person", "quorum"} <= refused


@pytest.mark.parametrize("value", ["0", "-1", "inf", "nan", "false", '""', '"None"', '"3"', '"none"'])
def test_no_other_epsilon_turns_the_noise_off(value, text, load):
    with pytest.raises(hg.DataError, match="epsilon"):
        load(text.replace("epsilon = 1.0", f"epsilon = {value}"))


def test_going_without_an_epsilon_is_explicit_and_shown(parties):
    assert run(*parties.new("--label", "outcome", "--no-epsilon")).code == 0
    assert 'epsilon = "none"' in parties.study.read_text()
    assert "There is no epsilon" in run("study", "check", parties.study).out


def test_a_study_cannot_name_code_or_give_one_key_two_votes(text, load):
    with pytest.raises(hg.DataError, match="os:getcwd"):
        load(text.replace("[[analyses]]", '[[analyses]]\nmodel = "os:getcwd"'))
    north, hub = (re.search(rf'{name} = "(\w+)"', text)[1] for name in ("north", "coordinator"))
    with pytest.raises(hg.DataError, match="one key of its own"):
        load(f'{text}west = "{north}"')
    with pytest.raises(hg.DataError, match="only keeper"):
        load(text.replace("[privacy]", "quorum = 2\n[privacy]") + f'[keepers]\nhub = "{hub}"')


def test_check_tells_how_a_table_fits(text, parties, tables):
    shown = run("study", "check", parties.study, tables["south"]).out
    assert "120 rows of 120 people" in shown and "'charlie'" in shown
    assert hg.PublicKey.load(parties.public("east")).fingerprint in shown
    assert Study.load(parties.study).digest in shown


def test_a_digest_follows_from_the_file_alone():
    text = """hushgrad_study = 2
    title = "Hearts"
    privacy = { epsilon = 3, delta = 1e-6, unit = "row" }
    data.columns = { weight = "number", age = "number" }
    analyses = [{ kind = "prediction", label = "age" }]
    """
    said = (
        '{"analyses": [{"kind": "prediction", "label": "age"}], "data": {"columns": [["weight", {"kind": '
        '"number"}], ["age", {"kind": "number"}]]}, "hushgrad_study": 2.0, "privacy": {"delta": 1e-06, '
        '"epsilon": 3.0, "unit": "row"}, "title": "Hearts"}'
    )
    assert Study.parse(text).digest == hashlib.sha256(said.encode()).hexdigest()


def test_new_and_check_refuse_a_group_that_no_site_would_join(parties, text, load):
    north = re.search(r'north = "(\w+)"', text)[1]
    with pytest.raises(hg.DataError, match="needs two keepers"):
        load(text.replace("[privacy]", "quorum = 2\n[privacy]") + f'[keepers]\nnorth = "{north}"')
    parties.study.unlink()
    refused = run(*parties.new("--label", "outcome", "--keeper", f"north={parties.public('north')}"))
    assert "needs two keepers" in refused.err and not parties.study.exists()


def test_the_promise_is_the_one_that_holds_for_the_group(parties, text):
    assert "together with any one site" in run("study", "check", parties.study).out
    parties.edit(*(parties.key(name).public_key.raw.hex() for name in ("hub", "north")))
    shown = run("study", "check", parties.study).out
    assert "also the site 'north'" in shown and "not if it is joined by another site" in shown
    assert "together with any one site" not in shown
