"""Which of the user's columns go to the model, and which to the loss."""

from collections.abc import Callable
from typing import Any

from hushgrad.model.gradients.per_person import SetupError
from hushgrad.model.gradients.rows.case import LABELS, MASK, Case

# Turns inputs and targets as the user has them into what the model and the loss are given.
Arrange = Callable[[Any, Any], Case]
# Hugging Face's data sets call their labels so.
_LABEL = "label"


def arranger(parameters: list[str], own_loss: bool) -> Arrange:
    """Labels go to the model if it computes its `own_loss`. `parameters` are those of its `forward`."""

    def arrange(inputs: Any, targets: Any) -> Case:
        if type(inputs) in (tuple, list):
            inputs = tuple(inputs)
            if (
                targets is None
                and len(inputs) > 1
                and (not own_loss or (len(inputs) == 2 and isinstance(inputs[0], dict)))
            ):
                inputs, targets = inputs[0] if len(inputs) == 2 else inputs[:-1], inputs[-1]
        if type(inputs) is tuple and MASK in parameters[: len(inputs)] and len(inputs) <= len(parameters):
            inputs = dict(zip(parameters, inputs, strict=False))
        wanted = targets is None and (LABELS in parameters or not own_loss)
        if wanted and isinstance(inputs, dict) and LABELS not in inputs:
            inputs = {LABELS if name == _LABEL else name: each for name, each in inputs.items()}
        if own_loss and targets is not None:
            if not isinstance(inputs, dict) and LABELS in parameters:
                inputs = dict(zip(parameters, inputs if type(inputs) is tuple else [inputs], strict=False))
            if not isinstance(inputs, dict):
                raise SetupError("with no `loss`, put the targets among the `inputs` that the model takes")
            return Case(inputs | {LABELS: targets}, None)
        if not own_loss and targets is None:
            if not (isinstance(inputs, dict) and LABELS in inputs):
                raise SetupError(
                    f"`loss` needs `targets`: give them, or end a tuple with them, or name them {LABELS!r}"
                )
            return Case({name: each for name, each in inputs.items() if name != LABELS}, inputs[LABELS])
        return Case(inputs, targets)

    return arrange
