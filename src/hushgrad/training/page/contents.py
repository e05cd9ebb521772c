"""What the HTML page shows about a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

# Past this total, the guarantee lets an observer tell two data sets apart almost surely.
WEAK_EPSILON = 20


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


@dataclass(frozen=True)
class Page:
    title: str
    runs: Sequence[MethodRun]
    settings: Mapping[str, object]
    notes: Sequence[str] = ()
