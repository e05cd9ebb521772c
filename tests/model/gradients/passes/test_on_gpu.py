"""The guards for a GPU, as far as a processor can show them. They need only a device's name."""

import warnings

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from hushgrad.model.gradients.passes.on_gpu import in_fixed_order, rehearsing

GPU = torch.device("cuda")


class Touches(TorchDispatchMode):
    """Counts the operators that write to a tensor itself."""

    def __init__(self, tensor):
        super().__init__()
        self.tensor, self.count = tensor, 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += func.name().endswith("_") and args[0] is self.tensor
        return func(*args, **kwargs or {})


def test_a_bad_index_fails_on_a_copy_and_a_good_one_acts_once():
    total, one, good, bad = torch.zeros(2), torch.ones(1), torch.tensor([1]), torch.tensor([2])
    with Touches(total) as touches, rehearsing(GPU):
        total.index_add_(0, good, one)
        with pytest.raises((IndexError, RuntimeError)):
            total.index_add_(0, bad, one)
    assert (touches.count, total.tolist()) == (1, [0, 1])


def test_an_operator_with_no_fixed_order_raises_and_the_callers_settings_return(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    with warnings.catch_warnings(action="ignore"), pytest.raises(UserWarning), in_fixed_order(GPU):
        assert not torch.backends.cudnn.benchmark
        torch.zeros(2).put_(torch.tensor([0, 0]), torch.ones(2))
    assert torch.backends.cudnn.benchmark and not torch.are_deterministic_algorithms_enabled()
