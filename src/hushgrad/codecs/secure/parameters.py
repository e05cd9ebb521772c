"""What one round's sum tells the next round, and its bytes."""

import math
import struct
from typing import NamedTuple, Self

import numpy as np

from hushgrad.base.buffers import F64, Array
from hushgrad.codecs.secure.allocation import Allocation
from hushgrad.codecs.secure.plans import MISFIT, Plan, split_plan

_HEAD = struct.Struct("<Id")
_CODES_PER_OCTAVE = 16
# Between these, steps and the sums of products of factors stay within float32.
LEAST_SCALE, MOST_SCALE = 2.0**-100, 2.0**90
# More than any sum of a weight's limbs.
_MOST_WEIGHT = 2.0**70


class Parameters(NamedTuple):
    """`scales` has each part's expected magnitude, and `bases` the entries of each basis.

    With no `plan`, the pieces are those of a first round.
    """

    turn: int
    usual_weight: float
    scales: F64
    bases: list[Array]
    plan: Plan | None = None

    def __bytes__(self) -> bytes:
        codes = np.rint(np.log2(self.scales.clip(LEAST_SCALE, MOST_SCALE)) * _CODES_PER_OCTAVE).astype("<i2")
        head = _HEAD.pack(self.turn % 2**32, self.usual_weight)
        plan = bytes(self.plan) if self.plan else b""
        return b"".join([plan, head, codes.tobytes(), *(basis.tobytes() for basis in self.bases)])

    @classmethod
    def from_bytes(cls, data: bytes, first: Allocation) -> Self:
        """Raise `ValueError` for bytes that no receiver writes. The model and the plan set every length."""
        plan, data = split_plan(data, first)
        allocation = plan.allocation if plan else first
        parts, shapes = len(allocation.part_lengths), allocation.basis_shapes
        at = _HEAD.size + 2 * parts
        if len(data) != at + sum(map(math.prod, shapes)):
            raise ValueError(MISFIT)
        turn, usual_weight = _HEAD.unpack_from(data)
        octaves = np.frombuffer(data, "<i2", parts, _HEAD.size) / _CODES_PER_OCTAVE
        in_range = (math.log2(LEAST_SCALE) <= octaves) & (octaves <= math.log2(MOST_SCALE))
        if not (0 < usual_weight <= _MOST_WEIGHT and in_range.all()):
            raise ValueError("the round's parameters hold a weight or a scale that is out of range")
        bases = []
        for shape in shapes:
            bases.append(np.ndarray(shape, np.int8, data, at))
            at += math.prod(shape)
        return cls(turn, usual_weight, 2.0**octaves, bases, plan)
