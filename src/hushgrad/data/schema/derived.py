"""A schema's expressions: whether they fit its columns, and in which order they are worked out."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

from hushgrad.data.expressions.row_values import Kind
from hushgrad.data.parsing.cells import name_key, quoted

if TYPE_CHECKING:
    from hushgrad.data.schema.schema import ColumnSchema

# Of all the expressions of a study file together.
MAX_TOTAL_LENGTH = 20_000


class Derivations:
    """The expressions of some `columns`, and of who is included. Raises ValueError if one cannot be used.

    Attributes:
        order: The derived columns, each after those that it reads.
    """

    def __init__(self, columns: Mapping[str, "ColumnSchema"], include: str | None = None) -> None:
        self.columns, self._by_key = columns, {name_key(name): name for name in columns}
        texts: dict[str | None, str] = {
            name: each.source for name, each in columns.items() if each.source is not None
        }
        texts |= {} if include is None else {None: include}
        if sum(map(len, texts.values())) > MAX_TOTAL_LENGTH:
            raise ValueError(f"its expressions are longer than {MAX_TOTAL_LENGTH:,} characters together")
        self._inputs = {name: self._checked(name, text) for name, text in texts.items()}
        graph = {name: set(self._inputs[name]) - {name} for name in columns if name in texts}
        try:
            self.order = [name for name in TopologicalSorter(graph).static_order() if name in graph]
        except CycleError as error:
            raise ValueError(f"{quoted(error.args[1][1:])} are derived from each other") from None

    def spelled(self, name: str) -> str:
        """A name in an expression, as the schema spells it."""
        return self._by_key.get(name_key(name), name)

    def inputs(self, name: str | None) -> list[str]:
        """The columns that a derived column reads. For None, those that `include` reads."""
        return self._inputs.get(name, [])

    def behind(self, names: Iterable[str]) -> list[str]:
        """`names`, and every column from which they are derived."""
        found = dict.fromkeys(names)
        for name in reversed(self.order):
            found |= dict.fromkeys(self.inputs(name) if name in found else ())
        return list(found)

    def _checked(self, target: str | None, text: str) -> list[str]:
        from hushgrad.data.expressions.expression import blank, parse_expression  # loads sqlglot

        try:
            expression = parse_expression(text)
            value = expression.value({name: blank(0, self._kinds(name, target)) for name in expression.names})
            if target is None:
                value.view("condition", "it")
            elif self.columns[target].kind == "number":
                value.view("number", "it")
            for name in expression.names:
                column = None if self.spelled(name) == target else self.columns.get(self.spelled(name))
                listed = {name_key(each) for each in column.values} if column else None
                if listed and (
                    odd := [x for x in expression.texts_beside(name) if name_key(x) not in listed]
                ):
                    raise ValueError(f"{quoted(odd[:1])} is not among the values of {name!r}")
        except ValueError as error:
            where = "the line 'include'" if target is None else f"the 'from' of {target!r}"
            raise ValueError(f"{where} is refused, since {error}") from None
        return list(dict.fromkeys(map(self.spelled, expression.names)))

    def _kinds(self, name: str, target: str | None) -> tuple[Kind, ...]:
        column = self.columns.get(self.spelled(name))
        is_number = column is not None and column.kind == "number" and self.spelled(name) != target
        return ("number",) if is_number else ("date", "number", "condition", "text")
