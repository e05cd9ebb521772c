import random
from types import SimpleNamespace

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
