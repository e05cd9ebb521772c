"""Letting a model ask about its attention mask inside `vmap`, which allows no branch on a person's values."""

from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from hushgrad.model.gradients.losses import keywords


class MaskQuestions(TorchFunctionMode):
    """Answers no to whatever is `asked` of the mask. Anyone for whom that was wrong must pass again, alone.

    transformers asks whether a mask hides nothing, so as to skip it.
    """

    def __init__(self, mask: Tensor) -> None:
        super().__init__()
        self._derived = {id(mask): mask}
        self.asked: list[Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        derived = bool(args) and id(args[0]) in self._derived
        if derived and func is Tensor.__bool__:
            self.asked.append(args[0].reshape(()))
            return False
        result = func(*args, **keywords(func, kwargs))
        if derived and isinstance(result, Tensor) and not result.is_floating_point():
            self._derived[id(result)] = result
        return result
