"""Whole studies, with each party in a thread of its own."""

import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import polars as pl
import pytest

import hushgrad as hg
from hushgrad.data.options import Reading
from hushgrad.protocol.state_folder import read_ledger_file
from hushgrad.analyses.prediction.model_file import load_model
from hushgrad.study.coordinating import coordinate
from hushgrad.study.joining import Premises, join
from hushgrad.study.store.store import Store
from hushgrad.study.study_file import Study
from hushgrad.study.store.waiting import Limits
from support.cli import run
from support.studies import Parties

QUIET = SimpleNamespace(advance=lambda *_: None, tell=lambda _: None)


class Killed(BaseException):
    pass


@pytest.fixture(autouse=True)
def no_drawing(monkeypatch):
    monkeypatch.setattr("hushgrad.report.charts._image", lambda *_: "")


def take_part(parties, name, patience=60):
    study, key = Study.load(parties.study), hg.SecretKey.load(parties.folder / name / "own.key")
    given = Store(parties.via), Limits(120, patience)
    if name == "hub":
        return coordinate(study, key, given[0], parties.out(name), given[1], QUIET)
    folders = {"state": parties.state(name), "out": parties.out(name)}
    return join(
        study, Premises(key=key, data=parties.tables[name], reading=Reading(), **folders), *given, QUIET
    )


def play(parties, *options, without=(), part=take_part):
    drafted = run(*parties.new("--rounds", 3, *options))
    assert drafted.code == 0, drafted.err
    names = [name for name in ("hub", *parties.tables) if name not in without]
    with ThreadPoolExecutor(len(names)) as threads:
        return dict(zip(names, threads.map(lambda name: part(parties, name), names), strict=True))


def model_of(parties, name):
    return (parties.out(name) / "model.safetensors").read_bytes()


def spent(parties, name):
    ledgers = (read_ledger_file(path)[0].ledger for path in parties.state(name).glob("*/ledger.json"))
    return [ledger.spent(1e-6) for ledger in ledgers]


def test_a_study_shows_the_store_nothing_and_can_be_repeated_but_not_run_again(parties, monkeypatch):
    written, write = [], Store.write
    monkeypatch.setattr(Store, "write", lambda *given: (written.append(given[-1]), write(*given)))
    play(parties, "--label", "outcome")
    weights = model_of(parties, "hub")[-16:]
    for secret in (b"pressure", b"outcome", b"unwell", b"alpha", b"north", b"output.weight", weights):
        assert not any(secret in letter for letter in written)
    assert not list(parties.via.iterdir())
    assert (parties.out("east") / "own.safetensors").stat().st_mode & 0o077 == 0

    written.clear()
    summaries = [json.loads(run(*parties.command(name, via="gone://store")).out) for name in ("hub", "north")]
    assert not written and spent(parties, "north") == [3, 3]
    assert (summaries[0]["epsilon"], summaries[0]["delta"]) == (3, 1e-6) and "auc" in summaries[0]
    assert summaries[1].pop("local")["name"] == "north" and summaries[0] == summaries[1]

    parties.study.write_text(parties.study.read_text().replace("Predicting", "Again"))
    assert "past the budget of 3" in run(*parties.command("north")).err
    assert "results of another study" in run(*parties.command("north", "--budget", 6)).err
    assert "results of another study" in run(*parties.command("hub")).err
    assert not written


def test_files_that_are_saved_differently_give_the_same_model(tmp_path, tables):
    keys = {name: hg.SecretKey.generate() for name in ("hub", *tables)}
    untidy = {name: tmp_path / f"{name}-untidy.csv" for name in tables}
    north, south, east = (pl.read_csv(path) for path in tables.values())
    north.with_columns(pl.col("years").cast(float)).write_csv(untidy["north"], separator=";")
    south.select(reversed(south.columns)).write_csv(untidy["south"], separator="\t", line_terminator="\r\n")
    east.with_columns(pl.col(pl.String).str.to_uppercase()).rename(str.title).write_csv(untidy["east"])
    weights = []
    for name, files in {"clean": tables, "untidy": untidy}.items():
        parties = Parties(tmp_path / name, files, keys=keys)
        play(parties, "--label", "outcome", "--no-epsilon", "--bits", 32)
        weights.append(load_model(parties.out("hub")).weights["output.weight"])
    assert weights[0].abs().max() > 0.1
    # Each message is rounded at random, to 32 bits.
    assert (weights[0] - weights[1]).abs().max() < 1e-4


