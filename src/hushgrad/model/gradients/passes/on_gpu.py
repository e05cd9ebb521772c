"""What a GPU does otherwise than a processor: it ends at a bad index, and may add terms in any order."""

import re
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from hushgrad.model.gradients.rows.case import mapped

# The operators whose kernels assert a range for their indices, labels or probabilities.
_ASSERTING = re.compile("embedding|index|gather|scatter|take|loss|cross_entropy|multinomial|assert")


def rehearsing(device: torch.device) -> AbstractContextManager[Any]:
    """For made-up values. One that is out of range would end all use of the GPU in this process."""
    return _Rehearsal() if device.type == "cuda" else nullcontext()  # type: ignore[no-untyped-call]


class _Rehearsal(TorchDispatchMode):  # type: ignore[no-untyped-call]
    """Runs each operator that may assert on the processor first, where it raises an ordinary exception."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if func.namespace == "aten" and _ASSERTING.search(name := func.name()) and "backward" not in name:
            copies, own = mapped(_on_processor, (args, options))
            with suppress(NotImplementedError):
                func(*copies, **own)
        return func(*args, **options)


def _on_processor(leaf: Any) -> Any:
    return leaf.to("cpu", copy=True) if isinstance(leaf, Tensor) else leaf


@contextmanager
def in_fixed_order(device: torch.device) -> Iterator[None]:
    """For a block, whose people's values could sway the order in which threads finish.

    An operator that has no deterministic kernel raises. That fails the block's trial, so people pass alone.
    """
    if device.type != "cuda":
        yield
        return
    cudnn: Any = torch.backends.cudnn
    timed, ordered = cudnn.benchmark, torch.are_deterministic_algorithms_enabled()
    lenient = torch.is_deterministic_algorithms_warn_only_enabled()
    with warnings.catch_warnings():
        # Older releases also object to cuBLAS, which varies only between several streams.
        warnings.filterwarnings("ignore", "Deterministic behavior was enabled")
        warnings.filterwarnings("error", ".* does not have a deterministic implementation")
        cudnn.benchmark = False
        torch.use_deterministic_algorithms(True, warn_only=True)
        try:
            yield
        finally:
            cudnn.benchmark = timed
            torch.use_deterministic_algorithms(ordered, warn_only=lenient)
