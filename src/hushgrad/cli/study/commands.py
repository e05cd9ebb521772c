"""`hushgrad study`: training across real sites, with no pooled file."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer

from hushgrad.cli import table_options as table
from hushgrad.cli.study.new import new
from hushgrad.data.options import Reading

study = typer.Typer(help="Train one model across real sites, whose rows never leave them.")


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
def check(path: StudyPath, data: Data = None, *, reading: Reading) -> None:
    """Show what a study asks, how this site's table fits it, and what would leave. Nothing is sent."""
    from hushgrad.cli.study.display import describe_fit, describe_study, print_lines
    from hushgrad.study.study_file import Study

    agreed = Study.load(path)
    fit = [] if data is None else describe_fit(agreed.description, agreed.read(data, reading))
    print_lines([*describe_study(agreed), *fit])


@study.command("join")
@table.with_reading
def join(
    path: StudyPath,
    data: Data = None,
    *,
    key: Key,
    via: Via,
    state: Annotated[Path, _option("This party's ledgers. Keep it, and use it for every study.", "DIR")],
    out: Out,
    budget: Annotated[
        float | None, _option("The total epsilon over all studies of this state. Default: this study's.", "E")
    ] = None,
    timeout: Timeout = 3600,
    as_json: Json = False,
    reading: Reading,
) -> None:
    """Take part in a study as a site, or with no table as a keeper. Repeat the command to resume."""
    from hushgrad.cli.study.display import print_result, progress
    from hushgrad.study import joining
    from hushgrad.study.folders import check_outside
    from hushgrad.study.store.store import Store
    from hushgrad.study.store.waiting import Limits
    from hushgrad.study.study_file import Study
    from hushgrad.transport.keys import SecretKey

    agreed, store, limits = Study.load(path), Store(via), Limits(timeout)
    check_outside(store, key)
    own = joining.Premises(
        key=SecretKey.load(key), data=data, reading=reading, state=state, out=out, budget=budget
    )
    with progress(agreed) as display:
        result, comparison = joining.join(agreed, own, store, limits, display)
    print_result(agreed, result, comparison, out, as_json)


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
    """Coordinate a study, and write its model and report. Repeat the command to resume."""
    from hushgrad.cli.study.display import print_result, progress
    from hushgrad.study.coordinating import coordinate
    from hushgrad.study.folders import check_outside
    from hushgrad.study.store.store import Store
    from hushgrad.study.store.waiting import Limits
    from hushgrad.study.study_file import Study
    from hushgrad.transport.keys import SecretKey

    agreed, store, limits = Study.load(path), Store(via), Limits(timeout, patience)
    check_outside(store, key)
    with progress(agreed) as display:
        result = coordinate(agreed, SecretKey.load(key), store, out, limits, display)
    print_result(agreed, result, None, out, as_json)


@study.command("app")
def app() -> None:
    """Print the folder of the Flower app that carries a study, for 'flwr run'."""
    print(files("hushgrad") / "flower" / "study-app")
