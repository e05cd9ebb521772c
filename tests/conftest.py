import os
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

import hushgrad as hg
from support.federation import OFFLINE

# Flower reads these when it is imported.
os.environ.update(OFFLINE)

# Seeded, and with no deadline, since a first call may compile a kernel.
settings.register_profile(
    "hushgrad", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("hushgrad")


@pytest.fixture(scope="session")
def key():
    return hg.SecretKey.generate()


@pytest.fixture
def without_noise(monkeypatch):
    """Fixes the private codecs' random draws, so that equal updates give equal means under every codec."""
    monkeypatch.setattr("hushgrad.protocol.round.os", SimpleNamespace(urandom=bytes))  # the round's seed
    for module in ("private", "sqsgd"):
        monkeypatch.setattr(f"hushgrad.codecs.local.{module}.fresh_nonce", lambda: bytes(8))
    monkeypatch.setattr("hushgrad.codecs.local.sqsgd.integers_below", lambda bound, count: bound // 2)
    monkeypatch.setattr("hushgrad.privacy.sampler.Sampler.randomise", lambda self, indices: indices)
