"""Numba functions on plain arrays: no I/O, and no randomness of their own."""
