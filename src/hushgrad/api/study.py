"""`hg.Study`: a study file, and what each party does with it. Each method imports only what it needs."""

import sys
from collections.abc import Mapping, Sequence
from operator import index
from typing import TYPE_CHECKING, Any, Self

from hushgrad.api.arguments import READING, Data, reading_of, refuse_unknown, source_of, sources_of
from hushgrad.base.checks import number_in
from hushgrad.base.files import PathLike
from hushgrad.base.named_values import as_path
from hushgrad.study import study as agreed
from hushgrad.study.checking import SiteTable, check_table
from hushgrad.study.describing import Check, FailedCheck, described
from hushgrad.study.store.waiting import Display, Limits

if TYPE_CHECKING:
    from hushgrad.api.results import StudyResults


class _Telling:
    def advance(self, done: int, total: int) -> None:
        """Steps pass in silence."""

    def tell(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)


class Study:
    """A study: some analyses of one cohort across sites, under one budget. Get one with `Study.load`.

    A site's table is a pandas or polars frame, or a path. A frame is read, mapped and checked as a file is.

    Args:
        study: A study file that has been checked.

    Attributes:
        title: Its name in the report.
        digest: What the parties compare, to know that they hold the same study.
        epsilon: Each person's total over all its analyses, or None.
        sites: The names of the sites that the file lists.
    """

    def __init__(self, study: agreed.Study) -> None:
        self._study = study
        self.title, self.digest, self.epsilon = study.lines.title, study.digest, study.epsilon
        self.sites = list(study.lines.sites)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a study file.

        Args:
            path: The TOML file that `hushgrad study new` drafted, or that you wrote.

        Raises:
            DataError: It cannot be used. The message names the line at fault.
        """
        return cls(agreed.Study.load(as_path(path)))

    def check(self, data: Data | None = None, *, people: int | None = None, **reading: Any) -> Check:
        """What the study asks, how a site's table fits it, and what would leave. Nothing is sent.

        Args:
            data: The site's table.
            people: How many people all the sites hold, for the forecast of the noise.
            **reading: `map`, a site map; `missing`, more marks for a missing value; `backbone`, the folder
                of the pretrained network for any pictures; and for a file `separator`, `decimal`,
                `encoding`, `sheet`, `header_row` and `no_header`.

        Returns:
            The findings, to print or to show in a notebook.

        Raises:
            MisfitError: The table does not fit. The message has every misfit, and a site map to mend them.
        """
        if people is not None:
            number_in("`people`", index(people), 1, 10**9)
        table = _table(data, reading)
        checked = check_table(self._study, table) if table else None
        found = described(self._study, checked, people)
        if checked and checked.refusal:
            raise FailedCheck(checked.refusal, found)
        return found

    def simulate(
        self,
        data: Mapping[str, Data] | Sequence[Data],
        *,
        out: PathLike | None = None,
        display: Display | None = None,
        **reading: Any,
    ) -> "StudyResults":
        """Play every party on this machine, with keys and ledgers that are thrown away.

        Args:
            data: Each site's table, by the site's name. In a list, a file is named by its stem.
            out: A folder for the tables, the model and the reports. By default nothing is kept on disk.
            display: Its `advance(done, total)` and `tell(text)` show progress.
            **reading: As for `check`. `map` and `encoding` take a value, or a dict by site.

        Raises:
            MisfitError: With every misfit of every table.
        """
        from hushgrad.api.results import StudyResults
        from hushgrad.study.simulating import simulate

        refuse_unknown(reading, READING)
        sources = sources_of(data)
        how = reading_of(reading, sources)
        if len(tables := {each.stem: SiteTable(each, how) for each in sources}) < len(sources):
            raise ValueError("two tables have the same name, and a site is named after its file")
        folder = None if out is None else as_path(out)
        return StudyResults(*simulate(self._study, tables, folder, display or _Telling()), warn=not display)

    def join(
        self,
        data: Data | None = None,
        *,
        key: PathLike,
        via: PathLike,
        out: PathLike,
        state: PathLike | None = None,
        budget: float | None = None,
        timeout: float = 3600,
        display: Display | None = None,
        **reading: Any,
    ) -> "StudyResults":
        """Take part as a site, or with no table as a keeper, until the study ends. Call it again to resume.

        Args:
            data: The site's table. Once the study has begun, other rows are refused.
            key: The file of this party's secret key.
            via: A folder or fsspec URL that all parties can write to.
            out: The folder for the results.
            state: The folder of this key's ledgers. By default where they were, or beside the key.
            budget: The total epsilon over all studies of this key. By default, this study's.
            timeout: Give up after waiting so many seconds for the coordinator.
            display: As for `simulate`. By default, whom the party waits for goes to standard error.
            **reading: As for `check`.

        Raises:
            MisfitError: The table does not fit.
            StateError: The study began with other rows, or the ledgers are not this key's.
            BudgetExceeded: The budget has no room for the study.
            TimeoutError: Nothing is lost, and the same call goes on from there.
        """
        from hushgrad.api.results import StudyResults
        from hushgrad.study.joining import SiteSettings, join
        from hushgrad.study.store.store import Store

        store, limits, ledgers = Store(via), Limits(timeout), None if state is None else as_path(state)
        own = SiteSettings(
            key=as_path(key), table=_table(data, reading), state=ledgers, out=as_path(out), budget=budget
        )
        results, local = join(self._study, own, store, limits, display or _Telling())
        return StudyResults(results, {local.site: local} if local else {}, warn=not display)

    def run(
        self,
        *,
        key: PathLike,
        via: PathLike,
        out: PathLike,
        timeout: float = 3600,
        patience: float = 60,
        display: Display | None = None,
    ) -> "StudyResults":
        """Coordinate the study until it ends. Call it again to resume.

        Args:
            key: The file of the coordinator's secret key.
            via: A folder or fsspec URL that all parties can write to.
            out: The folder for the results and the checkpoint.
            timeout: Give up after waiting so many seconds for a party that is needed.
            patience: Wait so many seconds for a party that the study can do without.
            display: As for `join`.

        Raises:
            TimeoutError: Nothing is lost, and the same call goes on from there.
        """
        from hushgrad.api.results import StudyResults
        from hushgrad.study.coordinating import coordinate
        from hushgrad.study.store.store import Store

        store, limits = Store(via), Limits(timeout, patience)
        results = coordinate(self._study, as_path(key), store, as_path(out), limits, display or _Telling())
        return StudyResults(results, {})

    def __repr__(self) -> str:
        return f"<hushgrad.Study {self.title!r}: {', '.join(self._study.analysis_names)}>"

    def _repr_html_(self) -> str:
        return self.check()._repr_html_()


def _table(data: Data | None, reading: dict[str, Any]) -> SiteTable | None:
    refuse_unknown(reading, READING)
    if data is None:
        return None
    source = source_of(data)
    return SiteTable(source, reading_of(reading, [source]))
