"""What the sites are told of a linear model's fit so far, beside its weights."""

import numpy as np
from msgspec import Struct


class LinearFit(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What the coordinator alone needs is in the prediction's `memory`.

    Attributes:
        rounds: Without an epsilon, how many have been played.
        trial: Without an epsilon, the point to evaluate next. There is none once the fit has converged.
        whiteners: Under an epsilon, one for each release of the curvature.
        shrinkage: The factor by which they shrink a row's mean squared norm.
        signal: Once the scores are in, a weight's information over their noise.
    """

    rounds: int = 0
    trial: np.ndarray | None = None
    whiteners: tuple[np.ndarray, ...] = ()
    shrinkage: float = 1.0
    signal: float = 0.0
