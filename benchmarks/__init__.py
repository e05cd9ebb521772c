"""Benchmarks. This file makes the folder win over the `benchmarks` package that Opacus installs."""
