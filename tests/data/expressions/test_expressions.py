"""Expressions against sqlite3 and plain Python, and what no expression can do."""

import datetime as dt
import math
import random
import re
import sqlite3
import sys
from functools import partial

import numpy as np
import polars as pl
import pytest

from hushgrad.data.expressions import syntax
from hushgrad.data.expressions.expression import parse_expression
from hushgrad.data.expressions.operations import FUNCTIONS
from hushgrad.data.io.table import Table
from hushgrad.data.mapping.deriving import derived
from hushgrad.data.options import Reading
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.schema.schema import ColumnSchema, Schema
from hushgrad.errors import DataError

# For each kind, its leaves and then its operations. In those, N, C, T and D stand for a part of that kind.
GRAMMAR = {
    "N": (
        ["x", "y", "2.0", "0.0", "0.5", "40.0", "1e3"],
        "(N + N); (N - N); N * N; (N / N); (- N); ABS(N); ROUND(N); FLOOR(N); CEIL(N); SQRT(N); LN(N); "
        "LOG10(N); POWER(N, 2.0); EXP(LEAST(N, 3.0)); GREATEST(N, N, N); COALESCE(N, N); NULLIF(N, N); "
        "(1.0 * LENGTH(T)); (0.0 + (C)); CASE WHEN C THEN N WHEN C THEN N END; CASE N WHEN 2 THEN N ELSE N "
        "END; (1.0 * DAYS_BETWEEN(D, D)); (1.0 * YEARS_BETWEEN(D, D)); (1.0 * YEAR(D)); (1.0 * MONTH(D)); "
        "(1.0 * DAY(D))",
    ),
    "C": (
        ["x > y", "s = 'ab'", "d < e", "TRUE"],
        "N < N; N <= N; N = N; N <> N; N >= N; (C AND C); (C OR C); (NOT C); N IS NULL; T IS NOT NULL; "
        "N BETWEEN N AND N; N NOT BETWEEN 0 AND 40; N IN (2, 40, N); N NOT IN (0, NULL); T = T; T > 'b'; "
        "T IN ('ab', 'c'); T LIKE 'a%'; T NOT LIKE '_.b'; D >= D; D = D; D BETWEEN '2000-01-01' AND D",
    ),
    "T": (
        ["s", "'ab'", "'c'"],
        "(T || T); LOWER(UPPER(T)); LEFT(T, 2); SUBSTRING(T, 1, 3); COALESCE(T, T); CASE WHEN C THEN T "
        "ELSE T END",
    ),
    "D": (
        ["d", "e", "'2020-02-29'"],
        "COALESCE(D, D); LEAST(D, D); CASE WHEN C THEN D END; MAKE_DATE(YEAR(D), 2, 29)",
    ),
}
CLEAN = {
    "x": ["", "0", "2", "-2.5", "0.5", "40", "1000"],
    "s": ["", "ab", "c", "a.b", "axb", "abab"],
    "d": ["", "2020-02-29", "2021-02-28", "2021-03-01", "1950-12-31", "2000-01-01"],
}
AWKWARD = ["inf", "-1e308", "1e-320", "NaN", "∞", "1,5", "31/12/1999", "0000-00-00", "9999-12-31", "20190314"]
AWKWARD += [
    "2021-02-30",
    "yes",
    "'; DROP TABLE t",
    "名前",
    "ß" * 600,
    "\\",
    "%",
    "<5",
    "12%",
    "14MAR2019",
    ".",
]


def random_expression(random_, kind, depth, mixed=0.0):
    """With `mixed`, so often a part is of another kind than its place asks for."""
    leaves, operations = GRAMMAR[random_.choice("NCTD") if random_.random() < mixed else kind]
    if depth == 0 or random_.random() < 0.15:
        return random_.choice(leaves)
    part = partial(random_expression, random_, depth=depth - 1, mixed=mixed)
    return re.sub(r"\b[NCTD]\b", lambda found: part(found[0]), random_.choice(operations.split("; ")))


def random_cells(random_, count, extra=()):
    kinds = {"x": "x", "y": "x", "s": "s", "d": "d", "e": "d"}
    return {name: random_.choices([*CLEAN[kind], *extra], k=count) for name, kind in kinds.items()}


def made(text, cells, kind="category", columns=None):
    coded = {name: Coded.of(pl.Series(each, dtype=pl.String)) for name, each in cells.items()}
    table = Table("t.csv", coded, np.arange(len(next(iter(coded.values())))) + 2, Reading(), private=True)
    schema = Schema(columns={**(columns or {}), "made": ColumnSchema(kind, source=text)})
    return [None if each == "" else each for each in derived(table, schema, ["made"]).columns["made"].cells()]


def whole_years(start, end):
    if end < start:
        return -whole_years(end, start)
    return end.year - start.year - ((end.month, end.day) < (start.month, start.day))


