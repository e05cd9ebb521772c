"""A whole study on one machine, with keys and ledgers of its own."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from hushgrad.base.files import scratch_folder
from hushgrad.data.io.table import as_source, refuse_repeats
from hushgrad.data.people import refuse_overlap
from hushgrad.errors import DataError, MisfitError
from hushgrad.federation.coordinator import Coordinator
from hushgrad.study.checking import SiteTable
from hushgrad.study.folders import claim_output
from hushgrad.study.party import Party
from hushgrad.study.results import OwnResults, Results
from hushgrad.study.store.waiting import Display
from hushgrad.study.study import Study
from hushgrad.transport.keys import SecretKey

SITES = "sites"


class DirectLink:
    """Hands each request straight to the parties."""

    def __init__(self, parties: Mapping[str, Party]) -> None:
        self._parties = parties

    def exchange(
        self, request: bytes, parties: Sequence[str], needed: int, accept: Callable[[str, bytes], None]
    ) -> None:
        for name in parties:
            accept(name, self._parties[name].answer(request))


def simulate(
    study: Study, tables: Mapping[str, SiteTable], out: Path | None, display: Display
) -> tuple[Results, dict[str, OwnResults]]:
    """Play every party, with a site for each table. Each site's own results go to a folder of its name."""
    if len(tables) < 2:
        raise ValueError("a study needs the tables of at least 2 sites")
    refuse_repeats([as_source(each.file) for each in tables.values()])
    for name in tables:
        if out and (Path(name).name != name or name == ".." or "\\" in name):
            raise ValueError(f"a site's results go to a folder of its name, which cannot be {name!r}")
    # With keepers the noise is set for the quorum, so a simulation has one too.
    keepers = [f"keeper of {len(tables)} sites"] * bool(study.keepers)
    own, keys = SecretKey.generate(), {name: SecretKey.generate() for name in (*sorted(tables), *keepers)}
    public = ({name: keys[name].public_key for name in names} for names in (sorted(tables), keepers))
    study = Study(study.document, (own.public_key, next(public), next(public)))
    with scratch_folder() as folder:
        parties, misfits = {}, []
        for index, (name, key) in enumerate(keys.items()):
            try:
                parties[name] = Party(study, key, tables.get(name), folder / str(index))
            except DataError as error:
                misfits.append(str(error))
        if misfits:
            raise MisfitError("\n\n".join(misfits))
        if not (study.schema.person or study.schema.rows_are_people):
            refuse_overlap([each.rows for each in parties.values() if each.rows is not None])
        if out:
            claim_output(out, "on one machine", "trying it out", study.analysis_names)
        coordinator = Coordinator(study.agreement, own)
        results = Results(
            study, coordinator.run(DirectLink(parties), lambda: display.advance(*coordinator.progress))
        )
        local = {name: found for name in tables if (found := parties[name].own_results())}
    if out:
        results.write(out)
        for name, found in local.items():
            found.write(out / SITES / name)
    return results, local
