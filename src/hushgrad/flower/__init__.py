"""The Flower adapter: `mod` for the ClientApp, `Strategy` for the ServerApp."""

from typing import TYPE_CHECKING

from hushgrad.flower.client import mod

if TYPE_CHECKING:
    from hushgrad.flower.strategy import Strategy
else:
    # A node starts a new process for each message, so it loads nothing of the server's side.
    def __getattr__(name: str) -> object:
        if name != "Strategy":
            raise AttributeError(f"module 'hushgrad.flower' has no attribute {name!r}")
        from hushgrad.flower.strategy import Strategy

        return Strategy


__all__ = ["Strategy", "mod"]
