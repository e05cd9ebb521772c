"""Keeping an output from destroying what cannot be made again."""

from collections.abc import Iterable
from pathlib import Path


def check_output(output: Path, inputs: Iterable[Path | None] = ()) -> None:
    if output.is_dir():
        raise ValueError(f"the output {output} is a folder; name a file")
    if not output.is_file():
        return
    for path in filter(None, inputs):
        for each in path.glob("*.*") if path.is_dir() and _is_in_checkpoint(output) else [path]:
            if each.exists() and output.samefile(each):
                raise ValueError(f"the output {output} is also an input, which is never overwritten")
    with output.open("rb") as file:
        if b"PRIVATE KEY-----" in file.read(64):
            raise ValueError(f"{output} is a secret key, which is never overwritten")


def _is_in_checkpoint(output: Path) -> bool:
    """A round or a message may lie in a model's folder, and be replaced there. Its own files may not."""
    return output.suffix in (".safetensors", ".json")
