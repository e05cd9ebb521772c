"""Under privacy the unit is the person, and no row reaches a saved output but through a noisy sum."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

import hushgrad as hg
from hushgrad.analyses.prediction.model_file import load_model
from hushgrad.codecs.secure import noisy_words
from hushgrad.data.options import Roles
from hushgrad.protocol.receiving.sums import GroupSum
from hushgrad.simulation.experiment import Experiment
from hushgrad.simulation.inputs import Source, load_inputs
from hushgrad.simulation.settings import Settings
from support.cli import run
from support.training_runs import refusal, train

SECRET = "zq-secret"


def people(count, rows_each=1):
    random = np.random.default_rng(0)
    return [
        [
            f"p{index}",
            f"{age:.0f}",
            f"{SECRET}-{index % 3}",
            f"{SECRET}-site{index % 2}",
            "yes" if age > 50 else "no",
        ]
        for index, age in enumerate(random.normal(50, 10, count))
        for _ in range(rows_each)
    ]


def write(path, rows, header="patient_id,age,note,place,y"):
    quoted = (",".join('"' + cell.replace('"', '""') + '"' for cell in row) for row in rows)
    path.write_text("\n".join([header, *quoted]), encoding="utf-8")
    return path


def published(folder):
    return b"".join(path.read_bytes() for path in sorted(folder.iterdir()) if path.is_file())


@pytest.mark.parametrize("clients", [("--clients", "per-row"), ("--site", "place"), ("--method", "sqsgd")])
def test_no_cell_stands_in_the_model_or_the_report(tmp_path, clients):
    rows = people(400)
    for row in rows[::20]:
        row[2] = f"{SECRET} note of {row[0]}"
    options = ("--label", "y", *clients, "--epsilon", 2, "--rounds", 4, "--out", tmp_path / "out")
    [line] = train(write(tmp_path / "rows.csv", rows), *options).values()
    assert SECRET.encode() not in published(tmp_path / "out")
    saved = load_model(tmp_path / "out")
    assert (
        (saved.epsilon, saved.delta)
        == (2, 1e-6 if "--site" in clients else 0)
        == (line["epsilon"], line["delta"])
    )


def test_a_first_row_of_words_is_no_second_header(tmp_path):
    rows = [["withheld", "HIV positive", "yes"], *([age, age, label] for _, age, _, _, label in people(200))]
    options = ("--label", "last", "--epsilon", 2, "--rounds", 2, "--out", tmp_path / "out")
    train(write(tmp_path / "rows.csv", rows, "age,weight,y"), *options)
    assert b"HIV" not in published(tmp_path / "out")


def test_a_repeating_identifier_needs_a_word_on_who_the_people_are(tmp_path):
    command = (write(tmp_path / "rows.csv", people(150, 10)), "--label", "y", "--epsilon", 8, "--rounds", 4)
    assert "--person" in (reason := refusal(*command)) and "--rows-are-people" in reason
    by_person, by_row = (
        train(*command, "--clients", "per-row", *statement)["private"]
        for statement in (("--person", "patient_id"), ("--rows-are-people",))
    )
    assert by_person["updates"] == by_person["clients"] < 150 and by_row["clients"] > 1000


def places(path, **chosen):
    """Each person's side and client."""
    data = load_inputs(Source([path], Roles(label="y")), Settings(**chosen).completed()).data
    found, rows = {}, data.rows
    for side, clients in (("train", data.training), ("test", data.test)):
        for client in range(len(clients)):
            for person in rows.people.gather(rows.persons[clients.rows_of(client)]):
                found.setdefault(person, set()).add((side, client))
    return found


def test_without_privacy_a_person_s_rows_still_stay_together(tmp_path):
    found = places(write(tmp_path / "rows.csv", people(150, 10)))
    assert len(found) == 150 and all(len(place) == 1 for place in found.values())


def test_one_more_row_or_one_flipped_label_moves_nobody_else(tmp_path):
    rows = people(300)
    before = places(write(tmp_path / "rows.csv", rows), epsilon=1, dirichlet=0.5)
    rows[7][-1] = "no" if rows[7][-1] == "yes" else "yes"
    after = places(
        write(tmp_path / "rows.csv", [["new", "1", "", "", "no"], *rows]), epsilon=1, dirichlet=0.5
    )
    assert sum(after.get(person) == place for person, place in before.items()) == 299


