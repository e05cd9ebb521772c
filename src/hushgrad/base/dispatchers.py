"""What numba makes of a kernel. Only `jit` imports this, once a kernel is called."""

import hashlib
import re
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from hushgrad.base.compiling import announce_compile

# No kernel is passed as a value, so none needs the C wrapper that takes time to compile.
_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
# In seconds. The process that is compiling may have been suspended.
_LONGEST_WAIT = 30
_IMPORT = re.compile(r"^from ([\w.]+) import (.*)", re.MULTILINE)


class _SharedCache(caching.FunctionCache):  # type: ignore[misc]
    """numba's cache on disk. Of processes that share it, one compiles a kernel while the others wait for it.

    A damaged or unwritable file only costs a compilation.
    """

    def __init__(self, plain: Callable[..., Any]) -> None:
        super().__init__(plain)
        self._cache_file._source_stamp = _stamp(plain.__module__)
        self._lock_file, self._turn = Path(self.cache_path, f"{self._impl.filename_base}.lock"), ExitStack()

    def in_turn(self, load_or_compile: Callable[[Any], Any], signature: Any) -> Any:
        """A turn that `load_overload` takes ends here, however the compilation does."""
        with global_compiler_lock, self._turn:
            return load_or_compile(signature)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba's own method first imports all that compiling needs, which takes longer than numba itself.
        rtsys.initialize(context)
        if loaded := self._loaded(signature, context):
            return loaded
        from filelock import FileLock

        announce_compile()
        with suppress(OSError, NotImplementedError):
            self._turn.enter_context(FileLock(self._lock_file, timeout=_LONGEST_WAIT))
        return self._loaded(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)

    def _loaded(self, signature: Any, context: Any) -> Any:
        try:
            return self._load_overload(signature, context)
        except Exception:  # A damaged pickle can raise anything.
            # A damaged index would also stop the new kernel from being saved.
            with suppress(OSError):
                self.flush()
            return None


@cache
def _stamp(module: str) -> bytes:
    """A digest of its source, and of all that it imports from its own package.

    numba would look at the kernel's own file alone, though its machine code holds other files' kernels and
    constants too. pip leaves that code behind at an upgrade.
    """
    modules, digest, prefix = [module], hashlib.sha256(), module.partition(".")[0] + "."
    for name in modules:
        digest.update(source := Path(sys.modules[name].__file__ or "").read_bytes())
        for home, names in _IMPORT.findall(source.decode()):
            for each in (home, *(f"{home}.{word}" for word in re.findall(r"\w+", names))):
                if each.startswith(prefix) and each in sys.modules and each not in modules:
                    modules.append(each)
    return digest.digest()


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
        dispatcher._cache = shared = _SharedCache(plain)
        dispatcher.compile = partial(shared.in_turn, dispatcher.compile)
    return dispatcher
