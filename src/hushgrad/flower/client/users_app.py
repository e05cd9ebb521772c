"""Calling the user's app, with or without letting its failures reach the server."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging import ERROR
from traceback import walk_tb
from typing import TypeAlias

from flwr.app import Message, RecordDict
from flwr.common import log

from hushgrad.flower.client.node_config import SEE_LOG, Refusal
from hushgrad.model.gradients.per_person import SetupError

App: TypeAlias = Callable[[], Message]
# The wrong types that data can cause: a metric of None, and a list of both integers and floats.
_BY_DATA = re.compile("NoneType|values in a list")


class CodeFault(Refusal):
    """A fault in the app's code, and not in its data. Even a private node refuses openly, at no cost."""

    def __init__(self, fault: str, cause: object = None) -> None:
        """`fault` goes to the server, so it is fixed text. `cause` goes to the log alone."""
        super().__init__(f"{fault}; {SEE_LOG}" if cause else fault)
        if cause:
            log(ERROR, "hushgrad: kept from the server: %s", cause)


class NoReply(Refusal):
    """The app returned None, as one does that lacks a `return`, or that has caught a failure."""


def run_app(app: App) -> RecordDict:
    """Run the app. Its failures reach the server, as they do without the mod."""
    try:
        reply = app()
    except Exception as error:
        log(ERROR, "hushgrad: the app raised an exception", exc_info=True)
        if isinstance(error, SetupError):
            raise CodeFault("the app's model or loss cannot give per-sample gradients", error) from None
        if isinstance(error, TypeError) and _raised_by_flower(error):
            if "'NoneType' has no len" in str(error):
                raise NoReply("the app returned no result") from None
            if not _BY_DATA.search(str(error)):
                raise CodeFault("the app gave Flower a value of the wrong type", error) from None
        raise Refusal(f"the app raised {type(error).__name__}: {error}") from error
    if reply is None:
        raise NoReply("the app returned no reply")
    if not isinstance(reply, Message):
        raise CodeFault("the app's reply is of the wrong type", f"it is a {type(reply).__name__}, no Message")
    if reply.has_error():
        raise Refusal(f"the app failed: {reply.error.reason}")
    return reply.content


def _raised_by_flower(error: Exception) -> bool:
    *_, (frame, _) = walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith("flwr.")


@contextmanager
def redacting(kinds: tuple[type[BaseException], ...] = (Exception, SystemExit)) -> Iterator[None]:
    """Tell the server that the block failed, and only the log why: an error's text can hold data."""
    try:
        yield
    except kinds as error:
        log(ERROR, "hushgrad: kept from the server: %s", error)
        raise Refusal(f"the app failed, or its reply cannot be used; {SEE_LOG}") from None
