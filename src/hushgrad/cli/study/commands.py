"""`hushgrad study`: analyses across real sites, with no pooled file."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

import hushgrad as hg
from hushgrad.cli import table_options as table
from hushgrad.cli.study.new import new
from hushgrad.cli.wording import in_options

study = typer.Typer(help="Analyse tables across real sites, whose rows never leave them.")


def _option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar)


StudyPath = Annotated[Path, typer.Argument(metavar="STUDY", help="The study file.", show_default=False)]
Data = Annotated[Path | None, typer.Argument(help="This site's table or picture folder.", show_default=False)]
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
    reading: dict[str, Any],
) -> None:
    """Show what a study asks, how this site's table fits it, and what would leave. Nothing is sent."""
    from hushgrad.study.describing import FailedCheck

    try:
        print(in_options(str(hg.Study.load(path).check(data, people=people, **reading))))
    except FailedCheck as failed:
        print(in_options(str(failed.check)))
        raise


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
    reading: dict[str, Any],
) -> None:
    """Take part in a study as a site, or with no table as a keeper. Repeat the command to resume."""
    from hushgrad.cli.study.display import print_results, progress

    agreed, own = hg.Study.load(path), {"state": state, "budget": budget, **reading}
    with progress(agreed, len(agreed.sites)) as display:
        results = agreed.join(data, key=key, via=via, out=out, timeout=timeout, display=display, **own)
    print_results(results, out, as_json, [line for each in results.local.values() for line in each.advice])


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

    agreed = hg.Study.load(path)
    with progress(agreed, len(agreed.sites)) as display:
        results = agreed.run(key=key, via=via, out=out, timeout=timeout, patience=patience, display=display)
    print_results(results, out, as_json)


@study.command("simulate")
@table.with_reading
def simulate(
    path: StudyPath,
    data: Annotated[
        list[Path], typer.Argument(help="A table or picture folder for each site, named after it.")
    ],
    *,
    out: Out,
    as_json: Json = False,
    reading: dict[str, Any],
) -> None:
    """Play every party of a study on this machine, with keys and ledgers that are thrown away."""
    from hushgrad.cli.study.display import print_results, progress
    from hushgrad.study.simulating import SITES

    agreed = hg.Study.load(path)
    with progress(agreed, len(data), "Nothing was kept.") as display:
        results = agreed.simulate(data, out=out, display=display, **reading)
    print_results(results, out, as_json, [f"Each site's own results are in {out / SITES}"])


@study.command("app")
def app() -> None:
    """Print the folder of the Flower app that carries a study, for 'flwr run'."""
    print(files("hushgrad") / "flower" / "study-app")
