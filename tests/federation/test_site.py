"""Real sites and a coordinator, each with its own folder, joined by a link that can fail."""

import numpy as np
import pytest
from msgspec.structs import replace

import hushgrad as hg
from hushgrad.analyses.prediction.settings import PredictionFindings
from hushgrad.federation.link import AnotherRun, Request, read_findings, write_findings
from hushgrad.protocol.round import Succession
from hushgrad.study.results import Results
from hushgrad.study.study import Study
from support.studies import FailingLink, Parties, write_patients

SHORT = ("--label", "outcome", "--rounds", 3)


def requests_up_to(parties, count):
    link = FailingLink(parties, kill_at=[count])
    link.run(restarts=False)
    return [Request.verified(each, Study.load(parties.study).agreement) for each in link.requests]


def first_training_round(study):
    return next(index for index, each in enumerate(study.agreement.exchanges) if each.trains)


def test_kills_cost_no_budget_and_every_site_ends_with_the_model(parties, tmp_path):
    for seed, path in enumerate(parties.tables.values()):
        write_patients(path, seed, 400)
    study, link = parties.draft(*SHORT, "--epsilon", 8), FailingLink(parties, kill_at=range(1, 100, 2))
    results = Results(study, link.run())
    assert link.requests[::2] == link.requests[1::2]
    for kind in ("training", "test"):
        [reserved] = parties.ledger("north", kind).reservations
        assert (reserved.epsilon, reserved.delta, reserved.used) == (8, 1e-6, reserved.rounds)
    assert (site := parties.party("south")).results.files == results.files
    assert site.own_results().figures["local"]["joint"]["auc"] > 0.75
    assert results.figures()["auc"] > 0.75


@pytest.mark.parametrize("privacy", [("--epsilon", 8), ("--no-epsilon",)])
def test_with_keepers_a_site_may_be_absent_and_the_coordinator_killed(tmp_path, tables, privacy):
    parties = Parties(tmp_path, tables | {"notary": None})
    study = parties.draft(*SHORT, *privacy)
    # After a kill between the two trips, the absent site would change the set that the keepers answered for.
    link = FailingLink(parties, (2, 7), lambda name: name == "east" and len(link.requests) in (1, 6))
    totals = link.run().totals
    assert totals.attendance == [totals.sums - 2, totals.sums, totals.sums]
    assert parties.party("east").results.figures()["epsilon"] == study.epsilon


@pytest.mark.parametrize("privacy", [("--epsilon", 3), ("--no-epsilon",)])
def test_a_coordinator_that_starts_afresh_is_refused_though_the_budget_has_room(parties, privacy):
    parties.draft(*SHORT, *privacy)
    requests_up_to(parties, 1)
    before = parties.ledger("north", "training")
    with pytest.raises(AnotherRun):
        FailingLink(parties, budget=100).run("another")
    assert parties.ledger("north", "training") == before


def test_a_site_answers_only_what_was_agreed(parties):
    study, key = parties.draft(*SHORT), parties.key("hub")
    (asked,), site = requests_up_to(parties, 1), parties.party("north", budget=9)
    round_, before = hg.Round.from_bytes(asked.round), parties.ledger("north", "training")
    like = {"sums": np.zeros(round_.layout.size)}

    def forged(codec=round_.codec, like=like, run=round_.run.id, number=0, start=asked.start):
        other = hg.Round.open(codec, like, group=study.group, after=Succession(run, number))
        return replace(asked, round=bytes(other), start=start).signed(study.agreement, key)

    for request, cause in [
        (asked.signed(study.agreement, parties.key("south")), "another coordinator"),
        (asked.signed(parties.edit("epsilon = 3", "epsilon = 4").agreement, key), "other settings"),
        (forged(hg.Secure(bits=32)), "asks for"),
        (forged(hg.SecureDP(**round_.codec.settings | {"clip": 100.0})), "asks for"),
        (forged(like={"sums": np.zeros(5)}), "other tensors"),
        (forged(run=round_.run.id.replace("training", "test")), "another run"),
        (forged(run=f"{round_.run.id}:2"), "another run"),
        (forged(run=f"{round_.run.id}:2:training", start=f"{asked.start}:training:2"), "another run"),
        (forged(), "afresh"),
        (forged(number=99), "no round 99"),
        (replace(asked, findings={0: b"[1]"}).signed(study.agreement, key), "malformed"),
        (replace(asked, findings={}).signed(study.agreement, key), "malformed"),
    ]:
        with pytest.raises(hg.MessageError, match=cause):
            site.answer(request)
    assert parties.ledger("north", "training") == before