def test_slips_stop_a_party_before_anything_is_spent_or_sent(parties, tables):
    run(*parties.new("--label", "outcome"))
    pl.read_csv(tables["south"]).drop("years").write_csv(tables["south"])
    north, hub = parties.folder / "north" / "own.key", parties.folder / "hub" / "own.key"
    for words, cause in [
        (parties.command("south"), "lacks the described columns 'years'"),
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
    run(*parties.new("--label", "outcome"))
    with ThreadPoolExecutor() as threads:
        study, key = Study.load(parties.study), hg.SecretKey.load(parties.folder / "hub" / "own.key")
        hub = threads.submit(coordinate, study, key, Store(parties.via), parties.out("hub"), Limits(2), QUIET)
        assert "of waiting for" in run(*parties.command("north", "--timeout", 0.5)).err
        with pytest.raises(TimeoutError, match="'east'"):
            hub.result()
    assert spent(parties, "north") == [0]


def test_a_site_that_only_waited_is_held_to_its_state_and_its_budget(parties):
    run(*parties.new("--label", "outcome"))
    briefly = ("north", "--timeout", 0.1)
    assert "of waiting for" in run(*parties.command(*briefly)).err
    assert "another --state" in run(*parties.command(*briefly, "--state", parties.folder / "typo")).err
    assert not (parties.folder / "typo").exists()
    assert "past the budget of 1" in run(*parties.command(*briefly, "--budget", 1)).err


def test_sites_outlast_a_coordinator_that_is_given_another_folder(parties):
    def stop(*_):
        raise Killed

    def slipping(parties, name):
        if name == "hub":
            given = Study.load(parties.study), hg.SecretKey.load(parties.folder / "hub" / "own.key")
            store, stopping = Store(parties.via), SimpleNamespace(advance=stop, tell=QUIET.tell)
            with pytest.raises(Killed):
                coordinate(*given, store, parties.out(name), Limits(120), stopping)
            with pytest.raises(hg.StateError, match="only with the `out` that it had"):
                coordinate(*given, store, parties.folder / "typo", Limits(120), QUIET)
        return take_part(parties, name)

    play(parties, "--label", "outcome", part=slipping)
    assert spent(parties, "north") == [3, 3]


def test_with_a_keeper_a_site_is_left_out_and_gets_the_model_later(tmp_path, tables):
    parties = Parties(tmp_path / "kept", tables | {"notary": None})
    results = play(parties, "--label", "years", without=["east"], part=lambda *given: take_part(*given, 0.5))
    assert results["notary"][1] is None
    late = json.loads(run(*parties.command("east")).out)
    assert "r2" in late and "auc" not in late
    assert model_of(parties, "east") == model_of(parties, "hub")
    assert spent(parties, "east") == [0]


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

    def restarted(parties, name):
        own.random, own.lives = random.Random(name), 6
        while True:
            own.dead = False
            try:
                return take_part(parties, name)
            except Killed:
                own.lives -= 1
                deaths.append(name)

    monkeypatch.setattr(Store, "write", mortal(Store.write))
    monkeypatch.setattr(Store, "remove", mortal(Store.remove))
    play(parties, "--label", "outcome", part=restarted)
    assert set(deaths) == {"hub", *parties.tables}
    for name in parties.tables:
        assert spent(parties, name) == [3, 3]
        assert model_of(parties, name) == model_of(parties, "hub")


def test_a_time_to_an_event_gives_a_concordance_and_effects(parties):
    event = pl.col("outcome").replace({"unwell": "dead", "healthy": "alive"})
    for path in parties.tables.values():
        pl.read_csv(path).with_columns(event).write_csv(path)
    play(parties, "--label", "years", "--event", "outcome", "--no-epsilon")
    summary = json.loads(run(*parties.command("hub")).out)
    assert 0 < summary["concordance"] < 1 and summary["epsilon"] is None
    page = (parties.out("hub") / "report.html").read_text()
    assert "without noise" in page and "Odds of the event" in page and "pressure" in page
