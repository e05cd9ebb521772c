"""What a finished study gives a Python caller."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from hushgrad.api.model import Model
from hushgrad.data.parsing.cells import quoted
from hushgrad.report.page import for_notebook
from hushgrad.study.results import OwnResults, Results


class StudyResults(Mapping[str, pl.DataFrame]):
    """Each analysis's table by its name, as in `results["regression"]`. A notebook shows the report.

    Args:
        results: What every party gets.
        local: What each site at hand made of it.
        warn: Whether to issue the sites' warnings as Python's.

    Attributes:
        models: Each prediction's joint model, by the analysis's name.
        files: The tables and models that go to `out`, by their names.
        local: For each site at hand, its own report. That comes from its exact rows, so no epsilon covers it.
        warnings: Signs that a site at hand disagrees with the others.
    """

    def __init__(self, results: Results, local: Mapping[str, OwnResults], warn: bool = False) -> None:
        self._results, self.files = results, results.files
        self.models = {name: Model(saved) for name, saved in results.models().items()}
        self.local = local
        named = results.study.simulated
        self.warnings = [f"{site}: " * named + line for site, own in local.items() for line in own.warnings]
        for line in self.warnings * warn:
            warnings.warn(line, stacklevel=3)

    @property
    def model(self) -> Model:
        """The joint model of the first prediction."""
        if not self.models:
            raise AttributeError("this study has no prediction, and so no model")
        return next(iter(self.models.values()))

    def figures(self) -> dict[str, Any]:
        """Plain values, as the commands give them in JSON. Those of the sites at hand are exact."""
        own = {site: dict(each.figures) for site, each in self.local.items()}
        local = {"local": own} if self._results.study.simulated else next(iter(own.values()), {})
        return self._results.figures() | local

    def __getitem__(self, name: str) -> pl.DataFrame:
        if name not in self._results.tables:
            raise KeyError(f"the study's analyses are {quoted(self)}, not {name!r}")
        return self._results.tables[name].clone()

    def __iter__(self) -> Iterator[str]:
        return iter(self._results.tables)

    def __len__(self) -> int:
        return len(self._results.tables)

    def __repr__(self) -> str:
        return "\n".join(self._results.summary())

    def _repr_html_(self) -> str:
        title = self._results.study.lines.title
        return for_notebook(title, self._results.sections(), folded=("Methods", "Privacy", "Parties"))
