"""Checks of numeric settings."""

from numbers import Real


def number_in(name: str, value: object, low: float, high: float) -> float:
    """Return `value` as a float, or raise `ValueError` unless it lies in [low, high]."""
    # Comparing before converting keeps an enormous integer from overflowing.
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= _comparable(value) <= high:
        raise ValueError(f"{name} must be a number from {low:g} to {high:g}, not {value!r}")
    return float(value)


def _comparable(value: Real) -> float:
    return value if isinstance(value, int) else float(value)
