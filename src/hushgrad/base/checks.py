"""Checks of numeric settings."""

from numbers import Real
from typing import SupportsFloat, TypeGuard


def number_in(name: str, value: object, low: float, high: float) -> float:
    """Return `value` as a float, or raise `ValueError` unless it lies in [low, high]."""
    if not (_is_number(value) and low <= _comparable(value) <= high):
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return float(value)


def _is_number(value: object) -> TypeGuard[SupportsFloat]:
    # The test for Real is slow, and this runs for every message.
    return type(value) in (float, int) or (isinstance(value, Real) and not isinstance(value, bool))


def _comparable(value: SupportsFloat) -> float:
    # An enormous integer would overflow a float.
    return value if isinstance(value, int) else float(value)
