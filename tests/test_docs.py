import doctest
import importlib
import re
from pathlib import Path

import pytest

import hushgrad as hg
from support.file_rounds import succeeds

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCE = ROOT / "src"
WITH_EXAMPLES = [
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_the_examples_in_docstrings_run(module, tmp_path, monkeypatch):
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    for example in doctest.DocTestFinder().find(importlib.import_module(module)):
        (tmp_path / example.name).mkdir()
        monkeypatch.chdir(tmp_path / example.name)
        runner.run(example)
    assert runner.tries and not runner.failures


@pytest.mark.parametrize("page", ["readme", "library"])
def test_the_python_of_the_first_release_runs_unchanged(page):
    names = {}
    exec((ROOT / "tests" / "vectors" / "docs-0.1.0" / f"{page}.txt").read_text(), names)
    assert names["receiver"].count == 1


def run_python_of(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(block, names)
    return names


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guides/library.md",
        "docs/guides/secure-aggregation.md",
        "docs/guides/person-privacy.md",
        "docs/reference/library.md",
    ],
)
@pytest.mark.usefixtures("empty_folder")
def test_the_python_examples_run(page):
    assert run_python_of(page)["receiver"].count >= 1


def test_the_example_of_local_privacy_has_the_error_that_it_states():
    # The ratio is about chi-squared over its 100 degrees of freedom: outside these bounds once in 1e6.
    error = run_python_of("docs/guides/local-privacy.md")["error"]
    assert 0.4 < error / (hg.Private(epsilon=8, clip=1).expected_error(100) / 1000) < 1.9


def test_the_example_of_compression_keeps_part_of_the_update():
    assert 0.5 < run_python_of("docs/reference/compression.md")["error"] < 0.7  # 0.5 is Shannon's limit


def test_the_pytorch_example_trains_and_then_measures_the_statistics():
    names = run_python_of("docs/guides/models.md")
    model, rows = names["model"], names["rows"]
    assert (names["weights"]["1.bias"] > names["base"]["1.bias"]).all()
    assert model[1].running_mean.allclose(model[0](rows).mean(0), atol=1e-5)


@pytest.mark.usefixtures("empty_folder")
def test_the_flower_examples_build_their_strategies():
    hg.SecretKey.generate().save("coordinator.key")
    hg.Group([hg.SecretKey.generate().public_key for _ in range(2)]).save("group.json")
    names = run_python_of("docs/guides/flower.md")
    assert isinstance(names["strategy"], hg.flower.Strategy)
    assert names["server_fn"](None).config.num_rounds == 10


@pytest.mark.parametrize("page", ["choosing.md", "plan-and-audit.md"])
def test_the_commands_for_planning_run(page):
    commands = re.findall(r"^hushgrad ([^#\n]+)", (ROOT / "docs/guides" / page).read_text(), re.MULTILINE)
    assert commands
    for command in commands:
        assert "private" in succeeds(command).out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", ["reference/patents.md", "reference/person-privacy.md"])
def test_claims_and_proofs_name_real_code_and_tests(page):
    references = re.findall(r"`([\w/]+\.py)::(\w+)`", (ROOT / "docs" / page).read_text())
    assert references
    for file, name in references:
        folder = ROOT / ("tests" if name.startswith("test_") else "src/hushgrad")
        assert re.search(rf"(def|class) {name}\b", (folder / file).read_text()), f"{file}::{name}"