@pytest.fixture(scope="module")
def sqlite():
    def total(function, convert, *values):
        try:
            return None if None in values else function(*map(convert, values))
        except ValueError:
            return None

    plain = {
        "FLOOR": lambda x: float(math.floor(x)),
        "CEIL": lambda x: float(math.ceil(x)),
        "SQRT": math.sqrt,
    }
    plain |= {"LN": math.log, "LOG10": math.log10, "POWER": math.pow, "EXP": math.exp, "LEAST": min}
    plain |= {"GREATEST": max, "FIRST": lambda text, count: text[:count]}
    plain |= {"MAKE_DATE": lambda *parts: dt.date(*parts).isoformat()}
    dated = {"DAYS_BETWEEN": lambda start, end: (end - start).days, "YEARS_BETWEEN": whole_years}
    dated |= {"YEAR": lambda d: d.year, "MONTH": lambda d: d.month, "DAY": lambda d: d.day}
    connection = sqlite3.connect(":memory:")
    for functions, convert in ((plain, lambda value: value), (dated, dt.date.fromisoformat)):
        for name, function in functions.items():
            connection.create_function(name, -1, partial(total, function, convert))
    connection.execute("CREATE TABLE t (x REAL, y REAL, s TEXT, d TEXT, e TEXT)")
    cells = random_cells(random.Random(0), 60)
    rows = [[cell or None for cell in row] for row in zip(*cells.values(), strict=True)]
    connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?, ?)", rows)
    yield cells, lambda text: [row[0] for row in connection.execute(f"SELECT {text} FROM t ORDER BY rowid")]
    connection.close()


def test_the_grammar_of_these_tests_has_every_function():
    operations = " ".join(each for _, each in GRAMMAR.values())
    assert [name for name in FUNCTIONS if f"{name}(" not in operations] == []


@pytest.mark.parametrize("kind", "NCTD")
def test_results_equal_those_of_sqlite(kind, sqlite):
    (cells, select), random_ = sqlite, random.Random(kind)
    for _ in range(40):
        text = random_expression(random_, kind, 3)
        expected = select(text.replace("LEFT(", "FIRST("))
        if kind in "NC":
            found = np.array(made(text, cells, "number"), float)
            np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-12, err_msg=text)
        else:
            assert made(text, cells) == expected, text


def test_no_accepted_expression_fails_on_a_cell_or_lets_one_row_change_another():
    random_, accepted = random.Random(1), 0
    for _ in range(70):
        text = random_expression(random_, random_.choice("NCTD"), 3, mixed=0.2)
        try:
            parse_expression(text)
        except ValueError:
            continue
        # So few rows cannot have a column refused as a whole. The first stays, and the others are new.
        cells, others, accepted = (
            random_cells(random_, 4, AWKWARD),
            random_cells(random_, 2, AWKWARD),
            accepted + 1,
        )
        moved = {name: [*others[name], cells[name][0]] for name in cells}
        assert made(text, cells)[0] == made(text, moved)[-1], (text, cells)
    assert accepted > 40


def test_no_expression_opens_a_file_or_runs_code():
    random_, events, listening = random.Random(2), [], []
    texts = [random_expression(random_, kind, 2) for kind in "NCTD" * 5]
    run = [partial(made, text, random_cells(random_, 4)) for text in texts]
    # The first pass imports what is needed. A hook cannot be removed, so it is switched off instead.
    watched = ("open", "exec", "compile", "os.", "socket.", "subprocess.")
    sys.addaudithook(
        lambda event, _: events.append(event) if listening and event.startswith(watched) else None
    )
    for each in run:
        each()
    parse_expression.cache_clear()
    listening.append(True)
    try:
        for each in run:
            each()
    finally:
        listening.clear()
    assert events == []


def test_rows_are_worked_out_alike_in_every_block(monkeypatch):
    cells, text = random_cells(random.Random(3), 50), "COALESCE(x / y, d - e) + LENGTH(s)"
    whole = made(text, cells, "number")
    monkeypatch.setattr("hushgrad.data.expressions.expression._ROWS_AT_ONCE", 7)
    assert made(text, cells, "number") == whole and len(set(whole)) > 10


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("age > avg(age)", "'avg' is not one of the functions"),
        ("row_number() over ()", "'row_number' is not one"),
        ("abs(age) OVER (ORDER BY age)", "'OVER' is not one"),
        ("lag(age)", "'lag' is not one"),
        ("age IN (SELECT age FROM t)", "'SELECT' is not allowed"),
        ("age IN t", "is not allowed"),
        ("read_csv('other.csv')", "'read_csv' is not one"),
        ('"_ABS"(age)', "is not one"),
        ("random() < 0.5", "'random' is not one"),
        ("now() - born", "'now' is not one"),
        ("CURRENT_DATE - born", "'CURRENT_DATE' is not allowed"),
        ("age; DROP TABLE t", "';' is not allowed"),
        ("t.age", "'.' is not allowed"),
        ("age ^ 2", "'\\^' is not allowed"),
        ("*", "not"),
        ("age --1", "comment"),
        ("+", "not a whole SQL expression"),
        ("age >", "not a whole SQL expression"),
        ("'open", "quote is not closed"),
        ("", "empty"),
        ("1e999", "not a number"),
        ("CAST(age AS INT)", "is not allowed"),
        ("'a' + 1", "\\+ cannot take a text and a number"),
        ("ABS(1, 2)", "ABS cannot take a number and a number"),
        ("CASE WHEN age > 1 THEN 'a' ELSE 1 END", "CASE mixes a number and a text"),
        ("age >= '40'", "without quotes"),
        ("note <> ''", "write IS NULL"),
        ("visit > '01/02/2024'", "year, month and day"),
        ("visit > '2023-02-29'", "year, month and day"),
        ("18 < age < 65", "BETWEEN"),
    ],
)
def test_what_is_not_listed_is_refused_with_its_reason(text, reason):
    with pytest.raises(ValueError, match=reason):
        parse_expression(text)


