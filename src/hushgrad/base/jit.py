"""The one way that kernels are compiled."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar, cast, overload

import numba
from numba.core import caching, event

from hushgrad.base.compiling import announce_compile

Function = TypeVar("Function", bound=Callable[..., Any])
# No kernel is passed as a value, so none needs the C wrapper that takes time to compile.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
Fields = tuple[Any, ...]
"""What a kernel gives Python in place of a named tuple: numba crashes if Ctrl-C lands as it builds one."""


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


@contextmanager
def interruptible() -> Iterator[None]:
    """For calls of kernels that return a tuple with arrays, where numba makes a `SystemError` of Ctrl-C."""
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while isinstance(cause, Exception):
            cause = cause.__cause__ or cause.__context__
        raise (cause or error) from None


@overload
def kernel(function: Function, /) -> Function: ...
@overload
def kernel(**options: Any) -> Callable[[Function], Function]: ...
def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile on first use: serial, without the GIL, and cached on disk where a folder is writable."""

    def compiled(plain: Function) -> Function:
        dispatcher = numba.njit(**(_OPTIONS | options))(plain)
        # With no writable folder numba raises, and the kernel is compiled anew in each process.
        with suppress(RuntimeError, OSError):
            dispatcher._cache = _ForgivingCache(plain)
        return cast(Function, dispatcher)

    return compiled if function is None else compiled(function)
