"""Forecasting a run, auditing a privacy claim, and describing a file."""
