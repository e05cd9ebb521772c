"""The commands of docs/guides/files.md, in order."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from hushgrad.model.checkpoints.tensor_files import read_tensors, write_tensors
from support.exchange import gaussian
from support.file_rounds import succeeds

DOCS = Path(__file__).parents[3] / "docs"
PAGE = (DOCS / "guides/files.md").read_text()
REFERENCE = (DOCS / "reference/file-commands.md").read_text()


@pytest.mark.usefixtures("office")
def test_the_pages_commands_run():
    start = gaussian(20, 30)
    Path("gpt").mkdir()
    Path("gpt-trained").mkdir()
    for name, step in [("model", 0), ("north", 1), ("south", 5), ("gpt/model", 0), ("gpt-trained/model", 2)]:
        write_tensors(f"{name}.safetensors", {"w": start + step})
    for name in ("city", "county"):
        write_tensors(f"{name}.safetensors", {"w": gaussian(9, 20, 30)})
    merged = 0
    for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL):
        for line in block.replace("\\\n", "").splitlines():
            if words := shlex.split(line, comments=True):
                assert words[0] == "hushgrad"
                succeeds(" ".join(words[1:]))
        if (model := Path("model-2.safetensors")).exists():
            assert np.mean(read_tensors(model)["w"] - start) > 0
            model.unlink()
            merged += 1
    assert merged == 3
    assert Path("mean.safetensors").exists() and Path("gpt-2/model.safetensors").exists()


def test_the_reference_names_every_option():
    for command in ("round", "pack", "merge", "group", "answer", "inspect"):
        options = set(re.findall(r"--[a-z][a-z-]+", succeeds(f"{command} --help").out))
        assert {option for option in options if option not in REFERENCE} <= {"--help", "--output"}
