import random
from types import SimpleNamespace

import numpy as np
import pytest


@pytest.fixture
def no_charts(monkeypatch):
    """Drawing the page takes longer than a small run does."""
    monkeypatch.setattr(
        "hushgrad.training.report.render.write_report", lambda path, page: path.write_text(page.title)
    )


@pytest.fixture
def seeded_rounds(monkeypatch):
    """Without an epsilon, the rounds' seeds are all that differs between two runs of a secure sum."""
    monkeypatch.setattr("hushgrad.protocol.round.os", SimpleNamespace(urandom=random.Random(0).randbytes))


@pytest.fixture
def seeded_noise(monkeypatch, seeded_rounds):
    """On a small table the scores under shared noise have long tails, so no bound on them would be sure."""
    generator = np.random.default_rng(0)

    def rounded_gaussian(centres, deviation):
        return np.rint(generator.normal(centres, deviation)).astype(np.int64)

    monkeypatch.setattr("hushgrad.codecs.secure.noisy_words.rounded_gaussian", rounded_gaussian)
