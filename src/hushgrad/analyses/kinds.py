"""The analyses that a study file can name."""

from typing import Any

from hushgrad.analyses.analysis import Analysis

ANALYSES: list[type[Analysis[Any, Any]]] = []
