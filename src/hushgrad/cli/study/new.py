"""`hushgrad study new`"""

from pathlib import Path
from typing import Annotated

import typer

from hushgrad.base.settings import settings_from
from hushgrad.cli import table_options as table
from hushgrad.cli.options import Output, in_panel
from hushgrad.data.options import Reading, Roles


@table.with_reading
def new(
    sample: Annotated[Path, typer.Argument(help="A table with the study's columns, such as one site's own.")],
    output: Output,
    coordinator: Annotated[Path, in_panel("Parties", "The coordinator's public key.", "NAME.pub")],
    site: Annotated[list[str], in_panel("Parties", "A site and its public key. Repeat it.", "NAME=NAME.pub")],
    keeper: Annotated[
        list[str] | None, in_panel("Parties", "A keeper, which lets sites drop out.", "NAME=NAME.pub")
    ] = None,
    quorum: Annotated[
        int | None, in_panel("Parties", "With keepers, the fewest sites in a sum. Default: a majority.", "N")
    ] = None,
    label: table.Label = None,
    event: table.Event = None,
    person: table.Person = None,
    rows_are_people: table.RowsArePeople = False,
    drop: table.Drop = None,
    categories: table.Category = None,
    numbers: table.Number = None,
    schema: table.Schema = None,
    epsilon: Annotated[float | None, in_panel("Privacy", "Each person's total (default 3).", "E")] = None,
    delta: Annotated[float | None, in_panel("Privacy", "Its delta (default 1e-6).", "D")] = None,
    no_epsilon: Annotated[
        bool, in_panel("Privacy", "Add no noise: the model then protects nobody.", None, "--no-epsilon")
    ] = False,
    title: Annotated[str | None, in_panel("Training", "The study's name in its report.", "TEXT")] = None,
    model: Annotated[str, in_panel("Training", "linear (default) or mlp.", "NAME")] = "linear",
    rounds: Annotated[int | None, in_panel("Training", "Usually 100.", "N")] = None,
    bits: Annotated[float | None, in_panel("Training", "With --no-epsilon, the bits a value.", "B")] = None,
    *,
    reading: Reading,
) -> None:
    """Draft a study file from a sample's columns. It copies no value but the class names."""
    arguments = dict(locals())
    from hushgrad.base.files import write_atomically
    from hushgrad.cli.study.display import print_lines
    from hushgrad.data.schema.draft import draft
    from hushgrad.federation.agreement import STUDY_EPSILON
    from hushgrad.protocol.terms import DEFAULT_DELTA
    from hushgrad.report.wording import guarantee
    from hushgrad.study.study_file import Privacy, Study, StudyFile

    if output.exists():
        raise ValueError(f"{output} exists, and a study file is never overwritten; choose another name")
    if no_epsilon and (epsilon, delta) != (None, None):
        raise ValueError("--no-epsilon takes neither --epsilon nor --delta")
    sites, keepers = _parties("--site", site), _parties("--keeper", keeper or [])
    single = {role: table.only(role, arguments[role]) for role in ("label", "event", "person")}
    description, notes = draft(sample, settings_from(Roles, arguments | single | {"site": None}), reading)
    lines = StudyFile(
        hushgrad_study=1,
        title=f"Predicting {description.label:.100}" if title is None else title,
        model=model,
        rounds=rounds,
        bits=bits,
        quorum=len(sites) // 2 + 1 if keepers and quorum is None else quorum,
        coordinator=_key(coordinator),
        privacy=Privacy(
            epsilon="none" if no_epsilon else STUDY_EPSILON if epsilon is None else epsilon,
            delta=None if no_epsilon else DEFAULT_DELTA if delta is None else delta,
            unit="row" if description.person is None else "person",
        ),
        data={"task": description.task} | description.to_dict(),
        sites=sites,
        keepers=keepers,
    )
    text = lines.to_toml()
    study = Study.parse(text)
    write_atomically(output, text.encode(), overwrite=False)
    promise = guarantee(study.epsilon, lines.privacy.delta, description)
    print_lines(
        [*notes, *promise, f"Wrote {output}, digest {study.digest}", "Review it, and send it to every party."]
    )


def _parties(option: str, pairs: list[str]) -> dict[str, str]:
    parties: dict[str, str] = {}
    for pair in pairs:
        name, _, path = pair.partition("=")
        if not (name and path):
            raise ValueError(f"{option} takes a name and a public key, as in north=north.pub, not {pair!r}")
        if name in parties:
            raise ValueError(f"{option} names {name!r} twice")
        parties[name] = _key(Path(path).expanduser())
    return parties


def _key(path: Path) -> str:
    from hushgrad.transport.keys import PublicKey

    return PublicKey.load(path).raw.hex()
