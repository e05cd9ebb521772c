"""A site's or a keeper's part in a study, from its files to those that it writes."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from hushgrad.data.io.table import path_of
from hushgrad.errors import DataError
from hushgrad.protocol.key_state import state_of
from hushgrad.study.checking import SiteTable
from hushgrad.study.folders import check_outside, claim_output, is_claimed, locked
from hushgrad.study.party import Party
from hushgrad.study.results import OwnResults, Results
from hushgrad.study.store.attending import Attendance, decline, withdraw_decline
from hushgrad.study.store.letters import Correspondence
from hushgrad.study.store.store import Store
from hushgrad.study.store.waiting import Display, Limits
from hushgrad.study.study import Study
from hushgrad.transport.keys import SecretKey


@dataclass(frozen=True, kw_only=True)
class SiteSettings:
    """What a party has of its own. `budget` is its total epsilon over all the studies of its key."""

    key: Path
    table: SiteTable | None
    out: Path
    state: Path | None = None
    budget: float | None = None


def join(
    study: Study, own: SiteSettings, store: Store, limits: Limits, display: Display
) -> tuple[Results, OwnResults | None]:
    """Take part, or go on doing so, and write the results."""
    study.require_parties()
    path = path_of(own.table.file) if own.table else None
    check_outside(store, own.key, path, own.state, own.out)
    key = SecretKey.load(own.key)
    name = study.name_of(key.public_key)
    if (name in study.sites) != (own.table is not None):
        role = "a site, and needs its table" if own.table is None else "only a keeper, and takes no table"
        raise ValueError(f"{name!r} is {role}")
    state = state_of(own.key, key.public_key, own.state, "study", own.key.with_suffix(".state"))
    coordinator = Correspondence(study.digest, key, study.coordinator, coordinating=False)
    with locked(state):
        joined = is_claimed(own.out, study.digest, repr(name))
        if not joined:
            withdraw_decline(store, coordinator)
        try:
            party = Party(study, key, own.table, state, own.budget, joined)
        except DataError:
            if own.table and (path is None or path.exists()):
                decline(store, coordinator)
            raise
        claim_output(own.out, study.digest, repr(name), study.analysis_names)
        Attendance(store, coordinator, party, display.tell).attend(
            limits, lambda: display.advance(*party.progress)
        )
        assert party.results is not None  # it attends until it has them
        party.results.write(own.out)
        if local := party.own_results():
            _move_aside(local.files, own.out)
            local.write(own.out)
        return party.results, local


def _move_aside(files: Mapping[str, bytes], out: Path) -> None:
    """Models that an earlier release fitted may be in use, and this one cannot make them again."""
    for name, content in files.items():
        stored, earlier = out / name, out / f"earlier-{name}"
        if stored.is_file() and not earlier.exists() and stored.read_bytes() != content:
            stored.rename(earlier)
