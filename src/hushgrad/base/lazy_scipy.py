"""SciPy's functions, each imported at its first call. That takes longer than predicting a row does."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

# Any other name is one of `scipy.special`.
_HOMES = {
    "fft": ("dct", "idct", "next_fast_len"),
    "ndimage": ("uniform_filter1d",),
    "optimize": ("isotonic_regression",),
    "sparse.csgraph": ("dijkstra",),
}


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_"):
        raise AttributeError(name)
    return lambda *arguments, **keywords: _function(name)(*arguments, **keywords)


@cache
def _function(name: str) -> Any:
    home = next((module for module, names in _HOMES.items() if name in names), "special")
    return getattr(import_module(f"scipy.{home}"), name)
