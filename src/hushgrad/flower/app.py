"""Calling the user's app, with or without letting its failures reach the server."""

from collections.abc import Callable
from logging import ERROR
from typing import TypeAlias

from flwr.app import Message, RecordDict
from flwr.supercore import log

from hushgrad.flower.node import Refusal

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


def run_redacted(app: App, keep_arrays: bool = True) -> RecordDict:
    """Run the app. A failure stays in the node's log, and so does anything that could hold text."""
    try:
        content = run_app(app)
        return RecordDict({**content.metric_records, **(content.array_records if keep_arrays else {})})
    except (Exception, SystemExit) as error:
        log(ERROR, "hushgrad: kept from the server: %s", error)
        return RecordDict()
