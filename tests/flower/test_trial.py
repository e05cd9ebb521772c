"""`hushgrad flower`, and the page that starts from it."""

import re
import stat
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from flwr.common.config import parse_config_args

import hushgrad as hg
from hushgrad.flower.client.node_config import read_settings
from support.cli import run
from support.file_rounds import fails, succeeds
from support.local_grid import LocalGrid, run_legacy

PAGE = (Path(__file__).parents[2] / "docs/guides/flower-trial.md").read_text()


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def config_of(node, folder="trial"):
    return parse_config_args([f"{folder}/site-{node}.toml"])


def test_the_pages_app_learns_and_a_second_run_is_refused():
    succeeds(re.search(r"^hushgrad (.*)", PAGE, re.MULTILINE)[1])
    app = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], app)
    config = tomllib.loads(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])["tool"]["flwr"]["app"][
        "config"
    ]
    context = SimpleNamespace(run_config=config | {"trial": "trial"})
    grid = LocalGrid(app["client"], {node + 1: config_of(node) for node in range(3)})

    _, history = run_legacy(grid, app["server_fn"](context).strategy, config["rounds"])
    # It is 0.83 with a deviation of 0.01, so a false alarm is far rarer than 1e-6.
    assert not grid.errors and history.metrics_centralized["accuracy"][-1][1] > 0.6
    run_legacy(grid, app["server_fn"](context).strategy, 1)
    assert ["past the budget of 3" in error for error in grid.errors] == [True] * 3


@pytest.mark.parametrize(
    ("options", "method", "epsilon", "budget"),
    [
        ("--epsilon 1 --budget 4", "secure-dp", 1, 4),
        ("--method secure", "secure", None, None),
        ("--method secure --epsilon 2", "secure-dp", 2, None),
        ("--method private --budget 80", "private", None, 80),
        ("--method multilevel", "multilevel", None, None),
    ],
)
def test_real_and_simulated_nodes_read_the_same_terms(options, method, epsilon, budget, monkeypatch):
    name = "it's a trïal"
    assert run("flower", name, "--nodes", "2", *options.split()).code == 0
    monkeypatch.setenv("FLWR_HOME", name)
    for node in range(2):
        real, simulated = read_settings(config_of(node, name)), read_settings({"partition-id": node})
        for terms in (real, simulated):
            assert (terms.method, terms.epsilon, terms.budget) == (method, epsilon, budget)
            assert terms.state == Path(name, f"state/partition-{node}").resolve()
            assert hg.PublicKey.load(terms.to) == hg.SecretKey.load(f"{name}/coordinator.key").public_key
            assert hg.SecretKey.load(terms.identity).public_key == hg.PublicKey.load(
                f"{name}/site-{node}.pub"
            )
            assert bool(terms.group) == method.startswith("secure")


def test_only_the_owner_can_open_the_folder():
    succeeds("flower trial --epsilon 3")
    assert not Path("trial").stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("trial --epsilon 3", "never overwritten"),
        ("trial/site-0.key --epsilon 3", "never overwritten"),
        (". --epsilon 3", "never overwritten"),
        ("no/new --epsilon 3", "no/new: its folder does not exist"),
        ("new", "needs --epsilon"),
        ("new --epsilon 0", "--epsilon must be"),
        ("new --epsilon 3 --budget 1", "--budget is the total"),
        ("new --epsilon 3 --nodes 1", "--nodes must be"),
        ("new --epsilon 3 --method plain", "takes no --epsilon"),
    ],
)
def test_a_second_run_or_a_typo_changes_nothing(command, cause):
    succeeds("flower trial --epsilon 3")
    before = files()
    fails(f"flower {command}", cause)
    assert files() == before


def test_an_interrupt_leaves_nothing_behind(monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(hg.Group, "save", interrupt)
    assert run("flower", "trial", "--epsilon", "3").code == 130
    assert not files()


def test_a_folder_that_appears_meanwhile_keeps_its_keys(monkeypatch):
    def race(*_):
        Path("trial").mkdir()
        Path("trial/site-0.key").write_text("theirs")

    monkeypatch.setattr(hg.Group, "save", race)
    fails("flower trial --epsilon 3", "trial: ")
    assert files() == {Path("trial"): False, Path("trial/site-0.key"): b"theirs"}
