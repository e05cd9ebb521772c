"""The analyses that a study file can name."""

from typing import Any

from hushgrad.analyses.analysis import Analysis
from hushgrad.analyses.prediction.analysis import Prediction
from hushgrad.analyses.regression.analysis import Regression
from hushgrad.analyses.survival.analysis import Survival
from hushgrad.analyses.table.analysis import BaselineTable

ANALYSES: list[type[Analysis[Any, Any]]] = [
    BaselineTable,
    Survival,
    Regression,
    Prediction,
]
