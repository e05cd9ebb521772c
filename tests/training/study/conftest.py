import pytest

from support.studies import Parties, write_patients


@pytest.fixture(autouse=True)
def quick_reviews(monkeypatch):
    monkeypatch.setattr("hushgrad.study.store.waiting.REVIEW_SECONDS", 0.05)


@pytest.fixture
def tables(tmp_path):
    names = ("north", "south", "east")
    return {name: write_patients(tmp_path / f"{name}.csv", seed) for seed, name in enumerate(names)}


@pytest.fixture
def parties(tmp_path, tables):
    return Parties(tmp_path, tables)
