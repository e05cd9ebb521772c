"""Whole studies, with each party in a thread of its own."""

import json
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest

import hushgrad as hg
from hushgrad.analyses.prediction.model_file import load_model
from hushgrad.study.coordinating import coordinate
from hushgrad.study.store.store import Store
from hushgrad.study.store.waiting import Limits
from support.cli import run
from support.studies import QUIET, Killed, Parties

pytestmark = pytest.mark.usefixtures("no_charts", "quick_reviews")


def play(parties, *options, **how):
    parties.draft("--rounds", 3, *options)
    return parties.play(**how)


def test_a_study_shows_the_store_nothing_and_can_be_repeated_but_not_run_again(parties, monkeypatch):
    written, write = [], Store.write
    monkeypatch.setattr(Store, "write", lambda *given: (written.append(given[-1]), write(*given)))
    play(parties, "--label", "outcome")
    weights = parties.model("hub")[-16:]
    for secret in (b"pressure", b"outcome", b"unwell", b"alpha", b"north", b"output.weight", weights):
        assert not any(secret in letter for letter in written)
    assert not list(parties.via.iterdir())
    assert (parties.out("east") / "own.safetensors").stat().st_mode & 0o077 == 0

    written.clear()
    summaries = [json.loads(run(*parties.command(name, via="gone://store")).out) for name in ("hub", "north")]
    assert not written and parties.spent("north") == [3, 3]
    assert (summaries[0]["epsilon"], summaries[0]["delta"]) == (3, 1e-6) and "auc" in summaries[0]
    assert summaries[1]["local"]["name"] == "north" and summaries[0].items() <= summaries[1].items()

    parties.study.write_text(parties.study.read_text().replace("Predicting", "Again"))
    assert "past the budget of 3" in run(*parties.command("north")).err
    assert "results of another study" in run(*parties.command("north", "--budget", 6)).err
    assert "results of another study" in run(*parties.command("hub")).err
    assert not written


def test_files_that_are_saved_differently_give_the_same_model(tmp_path, tables, monkeypatch):
    keys = {name: hg.SecretKey.generate() for name in ("hub", *tables)}
    untidy = {name: tmp_path / f"{name}-untidy.csv" for name in tables}
    north, south, east = (pl.read_csv(path) for path in tables.values())
    north.with_columns(pl.col("years").cast(float)).write_csv(untidy["north"], separator=";")
    south.select(reversed(south.columns)).write_csv(untidy["south"], separator="\t", line_terminator="\r\n")
    east.with_columns(pl.col(pl.String).str.to_uppercase()).rename(str.title).write_csv(untidy["east"])
    weights = []
    for name, files in {"clean": tables, "untidy": untidy}.items():
        # The same keys give the same split, and may have a second state only on another account.
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / f"{name}-user"))
        parties = Parties(tmp_path / name, files, keys=keys)
        play(parties, "--label", "outcome", "--no-epsilon", "--bits", 32)
        weights.append(load_model(parties.out("hub")).weights["output.weight"])
    assert np.abs(weights[0]).max() > 0.1
    # Each message is rounded at random, to 32 bits.
    assert np.abs(weights[0] - weights[1]).max() < 1e-4


def test_slips_stop_a_party_before_anything_is_spent_or_sent(parties, tables):
    run(*parties.new("--label", "outcome"))
    north, hub = parties.folder / "north" / "own.key", parties.folder / "hub" / "own.key"
    for words, cause in [
        (parties.command("north", "--key", hub), "the coordinator's key is not one of"),
        (parties.command("hub", "--key", north), "is not the study's coordinator's"),
        (parties.command("north", "--state", parties.via / "state"), "state lies inside --via"),
        (parties.command("hub", "--out", parties.via, via=hub.parent), "own.key lies inside --via"),
        (parties.command("north", "--out", parties.via, via=north.parent), "own.key lies inside --via"),
        (parties.command("hub", via="sftp:/me:secret@host/x"), "--via looks like a URL"),
    ]:
        result = run(*words)
        assert result.code == 1 and cause in result.err and "secret" not in result.err
    assert not parties.via.exists() and not parties.state("south").exists()


