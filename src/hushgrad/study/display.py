"""How a party shows what is going on."""

from typing import Protocol


class Display(Protocol):
    def advance(self, done: int, total: int) -> None:
        """So many of the study's steps are done."""

    def tell(self, text: str) -> None:
        """A sentence for the party's own staff, such as whom it waits for."""
