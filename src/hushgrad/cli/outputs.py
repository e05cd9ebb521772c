"""Keeping an output from destroying what cannot be made again."""

from collections.abc import Iterable
from pathlib import Path


def check_output(output: Path, inputs: Iterable[Path | None] = (), of_tensors: bool = False) -> None:
    """Only an output `of_tensors` may replace a model or an update."""
    if output.is_dir():
        raise ValueError(f"the output {output} is a folder; name a file")
    if not output.is_file():
        return
    for path in filter(None, inputs):
        for each in path.glob("*.*") if path.is_dir() and _is_in_checkpoint(output) else [path]:
            if each.exists() and output.samefile(each):
                raise ValueError(f"the output {output} is also an input, which is never overwritten")
    with output.open("rb") as file:
        if b" KEY-----" in file.read(64):
            raise ValueError(f"{output} is a key, which is never overwritten")
    from hushgrad.protocol.state_folder import LEDGER_FILE  # slow to import, and most outputs are new

    if output.name == LEDGER_FILE:
        raise ValueError(f"{output} is a ledger, which is never overwritten")
    if output.suffix.lower() in (".safetensors", ".npz") and not of_tensors:
        raise ValueError(f"{output} holds tensors, which this output would replace; give it another name")


def _is_in_checkpoint(output: Path) -> bool:
    """A round or a message may lie in a model's folder, and be replaced there. Its own files may not."""
    return output.suffix in (".safetensors", ".json")
