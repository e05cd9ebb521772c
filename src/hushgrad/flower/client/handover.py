"""How an app hands people's gradients to the mod. They never enter a record, which Flower could send."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from flwr.app import Message, RecordDict

if TYPE_CHECKING:
    from hushgrad.model.gradients.per_person import PerPerson


class Handed(NamedTuple):
    """People's gradients. A `NumPyClient`'s are `listed`, or are named as in its `module`."""

    gradients: "PerPerson"
    listed: bool = False
    module: Any = None


_handed: ContextVar[list[Handed]] = ContextVar("hushgrad_gradients")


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
    _hand_over(Handed(gradients))
    return Message(RecordDict(), reply_to=message)


def gradient_result(gradients: "PerPerson", model: Any = None) -> tuple[list[Any], int, dict[str, Any]]:
    """The result of a `NumPyClient`'s `fit` under `SecureDP`, in place of trained weights.

    It is to `fit` what `gradient_reply` is to a train function.

    Args:
        gradients: Each person's gradient at the `parameters` that `fit` was given.
        model: The PyTorch module that was given to `person_gradients`. It must hold `parameters`, untrained,
            and they must list its `state_dict()`, its `parameters()` or its trained parameters, in order.
            With no module, each batch of `gradients` is a list in the order of `parameters`.

    Returns:
        No weights, no count of rows and no metrics, for `fit` to return.

    Raises:
        RuntimeError: `fit` does not run inside `hushgrad.flower.mod`.

    Example:
        >>> import numpy as np, hushgrad as hg
        >>> from flwr.client import NumPyClient
        >>> rows = np.ones((500, 3))
        >>> class Client(NumPyClient):
        ...     def fit(self, parameters, config):
        ...         [centre] = parameters
        ...         batch = [centre - rows]
        ...         return hg.flower.gradient_result(hg.PerPerson([batch]))
    """
    _hand_over(Handed(gradients, True, model))
    return [], 0, {}


def _hand_over(gradients: Handed) -> None:
    if (handed := _handed.get(None)) is None:
        raise RuntimeError("gradients can be handed over only in training, with hushgrad.flower.mod in mods")
    handed[:] = [gradients]


@contextmanager
def receiving_gradients() -> Iterator[list[Handed]]:
    """A list that holds the gradients, if the app hands any over within the block."""
    token = _handed.set([])
    try:
        yield _handed.get()
    finally:
        _handed.reset(token)
