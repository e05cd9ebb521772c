"""Under a seed that others know, one more person would change the random draws of all who come after."""

import random
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch


@contextmanager
def secret_seeds(device: torch.device | None = None) -> Iterator[None]:
    """For the global generators of Python, NumPy and PyTorch. Afterwards the caller's own seeds go on."""
    # A model may span several GPUs, and a data set may augment on one.
    generators: list[Any] = [torch.default_generator, *torch.cuda.default_generators]
    if device is not None and device.type not in ("cpu", "cuda"):
        own = getattr(torch, device.type)  # such as `torch.mps`
        generators.append(
            SimpleNamespace(
                get_state=own.get_rng_state, set_state=own.set_rng_state, manual_seed=own.manual_seed
            )
        )
    states = [generator.get_state() for generator in generators]
    of_python, of_numpy = random.getstate(), np.random.get_state(legacy=False)
    for generator in generators:
        generator.manual_seed(secrets.randbits(64))
    random.seed(secrets.randbits(128))
    np.random.seed(np.frombuffer(secrets.token_bytes(16), np.uint32))
    try:
        yield
    finally:
        random.setstate(of_python)
        np.random.set_state(of_numpy)
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def shared_draws() -> Any:
    """The states of the generators from which `vmap` cannot give each person a draw of their own."""
    return random.getstate(), str(np.random.get_state(legacy=False))
