"""The one way that kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast, overload

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile on first use: serial, without the GIL, and cached on disk where a folder is writable."""

    def compiled(plain: Function) -> Function:
        dispatcher = numba.njit(**{"nogil": True, "error_model": "numpy", **options})(plain)
        # With no writable folder numba raises, and the kernel is compiled anew in each process.
        with suppress(RuntimeError):
            dispatcher.enable_caching()
        return cast(Function, dispatcher)

    return compiled if function is None else compiled(function)