def test_nobody_spends_until_every_site_has_come(parties):
    study, key = parties.draft("--label", "outcome"), parties.key_file("hub")
    with ThreadPoolExecutor() as threads:
        hub = threads.submit(coordinate, study, key, Store(parties.via), parties.out("hub"), Limits(2), QUIET)
        assert "of waiting for" in run(*parties.command("north", "--timeout", 0.5)).err
        with pytest.raises(TimeoutError, match="'east'"):
            hub.result()
    assert not parties.spent("north")


def test_a_site_that_only_waited_is_held_to_its_state_and_its_budget(parties):
    run(*parties.new("--label", "outcome"))
    briefly = ("north", "--timeout", 0.1)
    assert "of waiting for" in run(*parties.command(*briefly)).err
    assert "another --state" in run(*parties.command(*briefly, "--state", parties.folder / "typo")).err
    assert "past the budget of 1" in run(*parties.command(*briefly, "--budget", 1)).err


def test_sites_outlast_a_coordinator_that_is_given_another_folder(parties):
    def stop(*_):
        raise Killed

    def slipping(name):
        if name == "hub":
            with pytest.raises(Killed):
                parties.take_part(name, display=SimpleNamespace(advance=stop, tell=QUIET.tell))
            with pytest.raises(hg.StateError, match="only with the `out` that it had"):
                parties.take_part(name, out=parties.folder / "typo")
        return parties.take_part(name)

    play(parties, "--label", "outcome", part=slipping)
    assert parties.spent("north") == [3, 3]


def test_with_a_keeper_a_site_is_left_out_and_gets_the_model_later(tmp_path, tables):
    parties = Parties(tmp_path / "kept", tables | {"notary": None})
    results = play(
        parties, "--label", "years", without=["east"], part=lambda name: parties.take_part(name, 0.5)
    )
    assert results["notary"][1] is None
    late = json.loads(run(*parties.command("east")).out)
    assert "r2" in late and "auc" not in late
    assert parties.model("east") == parties.model("hub")
    assert not parties.spent("east")
    page = (parties.out("hub") / "report.html").read_text()
    assert "A real study of 2 of its 3 sites" in page and late["sites"] == 2
    assert page.count(f"<td>{late['exchanges']} of {late['exchanges']}</td>") == 2 and "<td>none</td>" in page


def test_parties_that_die_around_any_write_finish_within_their_budgets(parties, monkeypatch):
    own, deaths = threading.local(), []

    def mortal(action):
        def act(*given):
            for step in (lambda: None, lambda: action(*given), None):
                if own.lives and own.random.random() < 0.08:
                    own.dead = True
                if own.dead:
                    raise Killed
                if step:
                    step()

        return act

    def restarted(name):
        own.random, own.lives = random.Random(name), 6
        while True:
            own.dead = False
            try:
                return parties.take_part(name)
            except Killed:
                own.lives -= 1
                deaths.append(name)

    monkeypatch.setattr(Store, "write", mortal(Store.write))
    monkeypatch.setattr(Store, "remove", mortal(Store.remove))
    play(parties, "--label", "outcome", part=restarted)
    assert set(deaths) == {"hub", *parties.tables}
    for name in parties.tables:
        assert parties.spent(name) == [3, 3]
        assert parties.model(name) == parties.model("hub")


def test_a_time_to_an_event_gives_a_concordance_and_its_drivers(parties):
    event = pl.col("outcome").replace({"unwell": "dead", "healthy": "alive"})
    for path in parties.tables.values():
        pl.read_csv(path).with_columns(event).write_csv(path)
    play(parties, "--label", "years", "--event", "outcome", "--no-epsilon")
    summary = json.loads(run(*parties.command("hub")).out)
    assert 0 < summary["concordance"] < 1 and summary["epsilon"] is None
    page = (parties.out("hub") / "report.html").read_text()
    assert "without noise" in page and "What drives the predictions" in page and "pressure" in page


