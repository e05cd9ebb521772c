"""Real sites and a coordinator, each with its own folder, joined by a link that can fail."""

import numpy as np
import pytest
from msgspec.structs import replace

import hushgrad as hg
from hushgrad.data.schema.draft import draft
from hushgrad.data.options import Roles
from hushgrad.data.reading import read_site
from hushgrad.protocol.round import Succession
from hushgrad.protocol.state_folder import read_ledger_file
from hushgrad.federation.agreement import Agreement, Findings
from hushgrad.federation.senders import simulated_key
from hushgrad.federation.coordinator import Coordinator
from hushgrad.federation.link import AnotherRun, Request
from hushgrad.federation.site import Site
from support.training_runs import write_table

NAMES = ("north", "south", "east")


class Killed(Exception):
    pass


class Study:
    """It is the link too. Every site is built anew for every request, as after a kill."""

    def __init__(self, folder, keepers=(), **settings):
        self.folder, self.key = folder, hg.SecretKey.generate()
        # A site's key decides who its test people are.
        self.keys = {name: simulated_key(b"", name) for name in NAMES}
        public = {name: key.public_key for name, key in self.keys.items()}
        tables = {name: write_table(folder / f"{name}.csv", 400, seed) for seed, name in enumerate(NAMES)}
        self.description, _ = draft(tables["north"], Roles(label="y"))
        self.rows = {name: read_site(path, self.description) for name, path in tables.items()}
        self.group = hg.Group(public, keepers={name: public[name] for name in keepers})
        self.agreement = self.agreed(**settings)
        self.requests, self.kill_at, self.absent, self.budget = [], (), lambda name: False, None

    def agreed(self, **settings):
        return Agreement.of_study(
            self.description, self.key.public_key, self.group, **{"rounds": 3} | settings
        )

    def site(self, name, agreement=None):
        own = self.rows[name], self.keys[name], self.folder / name
        return Site.of_study(agreement or self.agreement, *own, self.budget)

    def coordinator(self, checkpoint="checkpoint"):
        return Coordinator(self.agreement, self.key, self.folder / checkpoint)

    def exchange(self, request, parties, needed, accept):
        self.requests.append(request)
        for name in parties:
            if needed == len(parties) or not self.absent(name):
                accept(name, self.site(name).answer(request))
        if len(self.requests) in self.kill_at:
            raise Killed

    def run(self):
        while True:
            try:
                return self.coordinator().run(self)
            except Killed:
                continue

    def ledger(self, name, purpose):
        return read_ledger_file(self.folder / name / purpose / "ledger.json")[0].ledger

    def first_request(self):
        self.kill_at = (1,)
        with pytest.raises(Killed):
            self.coordinator().run(self)
        return Request.verified(self.requests[0], self.agreement)


def test_kills_cost_no_budget_and_every_site_ends_with_the_model(tmp_path):
    study = Study(tmp_path, epsilon=8)
    study.kill_at = range(1, 100, 2)
    result = study.run()
    assert study.requests[::2] == study.requests[1::2]
    for purpose in ("training", "test"):
        [reserved] = study.ledger("north", purpose).reservations
        assert (reserved.epsilon, reserved.delta, reserved.used) == (8, 1e-6, reserved.rounds)
    site = study.site("south")
    assert site.result == result and (site.model.epsilon, site.model.delta) == (8, 1e-6)
    for name, weights in study.coordinator().model.weights.items():
        assert weights.equal(site.model.weights[name])
    comparison, models = site.compare()
    assert comparison.joint["auc"] > 0.85 and result.scorecard.scores["auc"].value > 0.8
    assert models["own"].epsilon is None and models["tuned"].epsilon is None


