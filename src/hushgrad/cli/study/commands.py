"""`hushgrad study`: analyses across real sites, with no pooled file."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

from hushgrad.cli import table_options as table
from hushgrad.cli.study.new import new
from hushgrad.data.options import Reading
from hushgrad.errors import MisfitError

study = typer.Typer(help="Analyse tables across real sites, whose rows never leave them.")


def _option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar)


StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.", show_default=False)]
Data = Annotated[Path | None, typer.Argument(help="This site's table.", show_default=False)]
Key = Annotated[Path, _option("This party's secret key.", "NAME.key")]
Via = Annotated[str, _option("A folder or fsspec URL that all parties can write to.", "URL")]
Out = Annotated[Path, _option("The folder for the results.", "DIR")]
Timeout = Annotated[float, _option("Give up after waiting this long for a party that is needed.", "SECONDS")]
Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]

study.command("new")(new)


@study.command("check")
@table.with_reading
def check(
    path: StudyPath,
    data: Data = None,
    people: Annotated[
        int | None,
        typer.Option(
            min=1, max=10**9, metavar="N", help="How many people all the sites hold, for the forecast."
        ),
    ] = None,
    *,
    reading: Reading,
) -> None:
    """Show what a study asks, how this site's table fits it, and what would leave. Nothing is sent."""
    from hushgrad.cli.study.display import describe_fit, describe_forecast, describe_study, print_lines
    from hushgrad.study.checking import SiteTable, check_table
    from hushgrad.study.study import Study

    agreed = Study.load(path)
    lines = describe_study(agreed)
    if data:
        checked = check_table(agreed, SiteTable(data, reading))
        lines += describe_fit(agreed, checked)
        if checked.refusal or checked.rows is None:
            print_lines(lines)
            raise MisfitError(checked.refusal)
        people = people or len(checked.rows.people) * len(agreed.sites)
    print_lines([*lines, *describe_forecast(agreed, people)])


@study.command("join")
@table.with_reading
def join(
    path: StudyPath,
    data: Data = None,
    *,
    key: Key,
    via: Via,
    out: Out,
    state: Annotated[
        Path | None, _option("This key's ledgers. Default: where they were, or beside the key.", "DIR")
    ] = None,
    budget: Annotated[
        float | None, _option("The total epsilon over all studies of this key. Default: this study's.", "E")
    ] = None,
    timeout: Timeout = 3600,
    as_json: Json = False,
    reading: Reading,
) -> None:
    """Take part in a study as a site, or with no table as a keeper. Repeat the command to resume."""
    from hushgrad.cli.study.display import print_results, progress
    from hushgrad.study import joining
    from hushgrad.study.checking import SiteTable
    from hushgrad.study.store.store import Store
    from hushgrad.study.store.waiting import Limits
    from hushgrad.study.study import Study

    agreed, store, limits = Study.load(path), Store(via), Limits(timeout)
    own = joining.SiteSettings(
        key=key, table=SiteTable(data, reading) if data else None, state=state, out=out, budget=budget
    )
    with progress(agreed, len(agreed.sites)) as display:
        results, local = joining.join(agreed, own, store, limits, display)
    print_results(results, local, out, as_json)


@study.command("run")
def run(
    path: StudyPath,
    key: Key,
    via: Via,
    out: Out,
    timeout: Timeout = 3600,
    patience: Annotated[
        float, _option("Wait this long for a party that the study can do without.", "SECONDS")
    ] = 60,
    as_json: Json = False,
) -> None:
    """Coordinate a study, and write its results and report. Repeat the command to resume."""
    from hushgrad.cli.study.display import print_results, progress
    from hushgrad.study.coordinating import coordinate
    from hushgrad.study.store.store import Store
    from hushgrad.study.store.waiting import Limits
    from hushgrad.study.study import Study

    agreed, store, limits = Study.load(path), Store(via), Limits(timeout, patience)
    with progress(agreed, len(agreed.sites)) as display:
        results = coordinate(agreed, key, store, out, limits, display)
    print_results(results, None, out, as_json)


@study.command("simulate")
@table.with_reading
def simulate(
    path: StudyPath,
    data: Annotated[list[Path], typer.Argument(help="A table for each site, which is named after its file.")],
    *,
    out: Out,
    as_json: Json = False,
    reading: Reading,
) -> None:
    """Play every party of a study on this machine, with keys and ledgers that are thrown away."""
    from hushgrad.cli.study.display import print_results, progress
    from hushgrad.study import simulating
    from hushgrad.study.checking import SiteTable
    from hushgrad.study.study import Study

    agreed, tables = Study.load(path), {each.stem: SiteTable(each, reading) for each in data}
    if len(tables) < len(data):
        raise ValueError("two tables have the same name, and a site is named after its file")
    with progress(agreed, len(tables), "Nothing was kept.") as display:
        results, local = simulating.simulate(agreed, tables, out, display)
    print_results(results, local, out, as_json)


@study.command("app")
def app() -> None:
    """Print the folder of the Flower app that carries a study, for 'flwr run'."""
    print(files("hushgrad") / "flower" / "study-app")
