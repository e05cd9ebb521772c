"""Checks of numeric settings."""

from numbers import Integral, Real
from typing import SupportsFloat, TypeGuard


def number_in(name: str, value: object, low: float, high: float) -> float:
    """Return `value` as a float, or raise `ValueError` unless it lies in [low, high]."""
    if not (_is_number(value) and low <= _comparable(value) <= high):
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return float(value)


def whole_number_in(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as an int, or raise `ValueError` unless it is a whole number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")
    return int(value)


def _is_number(value: object) -> TypeGuard[SupportsFloat]:
    # The test for Real is slow, and this runs for every message.
    return type(value) in (float, int) or (isinstance(value, Real) and not isinstance(value, bool))


def _comparable(value: SupportsFloat) -> float:
    # An enormous integer would overflow a float.
    return value if isinstance(value, int) else float(value)
