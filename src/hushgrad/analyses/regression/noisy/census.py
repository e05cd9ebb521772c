"""The first step under an epsilon: rough counts, which size the model and give it a place to start."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from hushgrad.analyses.analysis import Total
from hushgrad.analyses.query import BlockQuery, Entry
from hushgrad.analyses.regression.model import Model
from hushgrad.analyses.regression.noisy.findings import MAX_PIECES, Census
from hushgrad.analyses.regression.terms import Factor, centre_and_scale, standardised
from hushgrad.base.buffers import F64
from hushgrad.data.preprocess.statistics import Statistics
from hushgrad.data.rows import Rows

# Shares of a long follow-up. They are closer at the start, as the cuts are.
_TIMES = np.linspace(0, 1, 17) ** 2
_ROW_COUNTS = np.array([1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024])


@dataclass
class CensusQuery(BlockQuery):
    """The blocks: people by site or left out; outcome; exposure; times of events; a person's rows."""

    model: Model
    statistics: Statistics
    sites: int

    @property
    def _blocks(self) -> dict[str, int]:
        model, cox = self.model, self.model.family == "cox"
        widths = {
            "people": 2 + self.sites * model.settings.adjust_for_site,
            "outcome": int(model.family != "linear"),
            "exposure": int(cox or model.settings.exposure is not None),
            "times": (len(_TIMES) - 1) * cox,
            "rows": len(_ROW_COUNTS) * model.clustered,
        }
        return {name: width for name, width in widths.items() if width}

    @property
    def widths(self) -> Sequence[int]:
        return list(self._blocks.values())

    @property
    def _units(self) -> tuple[float, float]:
        """A large outcome and a large exposure. A row adds its own as a share of each, up to 1."""

        def large(name: str | None) -> float:
            centre, scale = centre_and_scale(self.statistics, Factor(name)) if name else (1.0, 0.0)
            return min(abs(centre) + 3 * scale, 1e300)

        settings = self.model.settings
        count = settings.outcome if self.model.family == "poisson" else None
        return max(large(count), 1.0), large(settings.time or settings.exposure)

    def entries(self, rows: Rows, site: int) -> Iterator[Sequence[Entry]]:
        observed, (outcome_unit, time_unit) = self.model.observed(rows), self._units
        kept = observed.complete.astype(np.float64)
        place = 2 + site if self.model.settings.adjust_for_site else 1
        times = np.searchsorted(_TIMES[1:-1], standardised(observed.time, 0, time_unit))
        row_counts = np.bincount(rows.persons, kept)[rows.persons]
        entries = {
            "people": Entry(observed.complete * place),
            "outcome": Entry(0, (observed.outcome / outcome_unit).clip(0, 1)),
            "exposure": Entry(0, standardised(observed.exposure, 0, time_unit).clip(0, 1) * kept),
            "times": Entry(times, observed.outcome),
            "rows": Entry(np.searchsorted(_ROW_COUNTS[:-1], row_counts), kept),
        }
        return ([entries[name]] for name in self._blocks)

    def census(self, total: Total) -> tuple[Census, float]:
        """With the intercept of a model that has no terms."""
        sums, noise = dict(zip(self._blocks, self.blocks(total.values), strict=True)), total.deviation
        adjusted, floor = self.model.settings.adjust_for_site, max(noise, 0.5)
        sites = sorted(total.sites, key=lambda site: -sums["people"][2 + site]) if adjusted else []
        sizes = sums["people"][[2 + site for site in sites] or [1]]
        people, shares = max(float(sizes.sum()), 2 * floor), sizes.clip(floor) / sizes.clip(floor).sum()
        outcome_unit, time_unit = self._units
        events = float(np.clip(sums.get("outcome", [0])[0], floor, people - floor)) * outcome_unit
        exposure = max(float(sums.get("exposure", [people])[0]), floor)
        others = exposure - events * (self.model.family == "logistic")
        intercept = math.log(events / others) - math.log(time_unit) * (self.model.family == "poisson")
        census = Census(
            people=people,
            left_out=max(float(sums["people"][0]), 0.0),
            deviation=noise * math.sqrt(len(sizes)),
            rate=events / people,
            sites=tuple(sites),
            site_shares=shares[: len(sites)],
            cuts=_cuts(sums["times"], events, floor) if "times" in sums else np.zeros(0),
            time_unit=time_unit,
            longest=min(3 * exposure / people, 1.0),
            rows_per_person=_most_rows(sums["rows"], noise) if "rows" in sums else 1.0,
        )
        return census, 0.0 if self.model.family == "linear" else intercept


def pieces_for(events: float, noise: float) -> int:
    """More pieces of time cost noise, and fewer cost bias. The `noise` is that in the count of events."""
    return int(np.clip(round(math.sqrt(events / noise) / 2), 2, MAX_PIECES))


def _cuts(counts: F64, events: float, noise: float) -> F64:
    """At quantiles of the events' times, which are closer at the start, where a hazard changes fastest."""
    pieces = pieces_for(events, noise)
    running = np.append(0, (counts - noise).clip(noise / 20).cumsum())
    return np.interp((np.arange(1, pieces) / pieces) ** 1.4, running / running[-1], _TIMES)


def _most_rows(counts: F64, noise: float) -> float:
    """A number of rows that nine people in ten do not exceed."""
    running = np.where(counts > 3 * noise, counts, 0).cumsum()
    return float(_ROW_COUNTS[np.searchsorted(running, 0.9 * running[-1])])