class Transcript:
    """The sums of one run, before and after their noise. Given another's, the coordinator sees those."""

    def __init__(self, folder, rows, monkeypatch, replayed=None):
        self.centres, self.sums = [], []
        centres, unmasked = noisy_words.NoisyWords.centres, GroupSum._unmasked
        seen = {}

        def recorded_centres(scheme, summed):
            self.centres.append(np.append(summed.total, summed.people))
            return centres(scheme, summed)

        def recorded_sums(total):
            if total not in seen:
                seen[total] = replayed.sums[len(seen)] if replayed else unmasked(total)
                self.sums.append(seen[total])
            return seen[total]

        source = Source(
            [write(folder / "rows.csv", rows)], Roles(label="y", person="patient_id", site="place")
        )
        with monkeypatch.context() as patch:
            patch.setattr(noisy_words.NoisyWords, "centres", recorded_centres)
            patch.setattr(GroupSum, "_unmasked", recorded_sums)
            # Keys and the run's name are random, and owe nothing to the rows.
            patch.setattr("hushgrad.simulation.simulation.urandom", bytes)
            patch.setattr("hushgrad.federation.agreement.os", SimpleNamespace(urandom=bytes))
            experiment = Experiment(source, Settings(clients="per-site", epsilon=5, rounds=2), folder / "out")
            with experiment.claimed():
                list(experiment.run())
        self.outputs = published(folder / "out")


CELLS = st.sampled_from(["yes", "no", "", "1e300", "-7", "3,5", "12%", "Total", f"{SECRET}-site1"]) | st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), max_size=8
)


@settings(max_examples=6, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(
    added=st.lists(
        st.tuples(CELLS, CELLS, CELLS, st.sampled_from(["yes", "no", "rare"])), min_size=1, max_size=6
    ),
    name=st.integers(0, 99),
)
def test_one_more_person_changes_no_output_but_through_a_noisy_sum(
    tmp_path_factory, monkeypatch, added, name
):
    rows = people(120)
    before = Transcript(tmp_path_factory.mktemp("before"), rows, monkeypatch)
    rows = [[f"new{name}", *row] for row in added] + rows
    after = Transcript(tmp_path_factory.mktemp("after"), rows, monkeypatch, before)
    assert after.outputs == before.outputs
    moves = [new - old for old, new in zip(before.centres, after.centres, strict=True)]
    # In clips, which is what the noise is made for. The last value counts the people.
    assert all(np.linalg.norm(move[:-1]) <= 1 + 1e-4 and move[-1] in (0, 1) for move in moves)
    assert not any(
        min(map(np.linalg.norm, sites)) > 1e-4 for sites in zip(moves[::2], moves[1::2], strict=True)
    )


def test_a_table_named_as_public_gives_the_scales_and_costs_no_round(tmp_path):
    public = write(
        tmp_path / "public.csv", [[*row[:2], row[2].replace("-2", "-open"), *row[3:]] for row in people(30)]
    )
    options = ("--label", "y", "--drop", "place", "--clients", "per-row", "--epsilon", 8, "--rounds", 1)
    train(write(tmp_path / "rows.csv", people(200)), *options, "--public", public, "--out", tmp_path / "out")
    age, note = load_model(tmp_path / "out").preprocessor.columns
    assert age.centre == pytest.approx(np.mean([float(row[1]) for row in people(30)]), abs=0.5)
    assert list(note.categories) == [f"{SECRET}-{end}" for end in ("0", "1", "open")]


@pytest.mark.parametrize("model", ["linear", "trees"])
def test_noise_that_will_swamp_a_run_is_announced_first(tmp_path, model):
    table = write(tmp_path / "rows.csv", people(200))
    weak, strong = (
        run("train", table, "--label", "y", "--model", model, "--epsilon", e, "--rounds", 2, "--json")
        for e in (0.02, 8)
    )
    assert weak.err.index("will swamp") < weak.err.index("round 1") and "swamp" not in strong.err
    assert json.loads(strong.out)["method"] == "secure"


def test_the_public_rule_fills_the_clip_and_steps_as_the_noise_allows():
    codec, weights = hg.Private(epsilon=8, clip=3), {"dense": np.zeros((50, 100), np.float32)}
    rule = hg.private_rule(codec, weights, clients=20, rounds=40)
    direction = rule.direction({"dense": np.full((50, 100), 1e-4)})
    assert np.linalg.norm(direction["dense"]) == pytest.approx(3, rel=1e-4)
    first, middle, last = (
        rule.step(direction, at)["dense"][0, 0] / direction["dense"][0, 0] for at in (0, 20, 40)
    )
    # 40 such steps of noise, on an input of norm 10, move an output by 2.
    assert first * 10 * np.sqrt(40 * codec.expected_error(5000) / 5000 / 20) == pytest.approx(2, rel=1e-4)
    assert (middle, last) == pytest.approx((first / 2, 0))
