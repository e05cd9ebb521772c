"""What a report shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hushgrad.analyses.metrics.results import Comparison, Result
from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.data.schema.schema import Description


@dataclass(frozen=True, kw_only=True)
class Report:
    """A study's one run, or a simulation's run of each method.

    Attributes:
        description: None for images.
        disclosures: What left each site under a secure sum, in sentences.
        parties: A real study's parties, each with its key's fingerprint.
    """

    title: str
    runs: Sequence[tuple[Result, SavedModel]]
    settings: Mapping[str, object]
    notes: Sequence[str] = ()
    description: Description | None = None
    disclosures: Sequence[str] = ()
    parties: Sequence[tuple[str, str]] = ()
    has_keepers: bool = False


@dataclass(frozen=True)
class LocalReport:
    """One site's exact figures, which no epsilon covers."""

    title: str
    digest: str
    comparison: Comparison
    notes: Sequence[str] = ()
