import subprocess
import sys

import numba
import pytest

from hushgrad.base import jit
from hushgrad.base.compiling import on_first_compile
from hushgrad.base.jit import kernel


def double(value):
    return 2 * value


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    return tmp_path


def compilations():
    """How often a compilation is announced when two new kernels are called."""
    announced = []
    with on_first_compile(lambda: announced.append(True)):
        assert (kernel(double)(2), kernel(double)(0.25)) == (4, 0.5)
    return len(announced)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept", [0, 40])
def test_a_cut_cache_is_compiled_again_and_mended(cache, suffix, kept):
    assert compilations() == 1
    for path in cache.rglob(f"*.{suffix}"):
        path.write_bytes(path.read_bytes()[:kept])
    assert compilations() == 1
    compilations()
    assert compilations() == 0


def test_a_cache_that_cannot_be_written_costs_only_a_compilation(cache):
    compilations()
    for path in list(cache.rglob("*.nb?")):
        path.unlink()
        path.mkdir()
    assert compilations() == 1


COMMAND = """
import sys
from hushgrad import cli
try:
    cli.main(["--help"])
except SystemExit:
    assert "numba" not in sys.modules

def command(*_, **__):
    from hushgrad.base.jit import kernel
    kernel(lambda: 1)(), kernel(lambda: 2)()

cli.build_app = lambda _: command
cli.main(["any"])
"""


def test_the_command_line_says_once_that_it_compiles_and_help_needs_no_numba():
    result = subprocess.run([sys.executable, "-c", COMMAND], capture_output=True, text=True, check=True)
    assert result.stderr.startswith("Compiling kernels") and result.stderr.count("\n") == 1


def test_a_kernel_is_compiled_once_its_calls_have_used_the_allowance_or_another_was(monkeypatch):
    def calls(*costs):
        monkeypatch.setattr(jit, "_allowance", 10)
        # Only Python's integers can pass 64 bits.
        return [kernel(cost=cost and (lambda _, cost=cost: cost))(double)(2**62) == 2**63 for cost in costs]

    assert calls(4, 4, 4, 1) == [True, True, False, False]
    assert calls(1, None, 1) == [True, False, False]
