"""How an app hands people's gradients to the mod. They never enter a record, which Flower could send."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from flwr.app import Message, RecordDict

if TYPE_CHECKING:
    from hushgrad.model.gradients.per_person import PerPerson

_handed: ContextVar[list["PerPerson"]] = ContextVar("hushgrad_gradients")


def gradient_reply(message: Message, gradients: "PerPerson") -> Message:
    """The reply of a train function under `SecureDP`, in place of trained weights.

    The mod samples, clips and adds up the gradients, and adds the node's share of noise. The server's
    `Strategy` needs a `learning_rate`.

    Args:
        message: The request that the train function was given.
        gradients: Each person's gradient at the weights in `message`, as `person_gradients` makes them.

    Returns:
        An empty reply, for the train function to return.

    Raises:
        RuntimeError: The function does not run inside `hushgrad.flower.mod`, or not in training.

    Example:
        >>> import numpy as np, hushgrad as hg
        >>> from flwr.clientapp import ClientApp
        >>> app, rows = ClientApp(mods=[hg.flower.mod]), np.ones((500, 3))
        >>> @app.train()
        ... def train(message, context):
        ...     centre = message.content["arrays"]["centre"].numpy()
        ...     return hg.flower.gradient_reply(message, hg.PerPerson({"centre": centre - rows}))
    """
    if (handed := _handed.get(None)) is None:
        raise RuntimeError("gradient_reply works only in a train function, with hushgrad.flower.mod in mods")
    handed[:] = [gradients]
    return Message(RecordDict(), reply_to=message)


@contextmanager
def receiving_gradients() -> Iterator[list["PerPerson"]]:
    """A list that holds the gradients, if the app hands any over within the block."""
    token = _handed.set([])
    try:
        yield _handed.get()
    finally:
        _handed.reset(token)
