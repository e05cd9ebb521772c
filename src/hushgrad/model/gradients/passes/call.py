"""From one person's rows to their loss."""

import inspect
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

from torch import Tensor, nn

from hushgrad.model.gradients.losses import KeptWeights, Loss
from hushgrad.model.gradients.rows.case import Case


class Call:
    """`parameters` are the names of the model's positional arguments."""

    def __init__(self, model: nn.Module, loss: Loss | None) -> None:
        self._model, self.loss = model, loss
        try:
            taken = list(inspect.signature(model.forward).parameters.values())
        except ValueError:  # TorchScript's traces show none
            taken = []
        self.parameters = [each.name for each in taken if each.kind is each.POSITIONAL_OR_KEYWORD]
        self._takes_one = len(taken) == len(self.parameters) == 1
        # Watching every step of a model costs time, so it stops once a trial finds no class weights there.
        self.weights_inside = loss is None

    def outputs(self, inputs: Any) -> Any:
        """A dict gives the model's keywords and a tuple its arguments, unless the model takes them whole."""
        if isinstance(inputs, dict) and not (self._takes_one and list(inputs) != self.parameters):
            return self._model(**inputs)
        if type(inputs) is tuple and not (self._takes_one and len(inputs) > 1):
            return self._model(*inputs)
        return self._model(inputs)

    def __call__(self, case: Case) -> Tensor:
        with KeptWeights() if self.weights_inside else nullcontext():
            outputs = self.outputs(case.inputs)
        if self.loss is not None:
            with KeptWeights():
                given = self.loss(outputs, case.targets)
            if not isinstance(given, Tensor):
                raise TypeError(
                    f"`loss` must return a tensor that has a gradient, not a {type(given).__name__}"
                )
            return given.sum()
        own = outputs.get("loss") if isinstance(outputs, Mapping) else getattr(outputs, "loss", outputs)
        if not isinstance(own, Tensor) or (own is outputs and own.ndim):
            raise TypeError(
                "`loss` is None, but the model returns no loss; give it `labels`, or give a `loss`"
            )
        return own.sum()
