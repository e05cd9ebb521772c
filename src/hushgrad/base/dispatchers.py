"""What numba makes of a kernel. Only `jit` imports this, once a kernel is called."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import caching, event

from hushgrad.base.compiling import announce_compile

# No kernel is passed as a value, so none needs the C wrapper that takes time to compile.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


class _ForgivingCache(caching.FunctionCache):  # type: ignore[misc]
    """numba's cache on disk, except that a damaged or unwritable file only costs a compilation."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # A damaged pickle can raise anything.
            # A damaged index would also stop the new kernel from being saved.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


class _CompileListener(event.Listener):  # type: ignore[misc]
    def on_start(self, _: Any) -> None:
        announce_compile()

    def on_end(self, _: Any) -> None:
        pass


event.register("numba:compile", _CompileListener())


def dispatcher_of(plain: Callable[..., Any], options: dict[str, Any]) -> Any:
    dispatcher = numba.njit(**(_OPTIONS | options))(plain)
    # With no writable folder numba raises, and the kernel is compiled anew in each process.
    with suppress(RuntimeError, OSError):
        dispatcher._cache = _ForgivingCache(plain)
    return dispatcher
