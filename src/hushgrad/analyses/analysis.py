"""The seam between an analysis and the parties that run it.

An analysis is a fixed list of steps. In each, the coordinator sends its findings so far, every site answers
the question that follows from them, and the coordinator draws new findings from the sum of the answers.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar, Generic, Self, TypeAlias, TypeVar

import numpy as np
import polars as pl
from msgspec import Meta, Struct, structs

from hushgrad.analyses.follow_up import FollowUp
from hushgrad.analyses.sections import Block
from hushgrad.base.buffers import F64, I64, Array
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows
from hushgrad.data.schema.schema import Schema
from hushgrad.data.site_data import People, SiteData
from hushgrad.model.weights.layout import Layout

Weights: TypeAlias = dict[str, Array]
# A client, its update, and the update's weight in the mean.
Answers: TypeAlias = Iterator[tuple[int, Any, float]]


@dataclass(frozen=True, kw_only=True)
class Context:
    """What an analysis knows of its study before any sum.

    Attributes:
        schema: The study's columns.
        sites: The sites' names. A site is known by its index here.
        epsilon: The whole study's, of which this analysis has a share. None if no noise is added.
        delta: Likewise.
        share: This analysis's share of the budget, from 0 to 1.
        local: Whether each client adds all of its noise alone, which only `train` offers.
        per_row: Whether each client is one person, likewise.
        compressed: Whether updates to a model are to be compressed, which takes gradient descent.
        outcomes: The columns that any of the study's analyses has as its outcome, time or event.
    """

    schema: Schema
    sites: tuple[str, ...]
    epsilon: float | None
    delta: float = 1e-6
    share: float = 1.0
    local: bool = False
    per_row: bool = False
    compressed: bool = False
    outcomes: frozenset[str] = frozenset()

    @property
    def private(self) -> bool:
        return self.epsilon is not None

    @property
    def shares_noise(self) -> bool:
        """Whether there is noise, of which each site adds its part to a secure sum."""
        return self.private and not self.local


class Settings(
    Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True, tag_field="kind"
):
    """The lines of one `[[analyses]]` table. A subclass adds its own, and has its kind as its `tag`.

    Attributes:
        name: That of its CSV file and its section of the report. By default, its kind.
        share: Its part of the budget, relative to the other analyses' shares.
    """

    name: Annotated[str, Meta(pattern=r"\A\w[\w -]{0,59}\Z")] | None = None
    share: Annotated[float, Meta(ge=0.001, le=1000)] | None = None

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def outcomes(self) -> Sequence[str]:
        """The columns that it has as its outcome, time or event, which no prediction takes unasked."""
        return ()


class Findings(Struct, frozen=True, kw_only=True):
    """All that the coordinator knows of an analysis so far. A subclass gives every field a default.

    Fields may be anything that msgspec encodes, and `np.ndarray`. Findings are stored after each step and
    sent to the sites, so they may come from a dishonest coordinator.
    """

    def for_sites(self) -> Self:
        """Without what only the coordinator needs. Keep the results: every party's report is made of this."""
        return self


class ModelFindings(Findings, frozen=True, kw_only=True):
    """The findings of an analysis whose steps train a model."""

    weights: dict[str, np.ndarray] = {}


class Question(ABC):
    """What a step asks of every site. Most analyses need only its subclass `Query`.

    Attributes:
        layout: The tensors of an answer.
        norm: The most that one person adds to them. Under an epsilon, anything longer is cut to it.
    """

    layout: Layout
    norm: float

    @abstractmethod
    def answers(self, rows: Rows, clients: Mapping[int, I64], context: Context) -> Answers:
        """What each client sends, given the indices of its own among `rows`."""


@dataclass(frozen=True)
class Total:
    """The sum of the sites' answers to one question.

    Attributes:
        tensors: The sum, in the question's layout.
        deviation: That of the independent Gaussian noise in each value. It is 0 without an epsilon.
        weight: The sum of the answers' weights, or under shared noise a rough count of the people.
        sites: The indices of the sites that answered.
    """

    tensors: Weights
    deviation: float
    weight: float = 0.0
    sites: tuple[int, ...] = ()

    @property
    def values(self) -> F64:
        """The sum of a `Query`'s vectors."""
        return self.tensors["sums"]


F = TypeVar("F", bound=Findings)
S = TypeVar("S", bound=Settings)


