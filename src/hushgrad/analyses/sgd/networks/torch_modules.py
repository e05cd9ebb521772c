"""The PyTorch modules that `hushgrad train` builds: lenet, cnn, or the user's own MODULE:FACTORY."""

import inspect
import math
import pkgutil
import sys
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn

from hushgrad.analyses.sgd.networks.network import CNN_PIXELS

Shape = tuple[int, ...]


def lenet(shape: Shape, classes: int) -> nn.Module:
    """LeNet-5 with ReLU and max pooling: 61,706 values for MNIST."""
    if len(shape) != 3 or min(shape[1:]) < 12:
        raise ValueError(
            f"lenet needs images of at least 12x12 pixels, but a row of this data has shape {shape}; "
            "use `model=linear` or mlp"
        )
    channels, height, width = shape
    return _stack(
        image=nn.Unflatten(1, shape),
        conv1=nn.Conv2d(channels, 6, 5, padding=2),
        pool1=nn.MaxPool2d(2),
        relu1=nn.ReLU(),
        conv2=nn.Conv2d(6, 16, 5),
        pool2=nn.MaxPool2d(2),
        relu2=nn.ReLU(),
        flatten=nn.Flatten(),
        dense1=nn.Linear(16 * ((height // 2 - 4) // 2) * ((width // 2 - 4) // 2), 120),
        relu3=nn.ReLU(),
        dense2=nn.Linear(120, 84),
        relu4=nn.ReLU(),
        output=nn.Linear(84, classes),
    )


def cnn(shape: Shape, classes: int) -> nn.Module:
    """Small, and with tanh, whose bounded values lose less to clipping: 26,010 values for MNIST.

    The design is that of Papernot et al., "Tempered sigmoid activations for deep learning with
    differential privacy" (2021).
    """
    if len(shape) != 3 or min(shape[1:]) < CNN_PIXELS:
        raise ValueError(
            f"cnn needs images of at least {CNN_PIXELS}x{CNN_PIXELS} pixels, but a row of this data has "
            f"shape {shape}; use `model=linear` or mlp"
        )
    height, width = ((side // 2 - 5) // 2 for side in shape[1:])
    return _stack(
        image=nn.Unflatten(1, shape),
        conv1=nn.Conv2d(shape[0], 16, 8, stride=2, padding=3),
        pool1=nn.MaxPool2d(2, stride=1),
        tanh1=nn.Tanh(),
        conv2=nn.Conv2d(16, 32, 4, stride=2),
        pool2=nn.MaxPool2d(2, stride=1),
        tanh2=nn.Tanh(),
        flatten=nn.Flatten(),
        dense=nn.Linear(32 * height * width, 32),
        tanh3=nn.Tanh(),
        output=nn.Linear(32, classes),
    )


def build_model(name: str, shape: Shape, classes: int, seed: int = 0) -> nn.Module:
    """A model that maps a batch of flat rows to one score for each class.

    `shape` is `(features,)`, or `(channels, height, width)` for images.
    `seed` fixes its start, and leaves PyTorch's global generator as it was.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        built_in = {"lenet": lenet, "cnn": cnn}.get(name)
        return built_in(shape, classes) if built_in else _users_model(name, shape, classes)


def _stack(**layers: nn.Module) -> nn.Module:
    return nn.Sequential(OrderedDict(layers))


def _users_model(name: str, shape: Shape, classes: int) -> nn.Module:
    factory = _import_factory(name)
    try:
        model = factory(*_arguments_for(factory, math.prod(shape), classes))
    except Exception as error:
        raise ValueError(f"{name} failed to build a model: {type(error).__name__}: {error}") from error
    if not isinstance(model, nn.Module):
        raise ValueError(f"{name} returned {type(model).__name__}, not a torch.nn.Module")
    misfit = _misfit(model, shape, classes)
    if len(shape) > 1 and not misfit:
        # The model takes images, and rows arrive flat. A hook keeps the names of its tensors.
        model.register_forward_pre_hook(lambda _, inputs: (inputs[0].unflatten(1, shape),))
    elif misfit and _misfit(model, (math.prod(shape),), classes):
        raise ValueError(f"{name} does not fit this data: {misfit}")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ValueError(f"{name} has no parameter to train")
    return model


def _import_factory(name: str) -> Callable[..., object]:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        factory: Callable[..., object] = pkgutil.resolve_name(name)
    except Exception as error:
        raise ValueError(f"cannot import the model {name}: {type(error).__name__}: {error}") from error
    return factory


def _arguments_for(factory: Callable[..., object], features: int, classes: int) -> tuple[int, ...]:
    """A factory takes `(features, classes)`, or nothing."""
    try:
        inspect.signature(factory).bind()
    except TypeError:
        return features, classes
    return ()


def _misfit(model: nn.Module, shape: Shape, classes: int) -> str | None:
    """Why the model cannot score a batch of rows of this shape, or None if it can."""
    batch = torch.zeros(2, *shape)
    try:
        with torch.no_grad():
            scores = model.eval()(batch)
    except Exception as error:
        return f"a float32 batch of shape {tuple(batch.shape)} raised {type(error).__name__}: {error}"
    got = tuple(scores.shape) if isinstance(scores, torch.Tensor) else type(scores).__name__
    if got != (2, classes):
        return f"2 rows and {classes} classes need scores of shape (2, {classes}), but it returned {got}"
    return None
