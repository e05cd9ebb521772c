"""The sum of people's losses, where each is worked out from that person's rows alone."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.func import vmap
from torch.nn import functional

from hushgrad.model.layers import is_unaltered

Loss = Callable[[Any, Any], Any]

_FUNCTIONS: dict[type, Loss] = {
    nn.CrossEntropyLoss: functional.cross_entropy,
    nn.BCEWithLogitsLoss: functional.binary_cross_entropy_with_logits,
    nn.MSELoss: functional.mse_loss,
}
_DEFAULTS = {
    "reduction": "mean",
    "weight": None,
    "pos_weight": None,
    "label_smoothing": 0,
    "ignore_index": -100,
}


def summed_loss(loss: Loss, outputs: Any, targets: Tensor) -> Any:
    """The first two axes of `outputs` and `targets` are the people and their rows.

    `vmap` serves any loss, but costs more than a small model does. So the usual losses go around it.
    """
    function: Any = _plain_function(loss)
    if function is functional.cross_entropy:
        if outputs.ndim == 3 and outputs.shape[1] == 1:
            return function(outputs.squeeze(1), targets.squeeze(1), reduction="sum")
    elif function and outputs.shape == targets.shape:
        return function(outputs, targets, reduction="sum") / outputs[0].numel()
    return vmap(loss, in_dims=(0, 0), randomness="different")(outputs, targets).sum()


def _plain_function(loss: Any) -> Loss | None:
    """The known function that this loss is, with its default settings."""
    if type(loss) not in _FUNCTIONS:
        return loss if loss in _FUNCTIONS.values() else None
    settings = vars(loss) | loss._buffers
    usual = all(
        settings.get(name) is None or (default is not None and settings[name] == default)
        for name, default in _DEFAULTS.items()
    )
    return _FUNCTIONS[type(loss)] if usual and is_unaltered(loss) else None
