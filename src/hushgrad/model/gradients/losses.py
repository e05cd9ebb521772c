"""Making a batch's loss serve for one person at a time."""

from collections.abc import Callable
from inspect import currentframe
from traceback import walk_stack
from typing import Any

from torch.nn import functional
from torch.overrides import TorchFunctionMode

Loss = Callable[[Any, Any], Any]

# Their mean divides by the sum of the weights. Other losses divide by the number of terms.
_CLASS_WEIGHTED = functional.cross_entropy, functional.nll_loss
_TERM_WEIGHTED = functional.mse_loss, functional.l1_loss


def keywords(func: Any, kwargs: Any) -> dict[str, Any]:
    """Those of a call that a `TorchFunctionMode` was handed, with the one that PyTorch leaves out."""
    options: dict[str, Any] = kwargs or {}
    if func is functional.l1_loss and "weight" not in options:
        call = next(frame for frame, _ in walk_stack(currentframe()) if frame.f_code is func.__code__)
        options |= {"weight": call.f_locals["weight"]} if "weight" in call.f_locals else {}
    return options


class KeptWeights(TorchFunctionMode):
    """Over one row, a mean that divides by the weights would cancel them. Here it divides by the terms."""

    needed = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = keywords(func, kwargs)
        weighted = options.get("weight") is not None and options.get("reduction") == "mean"
        if not (weighted and func in _CLASS_WEIGHTED + _TERM_WEIGHTED):
            return func(*args, **options)
        self.needed = True
        terms, targets = func(*args, **options | {"reduction": "none"}), args[1]
        if targets.is_floating_point() or func in _TERM_WEIGHTED:
            return terms.mean()
        return terms.sum() / (targets != options["ignore_index"]).sum().clamp(min=1)
