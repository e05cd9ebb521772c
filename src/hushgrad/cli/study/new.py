"""`hushgrad study new`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from hushgrad.base.named_values import settings_from
from hushgrad.cli import table_options as table
from hushgrad.cli.shared_options import Output, in_panel
from hushgrad.data.options import Roles

Parties = list[str] | None


@table.with_reading
def new(
    sample: Annotated[list[Path], typer.Argument(help="Tables or picture folders, such as a site's.")],
    output: Output,
    coordinator: Annotated[
        Path | None, in_panel("Parties", "The coordinator's public key.", "NAME.pub")
    ] = None,
    site: Annotated[
        Parties, in_panel("Parties", "A site and its public key. Repeat it.", "NAME=NAME.pub")
    ] = None,
    keeper: Annotated[
        Parties, in_panel("Parties", "A keeper, which lets sites drop out.", "NAME=NAME.pub")
    ] = None,
    quorum: Annotated[
        int | None, in_panel("Parties", "With keepers, the fewest sites in a sum. Default: a majority.", "N")
    ] = None,
    label: table.Label = None,
    event: table.Event = None,
    event_value: table.EventValue = None,
    entry: table.Entry = None,
    person: table.Person = None,
    rows_are_people: table.RowsArePeople = False,
    pictures: table.Pictures = None,
    drop: table.Drop = None,
    category: table.Category = None,
    number: table.Number = None,
    schema: table.Schema = None,
    describe: Annotated[
        bool,
        in_panel(
            "Columns",
            "Copy common categories and rounded ranges, which no epsilon covers.",
            None,
            "--describe",
        ),
    ] = False,
    epsilon: Annotated[float | None, in_panel("Privacy", "Each person's total (default 3).", "E")] = None,
    delta: Annotated[float | None, in_panel("Privacy", "Its delta (default 1e-6).", "D")] = None,
    no_epsilon: Annotated[
        bool, in_panel("Privacy", "Add no noise: the results then protect nobody.", None, "--no-epsilon")
    ] = False,
    title: Annotated[str | None, in_panel("Analyses", "The study's name in its report.", "TEXT")] = None,
    analysis: Annotated[
        list[str] | None,
        in_panel("Analyses", "table, survival, regression or prediction (default). May be repeated.", "KIND"),
    ] = None,
    model: Annotated[
        str | None, in_panel("Analyses", "The prediction's: linear (default), trees or mlp.", "NAME")
    ] = None,
    rounds: Annotated[int | None, in_panel("Analyses", "The most rounds of the prediction.", "N")] = None,
    leave_one_site_out: Annotated[
        bool,
        in_panel(
            "Analyses",
            "With --no-epsilon, score each site by a model of the others.",
            None,
            "--leave-one-site-out",
        ),
    ] = False,
    bits: Annotated[float | None, in_panel("Analyses", "With --no-epsilon, the bits a value.", "B")] = None,
    *,
    reading: dict[str, Any],
) -> None:
    """Draft a study file from a sample's columns. Unless asked, it copies no value but the class names."""
    arguments = dict(locals())
    from hushgrad.api.arguments import reading_of, sources_of
    from hushgrad.base.files import write_atomically
    from hushgrad.cli.study.display import print_lines
    from hushgrad.data.schema.draft import draft_tables, read_sample
    from hushgrad.data.schema.schema_file import read_schema
    from hushgrad.report.protection import guarantee
    from hushgrad.study.drafting import DEFAULT_EPSILON, drafted_study
    from hushgrad.study.study import Study
    from hushgrad.transport.keys import PublicKey

    if output.exists():
        raise ValueError(f"{output} exists, and a study file is never overwritten; choose another name")
    if no_epsilon and (epsilon, delta) != (None, None):
        raise ValueError("--no-epsilon takes neither --epsilon nor --delta")
    sites, keepers = (
        {name: PublicKey.load(path) for name, path in _key_files(option, pairs).items()}
        for option, pairs in (("--site", site), ("--keeper", keeper))
    )
    single = {role: table.only(role, arguments[role]) for role in ("label", "event", "entry", "person")}
    roles = settings_from(Roles, arguments | single | {"site": None})
    declared = read_schema(roles)
    how = reading_of(reading, files := sources_of(sample))
    tables = [read_sample(file, roles, declared, how, private=True) for file in files]
    drafted = draft_tables(tables, roles, declared, describe=describe)
    text = drafted_study(
        drafted,
        analysis or ["prediction"],
        {name: arguments[name] for name in ("model", "rounds") if arguments[name] is not None}
        | ({"leave_one_site_out": True} if leave_one_site_out else {}),
        title=title,
        epsilon=None if no_epsilon else DEFAULT_EPSILON if epsilon is None else epsilon,
        delta=delta,
        bits=bits,
        coordinator=PublicKey.load(coordinator) if coordinator else None,
        sites=sites,
        keepers=keepers,
        quorum=quorum,
    )
    study = Study.parse(text)
    write_atomically(output, text.encode(), overwrite=False)
    purposes = [each.purpose() for each in study.agreement.analyses]
    onward = (
        "Review it, and send it to every party."
        if study.names_parties
        else "It names no parties, so it can only be simulated."
    )
    print_lines(
        [
            *drafted.notes,
            *purposes,
            *guarantee(study.agreement),
            f"Wrote {output}, digest {study.digest}",
            onward,
        ]
    )


def _key_files(option: str, pairs: Parties) -> dict[str, Path]:
    """The values of an option that is repeated as NAME=FILE."""
    named: dict[str, Path] = {}
    for pair in pairs or ():
        name, _, path = pair.partition("=")
        if not (name and path):
            raise ValueError(f"{option} takes a name and a file, as in north=north.pub, not {pair!r}")
        if name in named:
            raise ValueError(f"{option} names {name!r} twice")
        named[name] = Path(path)
    return named
