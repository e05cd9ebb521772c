"""`hushgrad group`"""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import typer

from hushgrad.cli.outputs import check_output
from hushgrad.cli.shared_options import Output


def group(
    members: Annotated[
        list[str], typer.Argument(metavar="MEMBER...", help="Each one's public key: NAME.pub, or NAME=FILE.")
    ],
    output: Output,
    keeper: Annotated[list[str] | None, typer.Option(help="A keeper's key: NAME.pub, or NAME=FILE.")] = None,
    quorum: Annotated[
        int | None, typer.Option(help="With keepers, the fewest members in a sum. Default: a majority.")
    ] = None,
) -> None:
    """Write the file of a group, whose coordinator learns only the members' sum."""
    from hushgrad.transport.group import Group
    from hushgrad.transport.keys import PublicKey

    member_files, keeper_files = _by_name(members), _by_name(keeper or ())
    check_output(output, [*member_files.values(), *keeper_files.values()])
    made = Group(
        {name: PublicKey.load(path) for name, path in member_files.items()},
        {name: PublicKey.load(path) for name, path in keeper_files.items()},
        quorum,
    )
    made.save(output)
    print(
        f"Wrote {output}: members {len(made.members):,}, keepers {len(made.keepers):,}, "
        f"quorum {made.quorum:,}, fingerprint {made.fingerprint}"
    )


def _by_name(parties: Iterable[str]) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for party in parties:
        named = "=" in party and not Path(party).exists()
        name, path = party.split("=", 1) if named else (Path(party).stem, party)
        if name in files:
            raise ValueError(f"two keys have the name {name!r}; give each its own, as NAME=FILE")
        files[name] = Path(path)
    return files
