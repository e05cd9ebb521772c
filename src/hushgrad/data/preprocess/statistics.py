"""What a model must know of the data before it can be trained."""

from msgspec import Struct

from hushgrad.data.preprocess.columns import Column
from hushgrad.data.preprocess.pixels import Pixels


class Statistics(Struct, frozen=True, kw_only=True):
    """Each column's centre and scale, or its categories and their shares. Outcomes are among the columns.

    Attributes:
        columns: By their names in the schema. A hashed category with no bucket has a width of 0.
        people: How many people they rest on, if that is known.
        pixels: How images are scaled.
    """

    columns: dict[str, Column]
    people: float | None = None
    pixels: Pixels | None = None
