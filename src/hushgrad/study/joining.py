"""A site's or a keeper's part in a study, from its file to the files that it writes."""

from dataclasses import dataclass
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from hushgrad.analyses.metrics.results import Comparison, Result
from hushgrad.data.options import Reading
from hushgrad.errors import BudgetExceeded, StateError
from hushgrad.federation.site import Site
from hushgrad.study.display import Display
from hushgrad.study.folders import check_outside, claim_output, is_claimed, locked
from hushgrad.study.outputs import write_joint_results, write_local_results
from hushgrad.study.store.attending import Attendance
from hushgrad.study.store.letters import Correspondence
from hushgrad.study.store.store import Store
from hushgrad.study.store.waiting import Limits
from hushgrad.study.study_file import Study
from hushgrad.transport.keys import SecretKey


@dataclass(frozen=True, kw_only=True)
class Premises:
    """What a party has of its own. `budget` is its total epsilon over all studies with this `state`."""

    key: SecretKey
    data: Path | None
    reading: Reading
    state: Path
    out: Path
    budget: float | None = None


def join(
    study: Study, own: Premises, store: Store, limits: Limits, display: Display
) -> tuple[Result, Comparison | None]:
    """Take part, or go on doing so, and write the results. A keeper with no rows has no comparison."""
    name = study.name_of(own.key.public_key)
    if (name in study.sites) != (own.data is not None):
        role = "a site, and needs its table" if own.data is None else "only a keeper, and takes no table"
        raise ValueError(f"{name!r} is {role}")
    check_outside(store, own.data, own.state, own.out)
    joined = own.state / f"joined-{study.digest[:16]}"
    if is_claimed(own.out, study.digest, repr(name)) and not joined.exists():
        raise StateError(
            f"{own.out} shows that {name!r} joined this study with another `state` than {own.state}; "
            "give that one, which knows what was sent and spent"
        )
    rows = None if own.data is None else study.read(own.data, own.reading)
    with locked(own.state):
        site = Site.of_study(study.agreement, rows, own.key, own.state, budget=own.budget)
        if rows is not None:
            _check_room(site, own.state)
        joined.touch(0o600)
        claim_output(own.out, study.digest, repr(name))
        coordinator = Correspondence(study.digest, own.key, study.coordinator, coordinating=False)
        Attendance(store, coordinator, site, display.tell).attend(
            limits, lambda: display.advance(*site.progress)
        )
        # The scores are the coordinator's word. What was promised is this site's own knowledge.
        promised = {"epsilon": study.epsilon, "delta": study.agreement.delta, "digest": study.digest}
        result = replace(cast(Result, site.result), method="secure", simulated=False, **promised)
        write_joint_results(own.out, study, result, site.model)
        if rows is None:
            return result, None
        comparison, models = site.compare()
        comparison = replace(comparison, name=name)
        write_local_results(own.out, study, comparison, models, rows.notes)
    return result, comparison


def _check_room(site: Site, state: Path) -> None:
    """Before the roll call, so that the others spend nothing on a study that this site cannot afford."""
    try:
        site.check_room()
    except BudgetExceeded as error:
        raise BudgetExceeded(
            f"{error}. Studies add up; to allow a larger total, give it as `budget`"
        ) from None
    except StateError:
        if site.agreement.private:
            raise
        raise StateError(
            f"the ledger in {state} holds a private study, which one without an epsilon would undo"
        ) from None
