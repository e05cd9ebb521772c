"""Calling the user's app, with or without letting its failures reach the server."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging import ERROR
from typing import TypeAlias

from flwr.app import Message, RecordDict
from flwr.common import log

from hushgrad.flower.client.node_config import SEE_LOG, Refusal

App: TypeAlias = Callable[[], Message]


def run_app(app: App) -> RecordDict:
    """Run the app. Its failures reach the server, as they do without the mod."""
    try:
        reply = app()
    except Exception as error:
        log(ERROR, "hushgrad: the app raised an exception", exc_info=True)
        raise Refusal(f"the app raised {type(error).__name__}: {error}") from error
    if reply.has_error():
        raise Refusal(f"the app failed: {reply.error.reason}")
    return reply.content


@contextmanager
def redacting(kinds: tuple[type[BaseException], ...] = (Exception, SystemExit)) -> Iterator[None]:
    """Tell the server that the block failed, and only the log why: an error's text can hold data."""
    try:
        yield
    except kinds as error:
        log(ERROR, "hushgrad: kept from the server: %s", error)
        raise Refusal(f"the app failed, or its reply cannot be used; {SEE_LOG}") from None