@dataclass(frozen=True, kw_only=True)
class Step(Generic[F]):
    """One secure sum.

    Attributes:
        leaves: What leaves a site, for the report: "How many people have each outcome".
        ask: Gives the question, or None to skip the step. Both sides call it, and it sees no row. It raises
            ValueError for findings that the study file cannot imply.
        conclude: Gives the next findings. It runs at the coordinator.
        spend: Its part of the analysis's budget. The noise's variance falls in proportion.
        people: Whom it sums over. Steps over all people share an exchange with those of other analyses,
            and have the same sites from first to last.
        trains: Whether the answers are updates to the weights of `ModelFindings`, which may be compressed.
        by_site: Whether the sum shows the coordinator each site's own part. Any site may then be absent.
    """

    leaves: str
    ask: Callable[[F], Question | None]
    conclude: Callable[[F, Total], F]
    spend: int = 1
    people: People = "all"
    trains: bool = False
    by_site: bool = False

    def within(self, name: str) -> "Step[Any]":
        """As a step of a larger analysis, which keeps these findings in its field `name`."""

        def conclude(outer: Any, total: Total) -> Any:
            return structs.replace(outer, **{name: self.conclude(getattr(outer, name), total)})

        return replace(self, ask=lambda outer: self.ask(getattr(outer, name)), conclude=conclude)


@dataclass(frozen=True, kw_only=True)
class LocalResults:
    """What a site makes of the joint findings and its exact rows. No epsilon covers it, so it stays there.

    Attributes:
        warnings: Signs that this site disagrees with the others. They come first in its output.
        advice: Other sentences for its terminal.
        section: Its part of the site's own report.
        files: More files, by name.
        figures: Plain values for JSON.
    """

    warnings: Sequence[str] = ()
    advice: Sequence[str] = ()
    section: Sequence[Block] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)
    figures: Mapping[str, Any] = field(default_factory=dict)


class Analysis(ABC, Generic[S, F]):
    """One kind of analysis. Its constructor raises ValueError for settings that do not fit the schema.

    Args:
        settings: Its lines in the study file.
        context: The rest of the study.

    Attributes:
        follow_up: The time to an event that it reads, if any, which is checked before a site joins.
    """

    settings_type: ClassVar[type[Settings]]
    findings_type: ClassVar[type[Findings]]
    usual_share: ClassVar[float] = 1.0
    follow_up: FollowUp | None = None

    def __init__(self, settings: S, context: Context) -> None:
        self.settings, self.context = settings, context
        self.name = settings.name or settings.kind

    @classmethod
    def drafted(cls, schema: Schema, label: str | None, event: str | None) -> Settings:
        """The settings that `study new` writes. With an `event`, the label is a time."""
        raise ValueError("this kind of analysis cannot be drafted; add its lines to the study file")

    @abstractmethod
    def purpose(self) -> str:
        """One sentence on what it finds out."""

    @abstractmethod
    def steps(self) -> Sequence[Step[F]]:
        """They follow from the settings and the context alone."""

    @abstractmethod
    def table(self, findings: F) -> pl.DataFrame:
        """The results, for NAME.csv."""

    @abstractmethod
    def section(self, findings: F) -> Sequence[Block]:
        """Its part of the report."""

    def start(self) -> F:
        """The findings before the first step."""
        return self.findings_type()  # type: ignore[return-value]

    def methods(self, findings: F) -> str:
        """Its sentences in the report's methods paragraph: everything that it did to the data."""
        return ""

    def summary(self, findings: F) -> Sequence[str]:
        """A few lines for a terminal."""
        return ()

    def figures(self, findings: F) -> Mapping[str, Any]:
        """Plain values for the top level of a study's JSON."""
        return {}

    def files(self, findings: F) -> Mapping[str, bytes]:
        """More files for every party, by name."""
        return {}

    def forecast(self, people: int, deviation: Callable[[Step[F]], float]) -> Sequence[str]:
        """What so many people can expect under an epsilon, given each step's noise for a norm of 1."""
        return ()

    def check_rows(self, rows: Rows) -> Sequence[str]:
        """Say whom of a site's rows it leaves out, and why. Raises DataError if they plainly do not fit."""
        return ()

    def column_statistics(self, findings: F) -> Statistics | None:
        """Any that it found over all sites, against which each site holds its own columns."""
        return None

    def at_site(self, findings: F, data: SiteData) -> LocalResults:
        """What one site learns for itself at the end."""
        return LocalResults()
