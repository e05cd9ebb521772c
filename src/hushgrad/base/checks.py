"""Checks of settings."""

from numbers import Integral, Real
from typing import Any


def number_in(name: str, value: Any, low: float, high: float) -> float:
    """Return `value` as a float, or raise `ValueError` unless it lies in [low, high]."""
    # An enormous integer would overflow a float, so it is compared as it is.
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and low <= (value if isinstance(value, int) else float(value)) <= high):
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return float(value)


def whole_number_in(name: str, value: object, low: int, high: int) -> int:
    """Return `value` as an int, or raise `ValueError` unless it is a whole number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, Integral) or not low <= int(value) <= high:
        raise ValueError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")
    return int(value)


def plain_reason(error: Exception) -> str:
    """Why msgspec refused a file's line. Its backticks would read as the names of settings."""
    return str(error).removeprefix("Object ").replace("`", "'").replace("$.", "")
