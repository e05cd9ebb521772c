"""Small, confidential and private federated-learning updates."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hushgrad.broadcast import Broadcaster as Broadcaster
    from hushgrad.broadcast import Replica as Replica
    from hushgrad.codecs.base import Codec as Codec
    from hushgrad.codecs.multilevel import Multilevel as Multilevel
    from hushgrad.codecs.plain import Plain as Plain
    from hushgrad.codecs.private import Private as Private
    from hushgrad.codecs.sqsgd import SqSGD as SqSGD
    from hushgrad.codecs.ternary import Ternary as Ternary
    from hushgrad.errors import BudgetExceeded as BudgetExceeded
    from hushgrad.errors import ChannelError as ChannelError
    from hushgrad.errors import DataError as DataError
    from hushgrad.errors import HushgradError as HushgradError
    from hushgrad.errors import MessageError as MessageError
    from hushgrad.errors import StateError as StateError
    from hushgrad.errors import UpdateError as UpdateError
    from hushgrad.receiver import Receiver as Receiver
    from hushgrad.round import Round as Round
    from hushgrad.sender import Sender as Sender
    from hushgrad.threads import set_threads as set_threads
    from hushgrad.transport.keys import PublicKey as PublicKey
    from hushgrad.transport.keys import SecretKey as SecretKey
    from hushgrad.weights import add as add
    from hushgrad.weights import subtract as subtract
else:
    # Names load on first use, so that a process pays only for the codec that it runs.
    _EXPORTS = {
        "broadcast": "Broadcaster Replica",
        "codecs.base": "Codec",
        "codecs.multilevel": "Multilevel",
        "codecs.plain": "Plain",
        "codecs.private": "Private",
        "codecs.sqsgd": "SqSGD",
        "codecs.ternary": "Ternary",
        "errors": "BudgetExceeded ChannelError DataError HushgradError MessageError StateError UpdateError",
        "receiver": "Receiver",
        "round": "Round",
        "sender": "Sender",
        "threads": "set_threads",
        "transport.keys": "PublicKey SecretKey",
        "weights": "add subtract",
    }
    _HOMES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name == "flower":
            return import_module("hushgrad.flower")
        if name not in _HOMES:
            raise AttributeError(f"module 'hushgrad' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"hushgrad.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