def test_a_site_takes_only_the_weights_and_columns_that_the_study_implies(parties):
    study, key = parties.draft(*SHORT, "--model", "mlp"), parties.key("hub")
    *_, earlier, latest = requests_up_to(parties, first_training_round(study) + 2)
    site, findings = parties.party("north"), read_findings(latest.findings[0], PredictionFindings)
    with pytest.raises(hg.MessageError, match="not the weights"):
        site.answer(replace(latest, download=earlier.download).signed(study.agreement, key))
    statistics = findings.columns.statistics
    columns = statistics.columns
    for changed in (
        columns | {f"copy {index}": columns["years"] for index in range(1000)},
        columns | {"years": columns["ward"]},
        columns | {"outcome": replace(columns["outcome"], categories=["healthy"], shares=[1.0])},
    ):
        forged = replace(
            findings, columns=replace(findings.columns, statistics=replace(statistics, columns=changed))
        )
        with pytest.raises(hg.MessageError, match="statistics"):
            site.answer(replace(latest, findings={0: write_findings(forged)}).signed(study.agreement, key))


def test_a_site_with_more_features_than_it_can_keep_answers_all_the_same(tmp_path, tables, monkeypatch):
    keys, files = {name: hg.SecretKey.generate() for name in ("hub", *tables)}, []
    for name in ("small", "large"):
        parties = Parties(tmp_path / name, tables, keys=keys)
        study = parties.draft(*SHORT, "--no-epsilon", "--bits", 32)
        files.append(Results(study, FailingLink(parties).run()).tables["prediction"])
        monkeypatch.setattr("hushgrad.analyses.prediction.predictor.MOST_KEPT_VALUES", 400)
        monkeypatch.setattr("hushgrad.analyses.prediction.predictor._BATCH_VALUES", 100)
        monkeypatch.setattr("hushgrad.data.preprocess.preprocessor.MAX_FEATURE_VALUES", 400)
    assert files[0]["estimate"].to_list() == pytest.approx(files[1]["estimate"].to_list(), abs=0.02)


def test_no_test_person_is_trained_on_and_both_sums_hold_everyone(parties):
    parties.draft(*SHORT, "--no-epsilon")
    found = read_findings(FailingLink(parties).run().findings[0], PredictionFindings)
    sides = [parties.party(name)._data for name in parties.tables]
    assert all(sorted([*each.training.order, *each.test.order]) == list(range(120)) for each in sides)
    counts = np.sum([[len(each.training.order), len(each.test.order)] for each in sides], axis=0)
    assert [found.columns.statistics.people, found.metrics.people] == pytest.approx(counts, abs=0.1)


def test_a_study_counts_against_the_budget_though_only_its_test_people_answered(tmp_path, tables):
    parties = Parties(tmp_path, tables | {"notary": None})
    last = 2 * len(parties.draft(*SHORT).agreement.exchanges) - 1
    link = FailingLink(parties, absent=lambda name: name == "east" and len(link.requests) < last)
    link.run()
    assert parties.spent("east") == [3]
    parties.edit("Predicting", "Again")
    with pytest.raises(hg.BudgetExceeded, match="3 is spent"):
        parties.party("east")


def test_a_checkpoint_serves_one_study(parties):
    parties.draft(*SHORT)
    parties.coordinator()
    parties.edit("epsilon = 3", "epsilon = 1")
    with pytest.raises(hg.StateError, match="another study"):
        parties.coordinator()
