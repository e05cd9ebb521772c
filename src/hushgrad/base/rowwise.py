"""Products in which a row's result has the same bits wherever the row stands.

BLAS adds in an order that depends on a row's place. Under huge weights that cancel, one more person would
then change what everyone after them contributes, and no clipping would bound that.
"""

import math

import numpy as np

from hushgrad.base.buffers import Array
from hushgrad.base.jit import kernel


def product(rows: Array, matrix: Array) -> Array:
    """`rows @ matrix`, in the type of `rows`, with each sum taken from its first term to its last."""
    if rows.ndim != 2 or matrix.ndim != 2 or rows.shape[1] != len(matrix):
        raise ValueError(f"rows of shape {rows.shape} do not fit weights of shape {matrix.shape}")
    result = np.zeros((len(rows), matrix.shape[1]), rows.dtype)
    _add_products(np.ascontiguousarray(rows), np.ascontiguousarray(matrix, rows.dtype), result)
    return result


@kernel(cost=lambda scores: 900 * scores.size)
def softmax(scores: Array) -> Array:
    """Along each row."""
    chances = np.empty(scores.shape)
    for row in range(len(scores)):
        top, total = max(scores[row]), 0.0
        for index in range(scores.shape[1]):
            chances[row, index] = math.exp(np.float64(scores[row, index]) - top)
            total += chances[row, index]
        for index in range(scores.shape[1]):
            chances[row, index] /= total
    return chances


@kernel
def add_outer_products(left: Array, right: Array, owners: Array, sums: Array) -> None:
    """Add each row's outer product to its owner's matrix, one row after another."""
    for row in range(len(left)):
        matrix = sums[owners[row]]
        for across in range(left.shape[1]):
            value = np.float64(left[row, across])
            for index in range(right.shape[1]):
                matrix[across, index] += value * right[row, index]


@kernel(cost=lambda _, matrix, result: 250 * len(matrix) * result.size)
def _add_products(rows: Array, matrix: Array, result: Array) -> None:
    terms, outputs = matrix.shape
    for row in range(len(rows)):
        # The loop over a few outputs is too short to vectorise, so there each sum stays in a register.
        if outputs < 8:
            for output in range(outputs):
                total = result[row, output]
                for term in range(terms):
                    total += rows[row, term] * matrix[term, output]
                result[row, output] = total
            continue
        for term in range(terms):
            value = rows[row, term]
            for output in range(outputs):
                result[row, output] += value * matrix[term, output]
