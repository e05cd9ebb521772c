"""The one way that kernels are compiled. A process with little work for them does not import numba."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import update_wrapper
from threading import RLock
from typing import Any, TypeVar, cast, overload

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])
Fields = tuple[Any, ...]
"""What a kernel gives Python in place of a named tuple: numba crashes if Ctrl-C lands as it builds one."""

_lock = RLock()
# The nanoseconds that kernels may still take uncompiled. At first, about what loading numba takes.
_allowance = 5e8


class _Waiting:
    """A kernel that has not been called yet."""

    def __init__(
        self,
        plain: Callable[..., Any],
        cost: Callable[..., float] | None = None,
        **options: Any,
    ) -> None:
        update_wrapper(self, plain)
        self._plain, self._options, self._cost = plain, options, cost
        self._dispatcher: Any = None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        global _allowance
        if self._cost and _allowance > 0:
            _allowance -= self._cost(*arguments, **keywords)
            if _allowance > 0:
                # Compiled code never warns, and a warning could tell on a person.
                with np.errstate(all="ignore"):
                    return self._plain(*arguments, **keywords)
        _allowance = 0
        return (self._dispatcher or self._woken())(*arguments, **keywords)

    def _woken(self) -> Any:
        """numba must find its own objects under the names of this kernel and of those that it calls."""
        from hushgrad.base.dispatchers import dispatcher_of

        with _lock:
            names = self._plain.__globals__
            for name in self._plain.__code__.co_names:
                if isinstance(called := names.get(name), _Waiting) and called is not self:
                    names[name] = called._woken()
            self._dispatcher = self._dispatcher or dispatcher_of(self._plain, self._options)
            if names.get(self._plain.__name__) is self:
                names[self._plain.__name__] = self._dispatcher
        return self._dispatcher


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
    """Compile on first use: serial, without the GIL, and cached on disk where a folder is writable.

    A kernel calls others by their bare names. The `options` are numba's, and `cost`. That takes a call's
    arguments, and says about how many nanoseconds it would take uncompiled. Such kernels run as plain Python
    until their calls add up to the time of loading numba, or another one loads it.
    """

    def waiting(plain: Function) -> Function:
        return cast(Function, _Waiting(plain, **options))

    return waiting if function is None else waiting(function)
