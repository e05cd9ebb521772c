"""What any command prints, to a terminal or under an old encoding."""

import io
import sys
from contextlib import suppress

import pytest
import typer
from rich.console import Console
from rich.table import Table

from hushgrad import cli
from hushgrad.cli.screen import passing_bars, plain_console

# Sets the window's title, hides what follows, clears the screen in eight bits, and reverses the line.
HOSTILE = "a\x1b]0;title\x07\x1b[8m\x9b2J\r\u202eb"


class Screen(io.TextIOWrapper):
    def __init__(self, terminal, encoding):
        super().__init__(io.BytesIO(), encoding, newline="")
        self.isatty = lambda: terminal


@pytest.fixture
def shown(monkeypatch):
    """Runs a function as the body of a command, and gives all that reached the screen."""

    def shown(body, terminal=True, encoding="utf-8"):
        monkeypatch.setenv("TERM", "xterm")
        monkeypatch.setattr("hushgrad.cli.files.keygen.keygen", lambda: body() and None)
        with monkeypatch.context() as patch, suppress(SystemExit):
            screen = Screen(terminal, encoding)
            patch.setattr(sys, "stdout", screen), patch.setattr(sys, "stderr", screen)
            cli.main(["keygen"])
        screen.flush()
        return screen.buffer.getvalue()

    return shown


def table(text):
    (table := Table("site")).add_row(text)
    return table


def fail(text):
    raise ValueError(text)


def under_a_bar(text):
    with passing_bars() as bars:
        bars.console.print(text)


def printed_under_a_bar(text):
    with passing_bars():
        print(text, file=sys.stderr)


WAYS = {
    "print": print,
    "print to errors": lambda text: print(text, file=sys.stderr),
    "echo": typer.echo,
    "note": lambda text: typer.echo(text, err=True),
    "table": lambda text: Console(markup=False).print(table(text)),
    "console": lambda text: plain_console(stderr=True).print(text),
    "under a bar": under_a_bar,
    "printed under a bar": printed_under_a_bar,
    "error": fail,
}


@pytest.mark.parametrize("way", WAYS)
def test_escapes_stay_text(shown, way):
    text = shown(lambda: WAYS[way](HOSTILE)).decode()
    assert r"\x1b]0;title" in text and r"\x9b2J" in text
    assert not any(escape in text for escape in ("\x1b]", "\x07", "\x1b[8m", "\x9b", "\u202e"))


def test_a_progress_bar_still_draws(shown):
    def draw():
        with passing_bars() as bar:
            bar.add_task("packing")

    text = shown(draw)
    assert b"\x1b[?25l" in text and b"packing" in text and rb"\x1b" not in text


@pytest.mark.parametrize("way", WAYS)
def test_any_letter_prints_under_cp1252(shown, way):
    assert "Łódź".encode() in shown(lambda: WAYS[way]("Łódź"), terminal=False, encoding="cp1252")
    assert r"\u0141ód\u017a".encode("cp1252") in shown(lambda: WAYS[way]("Łódź"), encoding="cp1252")


def test_a_full_disk_behind_standard_output_is_named(tmp_path, monkeypatch, capsys):
    with suppress(OSError), open("/dev/full", "w") as full, monkeypatch.context() as patch:  # noqa: PTH123
        patch.setattr(sys, "stdout", full)
        with pytest.raises(SystemExit):
            cli.main(["keygen", "-o", str(tmp_path / "north")])
    assert capsys.readouterr().err == "error: standard output: no space left on device\n"
