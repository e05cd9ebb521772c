"""Kaplan-Meier curves, cumulative incidence and the log-rank test."""
