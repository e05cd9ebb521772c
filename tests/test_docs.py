import doctest
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCE = ROOT / "src"
WITH_EXAMPLES = [
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in path.read_text()
]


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


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/guides/library.md",
        "docs/guides/secure-aggregation.md",
        "docs/guides/person-privacy.md",
    ],
)
def test_the_python_examples_run(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(block, names)
    assert names["receiver"].count >= 1


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", ["reference/patents.md", "guides/person-privacy.md"])
def test_claims_and_proofs_name_real_code_and_tests(page):
    references = re.findall(r"`([\w/]+\.py)::(\w+)`", (ROOT / "docs" / page).read_text())
    assert references
    for file, name in references:
        folder = ROOT / ("tests" if name.startswith("test_") else "src/hushgrad")
        assert re.search(rf"(def|class) {name}\b", (folder / file).read_text()), f"{file}::{name}"