@pytest.mark.parametrize("epsilon", [8, None])
def test_with_keepers_a_site_may_be_absent_and_the_coordinator_killed(tmp_path, epsilon):
    study = Study(tmp_path, keepers=("north", "south"), epsilon=epsilon, rounds=2)
    # After a kill between the two trips, the absent site would change the set that the keepers answered for.
    study.kill_at, study.absent = (2, 7), lambda name: name == "east" and len(study.requests) in (1, 6)
    result = study.run()
    assert result.epsilon == epsilon and result.scorecard.noisy == (epsilon is not None)
    assert study.site("east").compare()[0].joint["auc"] > 0.8


def test_a_coordinator_that_starts_afresh_is_refused_though_the_budget_has_room(tmp_path):
    study = Study(tmp_path)
    study.budget = 100
    study.first_request()
    with pytest.raises(AnotherRun):
        study.coordinator("another").run(study)
    assert len(study.ledger("north", "training").reservations) == 1


def test_a_site_answers_only_what_was_agreed(tmp_path):
    study = Study(tmp_path)
    asked, site = study.first_request(), study.site("north")
    round_, before = hg.Round.from_bytes(asked.round), study.ledger("north", "training")
    like = {"sums": np.zeros(round_.layout.size)}
    stronger = hg.SecureDP(**round_.codec.settings | {"clip": 100.0})

    def forged(codec=round_.codec, like=like, run=round_.run.id, number=0):
        other = hg.Round.open(codec, like, group=study.group, after=Succession(run, number))
        return replace(asked, round=bytes(other)).signed(study.agreement, study.key)

    for request, cause in [
        (asked.signed(study.agreement, study.keys["south"]), "another coordinator"),
        (asked.signed(study.agreed(epsilon=4), study.key), "other settings"),
        (forged(hg.Secure(bits=32)), "asks for"),
        (forged(stronger), "asks for"),
        (forged(like={"sums": np.zeros(5)}), "other tensors"),
        (forged(run=round_.run.id.replace("training", "test")), "another run"),
        (forged(number=99), "no round 99"),
        (replace(asked, findings=b"[1]").signed(study.agreement, study.key), "malformed"),
    ]:
        with pytest.raises(hg.MessageError, match=cause):
            site.answer(request)
    assert study.ledger("north", "training") == before


def test_a_site_refuses_other_weights_or_classes_than_the_round_s(tmp_path):
    study = Study(tmp_path)
    study.kill_at = (4,)
    with pytest.raises(Killed):
        study.coordinator().run(study)
    earlier, latest = (Request.verified(each, study.agreement) for each in study.requests[2:])
    with pytest.raises(hg.MessageError, match="not the weights"):
        study.site("north").answer(
            replace(latest, download=earlier.download).signed(study.agreement, study.key)
        )
    fewer = replace(latest, findings=latest.findings.replace(b'["no","yes"]', b'["no"]'))
    with pytest.raises(hg.MessageError, match="another label"):
        study.site("north").answer(fewer.signed(study.agreement, study.key))


def test_no_test_person_is_trained_on_and_both_sums_hold_everyone(tmp_path):
    study = Study(tmp_path, epsilon=None, rounds=1)
    result = study.run()
    sizes = np.array(
        [[each.train_rows, each.test_rows] for each, _ in map(Site.compare, map(study.site, NAMES))]
    )
    assert (sizes.sum(axis=1) == 400).all()
    trained = Findings.from_bytes(study.coordinator().tally.findings).people
    assert [trained, result.scorecard.people] == pytest.approx(sizes.sum(axis=0), abs=0.1)


def test_the_split_cannot_change_under_a_ledger(tmp_path):
    study = Study(tmp_path)
    study.site("north")
    with pytest.raises(hg.StateError, match="another key"):
        Site.of_study(study.agreement, study.rows["north"], study.keys["south"], tmp_path / "north")
    study.description = replace(study.description, person="patient")
    with pytest.raises(hg.StateError, match="changed sides"):
        study.site("north", study.agreed())


def test_a_checkpoint_serves_one_agreement(tmp_path):
    study = Study(tmp_path)
    study.coordinator()
    study.agreement = study.agreed(epsilon=1)
    with pytest.raises(hg.StateError, match="other settings"):
        study.coordinator()
