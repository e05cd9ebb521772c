import pytest


@pytest.fixture
def no_charts(monkeypatch):
    """Drawing the page takes longer than a small run does."""
    monkeypatch.setattr(
        "hushgrad.report.render.write_report", lambda path, page: path.write_text(page.title)
    )
