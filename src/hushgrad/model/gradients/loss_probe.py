"""Refusing a loss that cannot serve for one person at a time."""

import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hushgrad.model.gradients.losses import KeptWeights, Loss
from hushgrad.model.gradients.per_person import SetupError
from hushgrad.model.gradients.rows.case import leaves, mapped

# The probe has at most so many rows, and fewer where they would pass so many values of outputs.
_PROBE_ROWS, _PROBE_VALUES = 16, 2**22
_COMPARES = (
    "`loss` compares rows with each other, as Cox's partial likelihood and ranking losses do, but each "
    "person's gradient must come from their own rows; use a sum or mean of each row's own loss, such as a "
    "discrete-time hazard for survival"
)
_CANCELS = (
    "`loss` divides by the sum of its rows' weights, which cancels the weight of a single row; divide by the "
    "number of rows"
)
_NEEDS_A_BATCH = (
    "`loss` fails on one row at a time: it cannot compare rows with each other, or squeeze away the axis of "
    "rows. PyTorch says: "
)


def check_loss(loss: Loss, example: Any, targets: Tensor, grouped: bool) -> None:
    """Refuse a loss that goes wrong on one row, by trying it on made-up rows: alone, and among others.

    Args:
        loss: A function of outputs and targets.
        example: The model's output for one made-up row.
        targets: Made up, with the real ones' dtype, device and other axes.
        grouped: Whether a person may have several rows, which the loss is then free to combine.
    """
    try:
        probe = _Probe(loss, example, targets)
        fault = _COMPARES if probe.compares(grouped) else None
        fault = fault or (_CANCELS if not grouped and probe.cancels_weights() else None)
    except SetupError as error:
        fault = None if grouped else str(error)
    except Exception:  # The loss rejects made-up rows, or they are too large, so the probe cannot tell.
        return
    if fault:
        raise SetupError(fault)


class _Probe:
    """Compares the output gradients that rows have alone with those that they have in a batch."""

    def __init__(self, loss: Loss, example: Any, targets: Tensor) -> None:
        self._loss, self._like, self._random = loss, targets, torch.Generator().manual_seed(0)
        self._nest, self._example = example, list(filter(_is_output, leaves(example)))
        values = sum(output.numel() for output in self._example)
        self._tolerance = 32 * max(torch.finfo(output.dtype).eps for output in self._example)
        if values > _PROBE_VALUES:
            raise ValueError("a batch of such outputs would take more memory than training does")
        self._rows = min(max(_PROBE_VALUES // values, 2), _PROBE_ROWS)

    def compares(self, grouped: bool) -> bool:
        """Whether being alone takes a row's gradient away, or turns it."""
        # Targets of 0 and 1 suit classes, probabilities, times and events alike.
        targets = torch.randint(2, (self._rows, *self._like.shape[1:]), generator=self._random, device="cpu")
        alone, together = self._gradients(targets)
        lengths, own = together.norm(dim=1), alone.norm(dim=1)
        moved = lengths > 1e-3 * lengths.max()
        kept = own > 1e-3 * lengths
        if grouped:
            return bool(moved.any() and not kept[moved].any())
        return not (kept & ((alone * together).sum(1) > 0.8 * own * lengths))[moved].all()

    def cancels_weights(self) -> bool:
        """Whether a batch scales its rows' gradients by factors that their targets alone decide."""
        classes = max(self._example[0].shape[1:2], default=2)
        labels = torch.arange(self._rows) % (2 if self._like.is_floating_point() else max(classes, 2))
        targets = labels.view(-1, *[1] * (self._like.ndim - 1)).expand(-1, *self._like.shape[1:])
        first, second = (
            together.norm(dim=1) / alone.norm(dim=1)
            for alone, together in map(self._gradients, [targets] * 2)
        )
        known = (first * second).isfinite() & (first * second > 0)
        first, second = first[known], second[known]
        return torch.allclose(first, second, rtol=self._tolerance) and bool(first.max() > 1.05 * first.min())

    def _gradients(self, targets: Tensor) -> tuple[Tensor, Tensor]:
        """At new outputs between 0 and 1, which suit logits and probabilities alike."""
        uniform = partial(torch.rand, self._rows, generator=self._random, device="cpu")
        outputs = [(0.05 + 0.9 * uniform(*like.shape[1:])).to(like) for like in self._example]
        targets = targets.to(self._like).contiguous()

        def gradients(rows: slice) -> Tensor:
            own = [output[rows].detach().requires_grad_() for output in outputs]
            rest = iter(own)
            with KeptWeights():
                loss = self._loss(
                    mapped(lambda leaf: next(rest) if _is_output(leaf) else leaf, self._nest), targets[rows]
                )
            # Through the second term, an output that the loss ignores has a gradient too.
            parts = torch.autograd.grad(
                torch.as_tensor(loss).sum() + 0 * sum(each.sum() for each in own), own
            )
            return torch.cat([part.reshape(len(part), -1) for part in parts], 1).float()

        # PyTorch warns where it broadcasts targets over a batch, which does no harm to a single row.
        with warnings.catch_warnings(action="error"):
            together = gradients(slice(None))
        if not torch.allclose(together, gradients(slice(None))):
            raise ValueError("the loss is random, or not finite")
        try:
            with warnings.catch_warnings(action="ignore"):
                return torch.cat([gradients(slice(row, row + 1)) for row in range(self._rows)]), together
        except Exception as error:
            raise SetupError(f"{_NEEDS_A_BATCH}{error}") from error


def _is_output(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and leaf.is_floating_point() and leaf.ndim > 0
