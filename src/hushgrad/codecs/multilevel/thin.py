"""Float32 products for the sender's search, where one matrix has only a few rows.

BLAS is no quicker on such shapes, and would start threads of its own.
"""

import numpy as np

from hushgrad.base.buffers import F32
from hushgrad.base.casts import f32
from hushgrad.base.jit import kernel


@kernel(fastmath={"contract"})
def product(a: F32, b: F32) -> F32:
    """`a @ b`. Three rows of `b` at a time, read once and in order, go into four rows of the result."""
    (count, depth), last = a.shape, len(b) - 1
    out = np.zeros((count + -count % 4, b.shape[1]), np.float32)
    factors = np.zeros((depth + 2, len(out)), np.float32)
    for row in range(count):
        for line in range(depth):
            factors[line, row] = a[row, line]
    for line in range(0, depth, 3):
        xs, ys, zs = b[line], b[min(line + 1, last)], b[min(line + 2, last)]
        u, v, w = factors[line], factors[line + 1], factors[line + 2]
        for row in range(0, count, 4):
            p, q, r, s = out[row], out[row + 1], out[row + 2], out[row + 3]
            px, qx, rx, sx = u[row], u[row + 1], u[row + 2], u[row + 3]
            py, qy, ry, sy = v[row], v[row + 1], v[row + 2], v[row + 3]
            pz, qz, rz, sz = w[row], w[row + 1], w[row + 2], w[row + 3]
            for at in range(xs.size):
                x, y, z = xs[at], ys[at], zs[at]
                p[at] = p[at] + px * x + py * y + pz * z
                q[at] = q[at] + qx * x + qy * y + qz * z
                r[at] = r[at] + rx * x + ry * y + rz * z
                s[at] = s[at] + sx * x + sy * y + sz * z
    return out[:count]


@kernel
def write_scaled(target: F32, first: int, source: F32, scale: float) -> None:
    """Write `scale * source` to `target`, from column `first`."""
    for row in range(len(source)):
        values = target[row, first:]
        for column in range(source.shape[1]):
            values[column] = f32(scale) * source[row, column]


@kernel(fastmath=True)
def write_dots(target: F32, a: F32, b: F32) -> None:
    """`target[:] = a @ b.T`, eight sums at a time. Past an edge, the last row is done again."""
    for first in range(0, len(b), 2):
        j, k = first, min(first + 1, len(b) - 1)
        for p in range(0, len(a), 4):
            q, r, s = min(p + 1, len(a) - 1), min(p + 2, len(a) - 1), min(p + 3, len(a) - 1)
            pj = qj = rj = sj = pk = qk = rk = sk = f32(0)
            for at in range(a.shape[1]):
                x, y = b[j, at], b[k, at]
                pj, qj, rj, sj = pj + a[p, at] * x, qj + a[q, at] * x, rj + a[r, at] * x, sj + a[s, at] * x
                pk, qk, rk, sk = pk + a[p, at] * y, qk + a[q, at] * y, rk + a[r, at] * y, sk + a[s, at] * y
            target[p, j], target[q, j], target[r, j], target[s, j] = pj, qj, rj, sj
            target[p, k], target[q, k], target[r, k], target[s, k] = pk, qk, rk, sk
