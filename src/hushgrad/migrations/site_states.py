"""A site's state from release 0.2, which kept no record of each study."""

from msgspec import structs

from hushgrad.federation.agreement import Agreement
from hushgrad.federation.site_state import Participation, SiteState


def participation_then(state: SiteState, agreement: Agreement, fresh: Participation) -> Participation | None:
    """The record of a study that was joined under that release, if this one was."""
    digest = agreement.digest
    if not (state.folder / f"joined-{digest[:16]}").exists():
        return None
    runs = [each.run.id.split(":") for ledger in state.ledgers() for each in ledger.reservations]
    start = next((run[1] for run in runs if run[0] == digest), "")
    begun = bool(start) if agreement.context.private else state.spent().exposed
    return structs.replace(fresh, split_then=begun, start=start)
