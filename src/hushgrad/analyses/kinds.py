"""The analyses that a study file can name."""

from typing import Any

from hushgrad.analyses.analysis import Analysis
from hushgrad.analyses.prediction.analysis import Prediction

ANALYSES: list[type[Analysis[Any, Any]]] = [
    Prediction,
]
