import os
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import hushgrad as hg
from hushgrad.base import jit
from support import seeding
from support.federation import OFFLINE

# Flower reads these when it is imported.
os.environ.update(OFFLINE)

seeding.replace_urandom()
# Otherwise the order of the tests would decide which form of a kernel they test. See test_uncompiled.py.
jit._allowance = 0

# There is no deadline, since a first call may compile a kernel.
settings.register_profile(
    "hushgrad",
    derandomize=not seeding.SEED,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("hushgrad")


@pytest.fixture(autouse=True)
def seeded(request):
    seeding.restart(request.node.nodeid)


@pytest.fixture(autouse=True)
def own_configuration(monkeypatch, tmp_path_factory):
    """Keeps each test's default states, and its records of keys, from the user's and from other tests'."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("configuration")))


@pytest.fixture(scope="session")
def key():
    seeding.restart("key")
    return hg.SecretKey.generate()


@pytest.fixture
def without_noise(monkeypatch):
    """Fixes the private codecs' random draws, so that equal updates give equal means under every codec."""
    monkeypatch.setattr("hushgrad.protocol.round.os", SimpleNamespace(urandom=bytes))  # the round's seed
    for module in ("private", "sqsgd"):
        monkeypatch.setattr(f"hushgrad.codecs.local.{module}.fresh_nonce", lambda: bytes(8))
    monkeypatch.setattr("hushgrad.codecs.local.sqsgd.integers_below", lambda bound, count: bound // 2)
    monkeypatch.setattr("hushgrad.privacy.sampler.Sampler.randomise", lambda self, indices: indices)


@pytest.fixture
def no_charts(monkeypatch):
    """Drawing a page's figures takes longer than a small run does."""
    monkeypatch.setattr("hushgrad.report.page._image", lambda _: "")


@pytest.fixture
def quick_reviews(monkeypatch):
    monkeypatch.setattr("hushgrad.study.store.waiting.REVIEW_SECONDS", 0.05)


@pytest.fixture
def tables(tmp_path):
    from support.studies import write_patients

    names = ("north", "south", "east")
    return {name: write_patients(tmp_path / f"{name}.csv", seed) for seed, name in enumerate(names)}


@pytest.fixture
def parties(tmp_path, tables, quick_reviews, no_charts):
    """A study's coordinator and three sites, with keys but no study file yet."""
    from support.studies import Parties

    return Parties(tmp_path, tables)
