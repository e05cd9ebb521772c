import subprocess
import sys

import numba
import pytest
from filelock import FileLock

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


KERNELS = """
import sys
import numpy as np
from hushgrad.base.jit import kernel

@kernel
def ramp(count):
    return np.arange(count) * 2.0

@kernel
def total(count):
    return ramp(count).sum()

import numba
print(flush=True), sys.stdin.readline()
print(total(4), len(total.stats.cache_misses), "numba.np.random.generator_methods" in sys.modules)
"""


def test_processes_side_by_side_compile_a_kernel_once_and_the_others_load_no_compiler(tmp_path):
    (script := tmp_path / "kernels.py").write_text(KERNELS)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    both = [subprocess.Popen([sys.executable, script], **pipes) for _ in range(2)]
    for each in both:
        each.stdout.readline()
    for each in both:
        print(file=each.stdin, flush=True)
    assert sorted(each.communicate()[0] for each in both) == ["12.0 0 False\n", "12.0 1 True\n"]


@pytest.mark.parametrize(
    "line", ["from tools.rates import RATE", "from tools import rates; RATE = rates.RATE"]
)
def test_an_upgrade_of_another_file_reaches_a_cached_kernel(tmp_path, line):
    (folder := tmp_path / "tools").mkdir()
    (folder / "middle.py").write_text(line)
    (folder / "taxes.py").write_text(
        "from hushgrad.base.jit import kernel\nfrom tools.middle import RATE\n"
        "@kernel\ndef tax(price): return RATE * price\nprint(tax(10))"
    )
    for rate in (2, 3):
        (folder / "rates.py").write_text(f"RATE = {rate}")
        printed = subprocess.check_output([sys.executable, "-B", "-c", "import tools.taxes"], cwd=tmp_path)
        assert int(printed) == 10 * rate


def test_a_failed_compilation_ends_its_turn_and_a_turn_that_never_ends_is_not_waited_out(cache, monkeypatch):
    failing = kernel(double)
    with pytest.raises(numba.TypingError):
        failing(None)
    monkeypatch.setattr("hushgrad.base.dispatchers._LONGEST_WAIT", 0.01)
    with FileLock(failing._dispatcher._cache._lock_file, timeout=0):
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
