"""The rounds under an epsilon, and their shares of the budget. Chosen with benchmarks/analyses/linear.py."""

from typing import Literal, NamedTuple

# More would only cut the same budget finer.
MOST_ROUNDS = 20
# In thousandths, or about.
STATISTICS, SCORES = 220, 620
# The fewest rounds that can spare one for the curvature, two for calibration, and all the rest.
_WITH_CURVATURE, _WITH_CALIBRATION, _WITH_ALL = 4, 6, 10


class Release(NamedTuple):
    kind: Literal["baseline", "curvature", "scores", "stretch", "intercepts"]
    spend: int


def releases(rounds: int, timed: bool = False) -> list[Release]:
    """One for each round, in order. A model is `timed` if it predicts a time to an event."""
    curvature = [Release("curvature", 25)]
    # The scores move the hazards of all intervals together, so the baseline's shape has to come first.
    baseline = [Release("baseline", 30)] * (timed and rounds >= _WITH_ALL)
    first = baseline + curvature * (rounds >= _WITH_CURVATURE)
    again = curvature * (rounds >= _WITH_ALL)
    last = [Release("stretch", 55), Release("intercepts", 55)] * (rounds >= _WITH_CALIBRATION)
    turns = rounds - len(first + again + last)
    scores = [Release("scores", round(SCORES / turns))] * turns
    return first + scores[: turns // 4] + again + scores[turns // 4 :] + last
