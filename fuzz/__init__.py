"""Fuzzing of the parsers. Run as `python -m fuzz TARGET`."""
