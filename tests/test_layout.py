import re
from pathlib import Path

PACKAGE = Path(__file__).parents[1] / "src" / "hushgrad"
OPTION = re.compile(r"(?<![-\w])--[a-z][a-z-]*")
CSS_VARIABLE = re.compile(r"var\(--[\w-]+|--[\w-]+\s*:")


def options_in(path):
    text = path.read_text()
    return OPTION.findall(CSS_VARIABLE.sub("", text) if path.suffix == ".jinja" else text)


def test_only_the_command_line_names_options():
    files = [path.relative_to(PACKAGE) for pattern in ("*.py", "*.jinja") for path in PACKAGE.rglob(pattern)]
    named = {file: options for file in files if (options := options_in(PACKAGE / file))}
    assert {file.parts[0] for file in named} == {"cli"}, named


def test_no_module_lies_loose():
    assert [path.name for path in PACKAGE.glob("*.py") if not path.name.startswith("__")] == ["errors.py"]
