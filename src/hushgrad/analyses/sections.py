"""What an analysis puts in a report. All text stays text: none of it is read as HTML."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")


@dataclass(frozen=True)
class Heading:
    """The title of a part of the analysis's section."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """A `warning` stands out."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Bullets:
    """A list of sentences."""

    lines: Sequence[str]


@dataclass(frozen=True)
class Table:
    """The first `labels` columns hold words, and the others figures. A row of one cell heads those below it.

    A table with a `title` is numbered.
    """

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    note: str = ""
    labels: int = 1


@dataclass(frozen=True)
class Figure:
    """`draw` is given an empty matplotlib figure of this size in inches. Figures are numbered."""

    title: str
    draw: Callable[[Any], None]
    note: str = ""
    size: tuple[float, float] = (5.4, 3.1)


Block: TypeAlias = Heading | Paragraph | Bullets | Table | Figure


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]
