"""Keeping an output from destroying what cannot be made again."""

from collections.abc import Iterable
from pathlib import Path


def check_output(output: Path, inputs: Iterable[Path | None] = ()) -> None:
    if output.is_dir():
        raise ValueError(f"the output {output} is a folder; name a file")
    if not output.is_file():
        return
    if any(path and path.exists() and output.samefile(path) for path in inputs):
        raise ValueError(f"the output {output} is also an input, which is never overwritten")
    with output.open("rb") as file:
        if b"PRIVATE KEY-----" in file.read(64):
            raise ValueError(f"{output} is a secret key, which is never overwritten")
