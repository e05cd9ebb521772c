"""Checks, files, threads, random streams, framing, and what all kernels share."""
