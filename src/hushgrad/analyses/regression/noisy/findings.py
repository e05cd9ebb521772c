"""What the coordinator knows of a fit under an epsilon. Columns are standardised throughout."""

import math

import numpy as np
from msgspec import Struct

from hushgrad.analyses.regression.model import Model, check_numbers
from hushgrad.analyses.regression.terms import centre_and_scale, indicator_scale
from hushgrad.base.buffers import F64
from hushgrad.data.preprocess.statistics import Statistics

MAX_PIECES = 8


class Census(Struct, frozen=True, kw_only=True):
    """Noisy counts, and the parts of the model that follow from them.

    After the terms' coefficients come those of the sites, then those of the pieces of time. The first site
    and the first piece have none.

    Attributes:
        people: Those who have a complete row. Someone with incomplete rows too counts in part.
        left_out: The others.
        deviation: That of the noise in either count.
        rate: The mean outcome of a row, for a model that is not linear.
        sites: Those that have an intercept of their own, the largest first.
        site_shares: Their shares of the people.
        cuts: The times at which Cox's baseline hazard may change, in units of `time_unit`.
        time_unit: A long time of follow-up.
        longest: A row is censored after so long at risk, in that unit.
        rows_per_person: Someone with more rows counts as if they had so many.
    """

    people: float
    left_out: float
    deviation: float
    rate: float
    sites: tuple[int, ...]
    site_shares: np.ndarray
    cuts: np.ndarray
    time_unit: float
    longest: float
    rows_per_person: float

    def width(self, model: Model) -> int:
        return len(model.terms.coefficients) + len(self.sites[1:]) + len(self.cuts)

    def level_units(self, model: Model, statistics: Statistics) -> F64:
        """Each coefficient's value for an effect of 1 from a level, or from one standard deviation."""
        terms = [
            math.prod(centre_and_scale(statistics, factor)[1] for factor in each if factor.level is not None)
            for each in model.terms.coefficients
        ]
        shares = [*self.site_shares[1:], *[1 / (len(self.cuts) + 1)] * len(self.cuts)]
        return np.array([*terms, *map(indicator_scale, shares)])

    def site_columns(self, site: int) -> F64:
        shares = self.site_shares[1:]
        columns: F64 = (np.array(self.sites[1:]) == site) - shares
        return columns / np.array([*map(indicator_scale, shares)], np.float64)

    def piece_columns(self, width: int) -> F64:
        """What each piece of time adds to a row of the design. Other families have one piece, of zeros."""
        count = len(self.cuts) + 1
        columns = (np.eye(count)[:, 1:] - 1 / count) / indicator_scale(1 / count)
        return np.hstack([np.zeros((count, width - len(self.cuts))), columns])


class Probe(Struct, frozen=True, kw_only=True):
    """Where a step evaluates the score, and how it bounds a row.

    Attributes:
        point: The coefficients.
        whitener: Rows times this are about uncorrelated, so that the noise is spread to suit the data.
        score_bound: A row whose score could be longer gets a weight under 1.
        information_bound: Likewise for its information. The two lengths add up as the sides of a triangle.
        residual_bound: In a linear model, the largest residual; in Poisson's, that in deviations beyond one
            event; in Cox's, the cumulative hazard at which a row is censored.
    """

    point: np.ndarray
    whitener: np.ndarray
    score_bound: float
    information_bound: float
    residual_bound: float


class Release(Struct, frozen=True, kw_only=True):
    """One step's noisy sums, or a mean of several steps'.

    Attributes:
        point: Where they were taken.
        score: The sum of the weighted scores.
        information: Its derivative, negated.
        meat: The sum of each person's score times itself. Without a `person`, only its whitened trace.
        trace: The whitened trace of the information.
        score_noise: The covariance of the noise in the score.
        information_noise: With this as `M`, the noise in `a' information a` has the deviation `a' M a`.
        meat_noise: Likewise for the meat.
    """

    point: np.ndarray
    score: np.ndarray
    information: np.ndarray
    meat: np.ndarray
    trace: float
    score_noise: np.ndarray
    information_noise: np.ndarray
    meat_noise: np.ndarray


class NoisyFit(Struct, frozen=True, kw_only=True):
    """The `noise` is that of all the scores together, for a norm of 1. The `units` are the census's
    `level_units`. Sites need no `releases`.
    """

    census: Census
    probe: Probe
    noise: float
    units: np.ndarray
    releases: tuple[Release, ...] = ()

    def check(self, model: Model, sites: int) -> None:
        """Raise ValueError unless a site can answer by these findings."""
        census, probe = self.census, self.probe
        allowed = range(sites if model.settings.adjust_for_site else 0)
        if len(set(census.sites) & set(allowed)) != len(census.sites):
            raise ValueError("the findings' sites cannot belong to this regression")
        check_numbers(census.site_shares, (len(census.sites),), "shares of sites", 0)
        pieces = min(np.size(census.cuts), MAX_PIECES - 1 if model.family == "cox" else 0)
        check_numbers(census.cuts, (pieces,), "times", 0)
        check_numbers(np.diff(census.cuts), (max(pieces - 1, 0),), "times", 0)
        width = census.width(model)
        check_numbers(probe.point, (width,), "coefficients")
        check_numbers(probe.whitener, (width, width), "scales")
        bounds = [probe.score_bound, probe.information_bound, probe.residual_bound, census.rows_per_person]
        check_numbers([*map(float, bounds), float(census.longest)], (5,), "bounds", 1e-12)
        if not 0 < census.time_unit < np.inf:
            raise ValueError("the findings' unit of time cannot belong to this regression")
