"""A short command is mostly its imports, so it must not load what it does not call."""

import ast
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import hushgrad as hg
from hushgrad.base import lazy_scipy
from support.cli import run
from support.studies import write_patients

SLOW = {"jinja2", "matplotlib", "numba", "onnx", "pandas", "scipy", "sklearn", "sqlglot", "torch"}
COMMANDS = """
import sys
from hushgrad.cli import main
for command in sys.argv[1:]:
    try:
        main(command.split())
    except SystemExit as stop:
        assert not stop.code
print(*sys.modules)
"""


def test_predict_and_check_load_no_slow_library(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_patients("t.csv", 0), write_patients("one.csv", 1, 1)
    hg.train("t.csv", label="outcome", method="plain", rounds=2).model.save("m.safetensors")
    kinds = [word for kind in ("table", "regression", "prediction") for word in ("--analysis", kind)]
    assert run("study", "new", "t.csv", "--label", "outcome", "--describe", *kinds, "-o", "s.toml").code == 0
    commands = ["predict m.safetensors one.csv", "study check s.toml t.csv"]
    done = subprocess.run([sys.executable, "-c", COMMANDS, *commands], capture_output=True, text=True)
    assert "The table fits" in done.stdout, done.stderr
    loaded = sorted(SLOW & set(done.stdout.splitlines()[-1].split()))
    assert loaded == []


def test_every_name_that_is_taken_from_scipy_is_there():
    names = {
        each.name
        for path in Path(hg.__file__).parent.rglob("*.py")
        if "lazy_scipy" in (text := path.read_text())
        for node in ast.parse(text).body
        if isinstance(node, ast.ImportFrom) and node.module == lazy_scipy.__name__
        for each in node.names
    }
    assert "expit" in names
    for name in names:
        with suppress(TypeError):  # it has its arguments to ask for
            getattr(lazy_scipy, name)()
    with pytest.raises(AttributeError):
        lazy_scipy.no_such_function()
