"""What `Secure` sums in wide words: the exact tensors, the weight, and the norm of the update."""

import math

import numpy as np

from hushgrad.base.buffers import F64
from hushgrad.base.dense_passes import sum_of_squares
from hushgrad.codecs.secure.digits import Digits
from hushgrad.codecs.secure.parts import Part
from hushgrad.errors import MessageError, UpdateError
from hushgrad.model.weights.values import Values

# A sum of equal updates may pass the sum of their norms by its rounding alone.
_ROUNDING_MARGIN = 1.01


def weighted_exact(update: Values, weight: float, digits: Digits) -> F64:
    """The exact tensors have no residual, so what would be cut off is refused."""
    layout, weighted = update.layout, [np.zeros(0)]
    for entry, array in zip(layout.exact, update.arrays[len(layout.coded) :], strict=True):
        values = array.astype(np.float64).ravel()
        if not np.isfinite(values).all():
            raise UpdateError(f"the tensor {entry.name!r} holds NaN or infinity")
        if (np.abs(values) > digits.limit / weight).any():
            raise UpdateError(
                f"the tensor {entry.name!r} holds a value beyond {digits.limit / weight:.1e}, "
                "the most that this group can sum exactly at this `weight`"
            )
        weighted.append(weight * values)
    return np.concatenate(weighted)


def coded_norm(update: Values) -> float:
    return math.sqrt(sum(sum_of_squares(block) for _, block in update.blocks(0, update.layout.coded_size)))


def total_weight(part: Part) -> float:
    weight = float(part.read()[0])
    if weight <= 0:
        raise MessageError("the members' weights do not add up to a positive number")
    return weight


def damp_backlog(total: F64, norms: float, present: float) -> None:
    """Keep a round with little weight from magnifying what residuals gathered while the weight was large.

    This round's weighted updates add up to a norm of `norms` at most, so any excess is older. It may shrink
    to the share `present` of the usual weight, which is what it would have counted for at the time.
    """
    length = math.sqrt(total @ total)
    if length > _ROUNDING_MARGIN * norms > 0:
        total *= max(_ROUNDING_MARGIN * norms / length, present)
