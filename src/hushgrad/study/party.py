"""A site or a keeper of a study. It can be killed at any point, and made again at no cost."""

from pathlib import Path

from hushgrad.base.files import write_atomically
from hushgrad.base.markers import SITE_REQUEST
from hushgrad.data.people import fingerprint, held_out
from hushgrad.data.rows import Rows
from hushgrad.data.site_data import SiteData
from hushgrad.errors import MessageError, StateError
from hushgrad.federation.link import write_reply
from hushgrad.federation.site import Site
from hushgrad.federation.site_state import Participation, SiteState
from hushgrad.migrations.predictions import final_then
from hushgrad.migrations.site_states import participation_then
from hushgrad.migrations.splits import split_then
from hushgrad.study.checking import SiteTable, checked_rows
from hushgrad.study.results import OwnResults, Results
from hushgrad.study.study import Study
from hushgrad.transport.keys import SecretKey


class Party:
    """Hold the lock of its state while it is in use.

    Args:
        study: Its own copy.
        key: Its secret key.
        table: Its rows. None for a party that is only a keeper.
        state: The folder of its ledgers.
        budget: The total epsilon of all the studies of that state. By default, this one's.
        joined_before: Whether there is other evidence that it has joined this study.

    Raises:
        DataError: The table does not fit the study.
        StateError: The state is damaged or another party's, or the study began with other rows.
        BudgetExceeded: The budget has no room for the study.
    """

    def __init__(
        self,
        study: Study,
        key: SecretKey,
        table: SiteTable | None,
        state: Path,
        budget: float | None = None,
        joined_before: bool = False,
    ) -> None:
        self._study, self.name = study, study.name_of(key.public_key)
        self._state = SiteState(study.agreement, key, state, budget)
        fresh = Participation(key=key.public_key.fingerprint)
        earlier = self._state.record or participation_then(self._state, study.agreement, fresh)
        if joined_before and not earlier:
            raise StateError(
                f"its `out` shows that {self.name!r} joined this study with another `state` than {state}; "
                "give that one, which knows what was sent and spent"
            )
        self._notes: list[str] = []
        self._data = self._split(table, earlier or fresh) if table else None
        self._site = Site(study.agreement, self._data, self._state, study.edition_of)
        self._final = state / f"final-{study.digest[:16]}"
        self.results: Results | None = None
        if self._final.exists():
            self.answer(self._final.read_bytes())
        elif table:
            # Before the roll call, so that the others spend nothing on a study that this site cannot afford.
            self._state.check_room()
        self._state.join(earlier or fresh)

    @property
    def finished(self) -> bool:
        return self.results is not None

    @property
    def rows(self) -> Rows | None:
        return self._data.rows if self._data else None

    @property
    def progress(self) -> tuple[int, int]:
        return self._site.progress

    def answer(self, request: bytes) -> bytes:
        """As `Site.answer`. The results are kept, so that a finished study stays finished."""
        if self._study.is_version_1 and not request.startswith(SITE_REQUEST.marker):
            self._site.final, reply = final_then(request, self._study.edition_of("")), write_reply([])
        else:
            reply = self._site.answer(request)
        if self._site.final and not self.finished:
            try:
                results = Results(self._study, self._site.final)
            except MessageError:
                self._site.final = None
                raise
            if not self._final.exists():
                write_atomically(self._final, request, private=True)
            self.results = results
        return reply

    def own_results(self) -> OwnResults | None:
        """A keeper with no rows has nothing of its own."""
        assert self.results is not None  # it has finished
        if self._data is None:
            return None
        return self.results.at_site(self._data, self._notes, self._state.spent())

    def _split(self, table: SiteTable, record: Participation) -> SiteData:
        schema, key = self._study.schema, self._state.split_key()
        if record.split_then:
            rows, tested = split_then(table.file, schema, table.reading, key)
        else:
            rows, self._notes = checked_rows(self._study, table)
            tested = held_out(rows.people, key)
        self._state.hold(fingerprint(rows, schema, tested))
        return SiteData.of_one_site(rows, tested, self.name)
