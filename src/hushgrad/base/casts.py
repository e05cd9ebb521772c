"""Casts for kernels, where numba would widen or wrap. To the type checker their results are plain numbers.

An unsigned index needs no test for being negative, and a literal that is cast compiles no extra version.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Cast = Callable[[Any], Any]

i32: Cast = np.int32
i64: Cast = np.int64
u64: Cast = np.uint64
f32: Cast = np.float32
u32: Cast = np.uint32
