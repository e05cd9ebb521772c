"""`hushgrad flower`"""

from pathlib import Path
from typing import Annotated

import typer

from hushgrad.cli.shared_options import Method, method_name


def flower(
    folder: Annotated[Path, typer.Argument(help="The folder to make. It must not exist.")],
    nodes: Annotated[int, typer.Option(help="How many SuperNodes there are.")] = 3,
    epsilon: Annotated[
        float | None, typer.Option(help="The most that one run, or one local report, may spend.")
    ] = None,
    budget: Annotated[
        float | None, typer.Option(help="Each node's total epsilon over all runs. Default: --epsilon.")
    ] = None,
    method: Annotated[
        Method | None, typer.Option(help="The only method that the nodes accept. Default: secure-dp.")
    ] = None,
    port: Annotated[int, typer.Option(help="The SuperLink's port on this machine.")] = 8000,
) -> None:
    """Write the keys, the group and each node's settings for a trial Flower federation."""
    from hushgrad.flower.trial import write_trial

    name = method_name(method, epsilon is not None or budget is not None) if method else "secure-dp"
    write_trial(folder, nodes, name, epsilon, budget, port)
    print(f"Wrote {folder}, which holds every party's secret key. Its {nodes:,} nodes accept only {name}.")
    print(f"Set FLWR_HOME to it, and give node N the option --node-config {folder / 'site-N.toml'}")
