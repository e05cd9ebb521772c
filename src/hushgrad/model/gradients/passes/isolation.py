"""Layers through which one person would reach another: by a batch's statistics, or by what they remember."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from hushgrad.model.gradients.per_person import SetupError
from hushgrad.model.gradients.secret_seeds import secret_seeds

_INSTANCE_NORMS = nn.InstanceNorm1d, nn.InstanceNorm2d, nn.InstanceNorm3d


def check_layers(model: nn.Module) -> None:
    for name, layer in model.named_modules():
        if fault := _fault(layer):
            raise SetupError(f"the layer {name!r} ({type(layer).__name__}) {fault}")


def _fault(layer: Any) -> str | None:
    if hasattr(layer, "has_uninitialized_params") and layer.has_uninitialized_params():
        return "has no weights yet; run the model once on made-up rows"
    if isinstance(layer, nn.Embedding | nn.EmbeddingBag) and layer.max_norm is not None:
        return "rewrites the weights that a person looks up, which the next would see; leave out `max_norm`"
    if not hasattr(layer, "track_running_stats"):
        return None
    if isinstance(layer, _INSTANCE_NORMS):
        mixes = layer.training and layer.track_running_stats
    else:
        mixes = layer.training or layer.running_mean is None
    advice = "use GroupNorm or LayerNorm, or put it in eval mode"
    return f"mixes people, through a batch's statistics; {advice}" if mixes else None


@contextmanager
def fresh_pass(layers: list[nn.Module], device: torch.device) -> Iterator[None]:
    """A pass has its own random draws, and whatever it sets on a layer is forgotten before the next."""
    attributes = [(vars(layer), dict(vars(layer))) for layer in layers]
    try:
        with torch.inference_mode(False), torch.enable_grad(), secret_seeds(device):
            yield
    finally:
        for now, before in attributes:
            now.update(before)
            for name in now.keys() - before.keys() if len(now) > len(before) else ():
                del now[name]


@contextmanager
def refusing_changes(model: nn.Module) -> Iterator[None]:
    """Refuse a model that writes to its buffers or other tensors, and put them back."""
    kept = [
        (f"{prefix}.{name}".lstrip("."), layer, name, tensor, tensor.clone())
        for prefix, layer in model.named_modules()
        for name, tensor in (*layer.named_buffers(recurse=False), *vars(layer).items())
        if isinstance(tensor, Tensor)
        and tensor.layout is torch.strided
        and not (tensor.is_meta or tensor.requires_grad)
    ]
    changed, buffers = [], dict(model.named_buffers(remove_duplicate=False))
    try:
        yield
    finally:
        for path in dict(model.named_buffers(remove_duplicate=False)).keys() - buffers.keys():
            changed.append(path)  # it was None, or not there
            owner, _, name = path.rpartition(".")
            setattr(model.get_submodule(owner), name, None)
        for path, layer, name, tensor, before in kept:
            if not _same(getattr(layer, name, None), before):
                changed.append(path)
                setattr(layer, name, tensor.resize_as_(before).copy_(before))
    if changed:
        raise SetupError(
            f"a pass through the model changes {changed[0]!r}, which would carry one person's rows into the "
            "next one's gradient; put that layer in eval mode, or replace it"
        )


def _same(now: Any, before: Tensor) -> bool:
    if not isinstance(now, Tensor) or now.shape != before.shape:
        return False
    return now.equal(before) or bool(((now == before) | (now.isnan() & before.isnan())).all())
