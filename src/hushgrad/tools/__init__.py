"""Scheduling and forecasting a run, auditing a privacy claim, and rounds by files."""