@pytest.mark.parametrize(
    "text",
    ["(" * 4000 + "x" + ")" * 4000, "ABS(" * 13 + "x" + ")" * 13, "CASE WHEN " * 500, "x" + " + x" * 10**6],
    ids=["brackets", "calls", "cases", "long"],
)
def test_a_deep_or_huge_expression_never_reaches_the_parser(text, monkeypatch):
    monkeypatch.setattr(syntax.Dialect, "parser", None)
    with pytest.raises(ValueError, match=r"deep|longer"):
        parse_expression(text)


@pytest.mark.parametrize("text", ["x" + "+x" * 4000, "NOT " * 2000 + "x", "- " * 4000 + "x"], ids="+N-")
def test_a_long_chain_is_refused(text):
    with pytest.raises(ValueError, match="deep"):
        parse_expression(text)


def test_the_longest_chain_and_list_that_are_allowed_can_be_worked_out():
    assert made("x" + " - x" * 97, {"x": ["1"]}, "number") == [-96]
    assert made(f"x IN ({', '.join(map(str, range(500)))})", {"x": ["499", "500"]}) == ["1", "0"]


def test_columns_that_double_each_other_do_not_fill_the_memory():
    columns = {f"c{at + 1}": ColumnSchema("category", source=f"c{at} || c{at}") for at in range(60)}
    assert made("c60", {"c0": ["ab"]}, columns=columns) == [None]


@pytest.mark.parametrize(
    ("text", "cells", "expected"),
    [
        (
            "x - y",
            {"x": ["2020-03-01", "5", "20190401"], "y": ["2020-02-01", "2020-01-01", "20190314"]},
            ["29", None, "18"],
        ),
        ("x + 30", {"x": ["2020-02-01", "1", "9999-12-31"]}, ["2020-03-02", "31", None]),
        ("x % 3", {"x": ["7.5", "-7"]}, ["1.5", "-1"]),
        ("ROUND(x, 1)", {"x": ["0.25", "-0.25"]}, ["0.3", "-0.3"]),
        ("x < y", {"x": ["9", "many"], "y": ["10", "10"]}, ["1", None]),
        ("x = 'Früh'", {"x": ["FRÜH", "Fru\u0308h", "spät"]}, ["1", "1", "0"]),
        ("x = '01067'", {"x": ["01067", "1067"]}, ["1", "0"]),
        ("x AND TRUE", {"x": ["yes", "False", "1.0", "2"]}, ["1", "0", "1", None]),
        ("x IS NULL", {"x": ["NA", ".", "", "none"]}, ["1", "1", "1", "0"]),
        ("COALESCE(x, 0) + 1", {"x": ["", "?!", "1,5"]}, ["1", None, "2.5"]),
        (
            '"Größe (cm)" + 年龄 + end + date',
            {"größe (CM)": ["1"], "年龄": ["2"], "end": ["3"], "date": ["4"]},
            ["10"],
        ),
    ],
)
def test_cells_are_read_as_the_expression_needs(text, cells, expected):
    assert made(text, cells) == expected


def test_letter_case_counts_where_the_study_tells_values_apart_by_it():
    columns = {"snp": ColumnSchema("category", values=("AA", "Aa", "aa"))}
    assert made("snp = 'Aa'", {"snp": ["AA", "Aa", "aa"]}, columns=columns) == ["0", "1", "0"]


def test_dates_are_read_in_every_form_that_is_clear():
    forms = ["2019-03-14", "2019/3/14", "2019-03-14 23:59:59", "2019-03-14T08:00:00+01:00", "20190314"]
    forms += ["14MAR2019", "14MAR2019:08:00:00", "14-Mar-2019", "14 March 2019", "Mar 14, 2019", "14.03.2019"]
    forms += ["3/14/2019 1:05 PM", "2019年3月14日"]
    assert made("CAST(x AS DATE)", {"x": forms}) == ["2019-03-14"] * len(forms)


@pytest.mark.parametrize("unclear", ["01/02/2024", "1.2.2024", "14/03/19", "14MAR19"])
def test_a_date_that_could_be_two_is_never_guessed(unclear):
    clear = ["13/02/2024"] * 20
    assert made("DAY(x)", {"x": [unclear, unclear, *clear]}) == [None, None, *["13"] * 20]
    with pytest.raises(DataError, match=r"more than one date.*x = \{ date_format = "):
        made("DAY(x)", {"x": [*[unclear] * 3, *clear]})
