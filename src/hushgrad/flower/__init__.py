"""The Flower adapter: `mod` for the ClientApp, `Strategy` for the ServerApp."""

import lazy_loader

# A node starts a new process for each message, so it loads nothing of the server's side.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