def test_a_site_whose_table_does_not_fit_is_named_to_the_coordinator_without_the_reason(parties, tables):
    parties.draft("--label", "outcome", "--rounds", 1)
    whole = pl.read_csv(tables["south"])
    whole.drop("years").write_csv(tables["south"])
    assert "'years'" in run(*parties.command("south")).err
    told = run(*parties.command("hub", "--timeout", 60))
    assert told.code == 1 and "'south' has declined" in told.err and "years" not in told.err
    whole.write_csv(tables["south"])
    assert parties.play()["hub"].sites == ["east", "north", "south"]


def test_a_site_that_declined_is_awaited_while_it_reads_its_table_again(parties, tables, monkeypatch):
    parties.draft("--label", "outcome", "--rounds", 1)
    pl.read_csv(tables["south"]).drop("years").write_csv(tables["south"])
    assert "'years'" in run(*parties.command("south")).err
    monkeypatch.setattr("hushgrad.study.joining.Party", Mock(side_effect=KeyboardInterrupt))
    run(*parties.command("south"))
    told = run(*parties.command("hub", "--timeout", 1))
    assert "'south'" in told.err and "declined" not in told.err


def test_a_key_has_one_state_which_is_found_by_default(parties, tmp_path):
    play(parties, "--label", "outcome")
    parties.edit("Predicting", "Again")
    words = (
        "study",
        "join",
        parties.study,
        parties.tables["north"],
        "--via",
        parties.via,
        "--out",
        tmp_path / "new",
    )
    own, copy = parties.key_file("north"), shutil.copy(parties.key_file("north"), tmp_path / "copy.key")
    for key in (own, copy):
        assert "(3 is spent)" in run(*words, "--key", key).err
        assert "keeps its state in" in run(*words, "--key", key, "--state", tmp_path / "second").err


def test_a_new_key_takes_over_the_ledgers_but_two_parties_share_none(parties):
    play(parties, "--label", "outcome")
    parties.state = lambda _: parties.folder / "north" / "state"
    with pytest.raises(hg.StateError, match="another party of this study"):
        parties.party("south")
    old, new = parties.key("north"), hg.SecretKey.generate()
    parties.key_file("north").unlink()
    new.save(parties.key_file("north"))
    parties.edit(old.public_key.raw.hex(), new.public_key.raw.hex())
    shutil.rmtree(parties.out("north"))
    assert "(3 is spent)" in run(*parties.command("north")).err
    assert "of waiting for" in run(*parties.command("north", "--budget", 6, "--timeout", 0.1)).err


def test_a_state_under_a_tilde_is_in_one_place(parties, tmp_path, monkeypatch):
    parties.draft("--label", "outcome")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    assert "of waiting for" in run(*parties.command("north", "--state", "~/x", "--timeout", 0.1)).err
    assert list((tmp_path / "home" / "x").glob("study-*.json")) and not (tmp_path / "~").exists()


def test_studies_at_different_epsilons_fit_their_sum_and_a_site_sees_its_total(parties):
    play(parties, "--label", "outcome", "--epsilon", 1)
    parties.edit("epsilon = 1", "epsilon = 3")
    with pytest.raises(hg.BudgetExceeded):
        parties.party("north", budget=3.9)
    parties.out = lambda name: parties.folder / name / "second"
    _, local = parties.play(part=lambda name: parties.take_part(name, budget=4))["north"]
    assert local.figures["spent"] == {"studies": 2, "epsilon": 4, "delta": 2e-6, "exposed": False}
    assert "at most epsilon 4 and delta 2e-06" in (parties.out("north") / "local-report.html").read_text()


def test_a_simulation_refuses_the_same_people_at_two_sites(parties, tables, tmp_path):
    parties.draft("--label", "outcome")
    copy = shutil.copy(tables["north"], tmp_path / "north again.csv")
    refused = run("study", "simulate", parties.study, *tables.values(), copy, "--out", tmp_path / "trial")
    assert "may count twice" in refused.err and not (tmp_path / "trial").exists()
