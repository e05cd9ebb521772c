"""An expression that has been checked, and its value in each row of a table."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from typing import Any

import polars as pl
from sqlglot import exp

from hushgrad.data.expressions.operations import FUNCTIONS, MAX_TEXT, OPERATORS, comparable, compared
from hushgrad.data.expressions.row_values import TYPES, Kind, Value, View, applied, chosen
from hushgrad.data.expressions.syntax import tree_of
from hushgrad.data.parsing.cells import normalized
from hushgrad.data.parsing.dates import read_dates

# Each part of an expression keeps its values for so many rows, which bounds the memory.
_ROWS_AT_ONCE = 2**14
_OPERATORS: dict[type, str] = {exp.Add: "+", exp.Sub: "-", exp.Neg: "-", exp.Mul: "*", exp.Div: "/"}
_OPERATORS |= {exp.Mod: "%", exp.DPipe: "||", exp.And: "AND", exp.Or: "OR", exp.Not: "NOT"}
_COMPARISONS = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_CASTS: dict[str, Kind] = {"DATE": "date", "TEXT": "text", "VARCHAR": "text"}
_CASTS |= {"DOUBLE": "number", "FLOAT": "number", "DECIMAL": "number"}
_NUMBER = r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_ISO_DATE = r"[0-9]{4}-[0-9]{2}-[0-9]{2}"
_LIKE_DATE = r"[0-9]{1,4}([-/.])[0-9]{1,2}\1[0-9]{2,4}"


@dataclass(frozen=True)
class Expression:
    """`names` are the columns that it reads."""

    tree: exp.Expression
    names: tuple[str, ...]

    def value(self, columns: Mapping[str, Value], count: int = 0) -> Value:
        """Its value in `count` rows. No cell is read yet. Raises ValueError if its parts do not fit."""
        return _Builder(columns, count).value(self.tree)

    def texts_beside(self, name: str) -> list[str]:
        """The quoted texts that the column `name` is tested to equal."""
        texts: list[exp.Expression] = []
        for column in self.tree.find_all(exp.Column):
            test = column.parent
            if column.name == name and isinstance(test, exp.EQ | exp.NEQ | exp.In):
                texts += test.iter_expressions()
            elif column.name == name and isinstance(test, exp.Case) and test.this is column:
                texts += [each.this for each in test.args["ifs"]]
        return [each.name for each in texts if each.is_string]

    def evaluate(
        self, columns: Mapping[str, Value], count: int, read: Callable[[Value], pl.Series]
    ) -> pl.Series:
        """What `read` makes of its value, in all `count` rows of `columns`."""
        parts = []
        for start in range(0, max(count, 1), _ROWS_AT_ONCE):
            size = min(_ROWS_AT_ONCE, count - start)
            part = {name: _sliced(each, start, size) for name, each in columns.items()}
            parts.append(read(self.value(part, size)))
        return pl.concat(parts).rechunk()


@lru_cache(maxsize=256)
def parse_expression(text: str) -> Expression:
    """Raises ValueError for anything but an expression of one row, made of what is listed."""
    tree = tree_of(text, [*FUNCTIONS, "COALESCE", "NULLIF"])
    names = tuple(dict.fromkeys(column.name for column in tree.find_all(exp.Column, bfs=False)))
    expression = Expression(tree, names)
    expression.value(dict.fromkeys(names, blank()))
    return expression


def blank(count: int = 0, kinds: Sequence[Kind] = tuple(TYPES)) -> Value:
    """Missing in every row."""
    return Value.of({kind: partial(_repeated, None, kind, count) for kind in kinds})


def _repeated(constant: Any, kind: Kind, count: int) -> pl.Series:
    return pl.repeat(constant, count, dtype=TYPES[kind], eager=True)


def _sliced(value: Value, start: int, size: int) -> Value:
    def part(view: View) -> View:
        return lambda: view().slice(start, size)

    return Value({kind: part(view) for kind, view in value.views.items()}, value.cased, part(value.present))


@dataclass(frozen=True)
class _Builder:
    """The only way from a tree to values: a node that is not named here is refused."""

    columns: Mapping[str, Value]
    count: int

    def value(self, node: Any) -> Value:
        if node is None:
            raise ValueError("a part of it is missing")
        value = self._plain(node)
        return _negated(value) if node.args.get("negate") else value

    def _plain(self, node: Any) -> Value:
        kind, args = type(node), node.args
        if sign := _OPERATORS.get(kind):
            return applied(sign, OPERATORS[sign], [self.value(each) for each in node.iter_expressions()])
        if sign := _COMPARISONS.get(kind):
            return self._compared(sign, self.value(node.this), node.this, node.expression)
        match node:
            case exp.Paren():
                return self.value(node.this)
            case exp.Column() if node.name in self.columns and not node.table:
                return self.columns[node.name]
            case exp.Null():
                return blank(self.count)
            case exp.Boolean():
                return self._constant({"condition": node.this})
            case exp.Literal():
                return self._literal(node)
            case exp.Anonymous() if node.name.startswith("_"):
                return self._called(node.name[1:], [self.value(each) for each in node.expressions])
            case exp.Case():
                return self._case(node)
            case exp.Cast() if node.to.sql() in _CASTS:
                return self._cast(node)
            case exp.Is() if isinstance(node.expression, exp.Null):
                value = self.value(node.this)
                return Value.of({"condition": lambda: ~value.present()})
            case exp.In() if node.expressions:
                value = self.value(node.this)
                equal = [_holds(self._compared("=", value, node.this, each)) for each in node.expressions]
                return Value.of({"condition": lambda: reduce(pl.Series.__or__, (each() for each in equal))})
            case exp.Between():
                value, ends = self.value(node.this), {">=": args["low"], "<=": args["high"]}
                within = [self._compared(sign, value, node.this, end) for sign, end in ends.items()]
                return applied("AND", OPERATORS["AND"], within)
            case exp.Like() if node.expression.is_string and len(node.expression.name) <= MAX_TEXT:
                return _like(self.value(node.this), node.expression.name)
        raise ValueError(f"{node.sql().replace('_', '', kind is exp.Anonymous)!r:.60} is not allowed")

    def _constant(self, values: Mapping[Kind, Any]) -> Value:
        return Value.of({kind: partial(_repeated, each, kind, self.count) for kind, each in values.items()})

    def _literal(self, node: exp.Literal) -> Value:
        if not node.is_string:
            if not (re.fullmatch(_NUMBER, node.name) and math.isfinite(float(node.name))):
                raise ValueError(f"{node.name!r:.40} is not a number")
            return self._constant({"number": float(node.name)})
        if not re.fullmatch(_LIKE_DATE, node.name):
            return self._constant({"text": _uniform(node.name)})
        if not re.fullmatch(_ISO_DATE, node.name) or (day := _day(node.name)) is None:
            raise ValueError(f"{node.name!r} is not a date written as year, month and day: '2024-01-31'")
        return self._constant({"text": node.name, "date": day})

    def _compared(self, sign: str, value: Value, left: Any, right: Any) -> Value:
        other = self.value(right)
        # It would compare the truth of the first part with a number.
        if type(left) in _COMPARISONS or type(right) in _COMPARISONS:
            raise ValueError("comparisons cannot be chained; write BETWEEN, or join them with AND")
        for text in (each.name for each in (left, right) if each.is_string):
            if not text:
                raise ValueError("an empty cell is missing, so it never equals ''; write IS NULL")
            # As text, '100' comes before '40'.
            if sign not in ("=", "<>") and re.fullmatch(r"-?[0-9.]+", text):
                raise ValueError(f"write the number {text!r:.40} without quotes")
        return compared(sign, value, other)

    def _called(self, name: str, operands: list[Value]) -> Value:
        if name == "COALESCE" and operands:
            return chosen(name, [(each.present, each) for each in operands[:-1]], operands[-1])
        if name == "NULLIF" and len(operands) == 2:
            return chosen(name, [(_holds(compared("=", *operands)), blank(self.count))], operands[0])
        return applied(name, FUNCTIONS.get(name, []), operands)

    def _case(self, node: exp.Case) -> Value:
        subject, branches = node.this and self.value(node.this), []
        for each in node.args["ifs"]:
            test = self._compared("=", subject, node.this, each.this) if subject else self.value(each.this)
            branches.append((test.view("condition", "what follows WHEN"), self.value(each.args.get("true"))))
        return chosen("CASE", branches, self.value(node.args.get("default") or exp.Null()))

    def _cast(self, node: exp.Cast) -> Value:
        value, kind = self.value(node.this), _CASTS[node.to.sql()]
        return Value.of({kind: value.text if kind == "text" else value.view(kind, "what is cast")})


@lru_cache(maxsize=4096)
def _uniform(text: str) -> str:
    return str(normalized(pl.Series([text])).item())


@lru_cache(maxsize=4096)
def _day(text: str) -> float | None:
    day: float | None = read_dates(pl.Series([text]), "%Y-%m-%d").item()
    return day


def _holds(value: Value) -> View:
    return value.views["condition"]


def _negated(value: Value) -> Value:
    return applied("NOT", OPERATORS["NOT"], [value])


def _like(value: Value, pattern: str) -> Value:
    """Polars matches in time that is linear in the text, whatever the pattern."""
    fold = partial(comparable, cased=value.cased)
    uniform = fold(pl.Series([pattern]).str.normalize("NFKC")).item()
    regex = "(?s)^" + pl.escape_regex(uniform).replace("%", ".*").replace("_", ".") + "$"
    return applied("LIKE", [(["text"], "condition", lambda text: fold(text).str.contains(regex))], [value])
