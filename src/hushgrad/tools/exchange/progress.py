"""Telling a caller how far a long job has come."""

from collections.abc import Callable
from typing import TypeAlias

# Starts a stage that has a name and a number of steps, and returns the function that counts steps done.
Progress: TypeAlias = Callable[[str, int], Callable[[int], object]]
