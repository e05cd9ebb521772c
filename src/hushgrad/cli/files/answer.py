"""`hushgrad answer`"""

from pathlib import Path
from typing import Annotated

import typer

from hushgrad.cli.outputs import check_output
from hushgrad.cli.shared_options import Output, State


def answer(
    request: Annotated[Path, typer.Argument(help="What merge --request wrote.")],
    output: Output,
    group: Annotated[Path, typer.Option(help="Your own copy of the group's file.", show_default=False)],
    identity: Annotated[Path, typer.Option(help="Your secret key, NAME.key.", show_default=False)],
    to: Annotated[Path, typer.Option(help="The coordinator's public key, NAME.pub.", show_default=False)],
    state: State = None,
) -> None:
    """As a group's keeper, unlock the sum of the members that a request names."""
    from hushgrad.base.files import atomic_file
    from hushgrad.protocol.formats.request import read_request, read_request_file
    from hushgrad.protocol.key_state import sender_state
    from hushgrad.protocol.sender_terms import Terms

    check_output(output, [request, group, identity, to])
    asked, folder = read_request_file(request), sender_state(state, identity)
    keeper = Terms(state=folder, to=to, identity=identity, group=group).keeper()
    with atomic_file(output) as file:
        file.writelines(keeper.answer_in_parts(asked))
    print(f"Wrote {output} for {len(read_request(asked, None).members):,} members; state in {folder}")
