"""How much wider the noise will make a regression's intervals, before any row is read."""

import math

from hushgrad.analyses.regression.model import Model
from hushgrad.analyses.regression.noisy.census import pieces_for
from hushgrad.analyses.regression.noisy.inference import allowance, lowered, rarity_allowance
from hushgrad.analyses.regression.noisy.newton import first_residual_bound, usual_bounds

# The share of a row's information that its weight leaves, and of its variance that strong terms leave.
_USUAL_WEIGHT, _UNEXPLAINED = 0.8, 0.8
# Real terms are not whitened perfectly, so a usual one has only this share of the mean information. Chosen
# with benchmarks/analyses/regression_coverage.py.
_WEAKNESS = {"logistic": 0.6, "linear": 0.4, "poisson": 0.45, "cox": 0.28}
_TOLERABLE, _UNSURE, _HOPELESS = 1.5, 2.0, 10.0


def widening(family: str, people: int, width: int, rate: float, noise: float) -> float:
    """A usual term's interval, over that from the pooled rows.

    Args:
        family: The model's.
        people: Those with complete rows.
        width: The number of coefficients, with the intercept and the sites'.
        rate: The share of people who have the outcome. A linear model ignores it.
        noise: That of all the scores together, for a norm of 1.
    """
    if family == "cox":
        width += pieces_for(rate * people, 8 * noise) - 1
    variance = {"logistic": rate * (1 - rate) * _UNEXPLAINED, "linear": 1.0}.get(family, rate) * _USUAL_WEIGHT
    weight, bound = variance * max(people, 1), first_residual_bound(family, rate, people, noise)
    score, information = usual_bounds(family, width, variance, weight, bound, noise)
    certainty = weight / (noise * information) * _WEAKNESS[family]
    kept = float(lowered(certainty)) / certainty
    noise_variance = (noise * score) ** 2 * (1 + rarity_allowance(family, rate))
    ratio = 1.05 + noise_variance / (weight * _USUAL_WEIGHT * _WEAKNESS[family])
    return math.sqrt(ratio * allowance(width, weight, max(people, 1))) / kept if kept else math.inf


def forecast(model: Model, people: int, sites: int, noise: float) -> list[str]:
    width = len(model.terms.coefficients) + max(sites - 1, 0) * model.settings.adjust_for_site
    rates = [0.3] if model.family == "linear" else [0.3, 0.05]
    ratios = [widening(model.family, people, width, rate, noise) for rate in rates]
    said = [
        f"about {ratio:.1f} times as wide" if ratio < _HOPELESS else "mostly withheld" for ratio in ratios
    ]
    text = f"With {people:,} people who have complete rows, the intervals will be {said[0]}"
    text += " as without an epsilon" * (ratios[0] < _HOPELESS)
    text += "." if len(rates) == 1 else f" if 30% have the outcome, and {said[1]} if 5% do."
    lines = [f"{text} Those of rare levels, and of terms that are much alike, widen more."]
    if max(ratios) > _UNSURE and min(ratios) < _HOPELESS:
        lines[0] += (
            f" Past {_UNSURE:g} times they may be far wider than this says, and terms may be withheld."
        )
    if model.clustered:
        lines.append(
            "That is for one row each. Several rows for each person can widen them several times more."
        )
    if ratios[0] > _TOLERABLE:
        factors = (
            factor
            for factor in (1.5, 2, 3, 5, 10)
            if widening(model.family, people, width, 0.3, noise / factor) <= _TOLERABLE
        )
        fewer = [
            less
            for less in range(1, len(model.terms.coefficients) - 1)
            if widening(model.family, people, width - less, 0.3, noise) <= _TOLERABLE
        ]
        remedies = [f"an epsilon about {factor:g} times as large" for factor in factors][:1]
        remedies += [
            f"{less} fewer of the {len(model.terms.coefficients) - 1} coefficients" for less in fewer[:1]
        ]
        remedies.append('a study with epsilon = "none"')
        lines.append(f"To come within {_TOLERABLE} times takes {', or '.join(remedies)}.")
    return lines
