"""What the HTML report shows about a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Point:
    """One evaluation, with totals so far: the bytes of all clients, and the largest epsilon of any."""

    round: int
    accuracy: float
    upload_bytes: int
    download_bytes: int
    auc: float | None = None
    epsilon: float | None = None


@dataclass(frozen=True, kw_only=True)
class SiteScore:
    """The final model on one site's own test rows."""

    name: str
    train_rows: int
    test_rows: int
    accuracy: float | None
    auc: float | None = None


@dataclass(frozen=True, kw_only=True)
class MethodRun:
    """One method's run. The last point of `history` is its result."""

    method: str
    clients: int
    float32_bytes: int
    history: Sequence[Point]
    delta: float = 0.0
    sites: Sequence[SiteScore] = ()


@dataclass(frozen=True, kw_only=True)
class Report:
    title: str
    runs: Sequence[MethodRun]
    settings: Mapping[str, object]
    notes: Sequence[str] = ()
