"""The networks that users can name. PyTorch loads only for one that needs it."""

import math

from hushgrad.analyses.sgd.networks.dense import Dense
from hushgrad.analyses.sgd.networks.network import Network, Objective

DENSE_MODELS, IMAGE_MODELS = ("linear", "mlp"), ("lenet", "cnn")


def network_named(
    name: str, shape: tuple[int, ...], objective: Objective, seed: int = 0, rowwise: bool = False
) -> Network:
    """A built-in model or MODULE:FACTORY. A dense one that is `rowwise` treats each row alike to the bit."""
    if name in DENSE_MODELS:
        return Dense(name, math.prod(shape), objective, seed, rowwise)
    from hushgrad.analyses.sgd.networks.torch_network import TorchNetwork

    return TorchNetwork(name, shape, objective, seed)
