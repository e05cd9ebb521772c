"""Everything that `hushgrad` and `hushgrad.flower` export says what it does, and what each argument means."""

import inspect
import re

import pytest

import hushgrad as hg

EXPORTS = {
    f"{package.__name__}.{name}": (package, name)
    for package in (hg, hg.flower)
    for name in dir(package)
    if name != "flower"
}


def is_public_method(kind, name):
    """A docstring that starts with "@private" keeps a method, and all that override it, out of the API."""
    versions = [getattr(base, name) for base in kind.__mro__ if name in vars(base)]
    return (
        not name.startswith("_")
        and inspect.isroutine(versions[0])
        and callable(versions[0])
        and getattr(versions[0], "__module__", "").startswith("hushgrad")
        and not any((each.__doc__ or "").startswith("@private") for each in versions)
    )


def undocumented(function):
    """The arguments that the docstring does not list, or the docstring itself."""
    if not (text := inspect.getdoc(function)):
        return ["a docstring"]
    called = function.__init__ if inspect.isclass(function) else function
    if inspect.ismethoddescriptor(called):  # a built-in constructor
        return []
    names = inspect.signature(called).parameters.keys() - {"self"}
    return sorted(name for name in names if not re.search(rf"^    \**{name}: ", text, re.MULTILINE))


@pytest.mark.parametrize(("package", "name"), EXPORTS.values(), ids=EXPORTS)
def test_every_argument_is_documented(package, name):
    if package is hg.flower:
        pytest.importorskip("flwr")
    found = {name: (export := getattr(package, name))}
    if inspect.isclass(export):
        found |= {each: getattr(export, each) for each in dir(export) if is_public_method(export, each)}
    assert {each: missing for each, function in found.items() if (missing := undocumented(function))} == {}
