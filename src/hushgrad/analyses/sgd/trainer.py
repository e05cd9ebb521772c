"""A network with the settings of its training, which both sides of a round work out for themselves."""

from dataclasses import dataclass

from hushgrad.analyses.analysis import Context
from hushgrad.analyses.sgd.networks.network import Network


@dataclass(frozen=True)
class SgdSettings:
    """What `train` can set. A study has the defaults.

    Attributes:
        sampled: Whether DP-SGD takes a sample of the people in each round.
    """

    seed: int = 0
    local_steps: int | None = None
    step_scale: float = 1.0
    sampled: bool = False


@dataclass(frozen=True, kw_only=True)
class Trainer:
    """The user chooses no rate and no clip: both follow from these.

    Attributes:
        rounds: How many rounds train the model.
        inputs: About a row's squared norm. A column adds about 1, however many categories it has.
        people: How many are trained on, or 0 if that is not known.
        full_error: A device reports at full length if its row's error is this share of the largest.
    """

    network: Network
    settings: SgdSettings
    context: Context
    rounds: int
    inputs: int
    people: float
    full_error: float
