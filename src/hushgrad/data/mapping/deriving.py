"""Works out a study's derived columns, and which rows it includes."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from hushgrad.data.expressions.row_values import Value, finite
from hushgrad.data.io.table import Table
from hushgrad.data.mapping.mapped import cells_of, labels_as_needed
from hushgrad.data.mapping.operands import Operands, present
from hushgrad.data.options import ColumnMap
from hushgrad.data.parsing.cells import normalized, quoted
from hushgrad.data.parsing.numbers import far_outside
from hushgrad.data.preprocess.columns import indices_in
from hushgrad.data.schema.derived import Derivations
from hushgrad.data.schema.schema import Schema
from hushgrad.errors import DataError


def derived(table: Table, schema: Schema, wanted: Sequence[str]) -> Table:
    """The table with the derived columns that `wanted` needs, and with its `included` rows.

    A column is taken as it is if a site map gives it, or if the table has it but not all of its inputs.
    """
    plan = Derivations(schema.columns, schema.include)
    table = labels_as_needed(table, schema.units, {x: each.values for x, each in schema.columns.items()})
    makeable: dict[str, bool] = {}
    for name in plan.order:
        given = table.named(name) in table.settled and name not in plan.inputs(name)
        makeable[name] = not given and all(makeable.get(x) or table.named(x) for x in plan.inputs(name))
    needed = {*wanted, *plan.inputs(None)}
    for name in reversed(plan.order):
        if name in needed and (makeable[name] or table.named(name) is None):
            needed |= set(plan.inputs(name))
    for name in (name for name in plan.order if name in needed):
        if makeable[name] or table.named(name) is None:
            column = schema.columns[name]
            read = (lambda value: value.views["number"]()) if column.kind == "number" else Value.text
            values, notes = _evaluated(table, schema, plan, name, read)
            columns = table.columns | {table.named(name) or name: cells_of(values)}
            settled, computed = (
                each | {table.named(name) or name} for each in (table.settled, table.computed)
            )
            table = replace(table, columns=columns, notes=notes, settled=settled, computed=computed)
        elif table.named(name) not in table.settled:
            note = f"{name!r} is the table's own column, since it lacks what the study derives it from."
            table = replace(table, notes=(*table.notes, note))
    if schema.include is None:
        return table
    verdicts, notes = _evaluated(table, schema, plan, None, lambda value: value.views["condition"]())
    failing, unknown = int((~verdicts).sum()), verdicts.null_count()
    note = (
        f"Rows left out by the study's criteria, {schema.include!r:.200}: {failing:,} that do not meet them, "
        f"and {unknown:,} with a missing value that they need."
    )
    return replace(table, included=verdicts.fill_null(False).to_numpy(), notes=(*notes, note))


def _evaluated(
    table: Table, schema: Schema, plan: Derivations, target: str | None, read: Callable[[Value], pl.Series]
) -> tuple[pl.Series, tuple[str, ...]]:
    """A derived column, or for None the study's criteria; and the table's notes after that."""
    from hushgrad.data.expressions.expression import parse_expression  # loads sqlglot

    expression = parse_expression(str(schema.columns[target].source if target else schema.include))
    if absent := [name for name in plan.inputs(target) if table.named(name) is None]:
        use = f"from which {target!r} is derived" if target else "by which the study includes rows"
        raise DataError(
            f"{table.file} lacks the columns {quoted(absent)}, {use}. If it calls one otherwise, say so in a "
            f"site map (`map`), under [columns]: {ColumnMap('ITS NAME').line(absent[0])}. "
            + table.describe_columns()
        )
    operands = Operands(table, schema.person, schema.decimal, present(table, plan.behind(schema.columns)))
    columns = {name: _operand(operands, schema, plan.spelled(name), target) for name in expression.names}
    values = expression.evaluate(columns, len(table), read)
    return values, tuple(dict.fromkeys((*table.notes, *operands.notes())))


def _operand(operands: Operands, schema: Schema, name: str, target: str | None) -> Value:
    """An expression sees one of the study's columns as analyses do."""
    found, column = operands.table.find(name, "columns"), schema.columns.get(name)
    if column is None or name == target:
        return operands.cells(found)
    if column.kind == "number":
        numbers = operands.numbers(found, column.unit).to_numpy()
        return Value.of(
            {"number": lambda: finite(np.where(far_outside(numbers, column.range), np.nan, numbers))}
        )
    if not column.values:
        return operands.cells(found, column.cased)
    cells, values = operands.table.categories(found), pl.Series(column.values)
    listed = pl.Series([None, *column.values]).replace("", None)
    text = listed.gather(cells.spread(indices_in(cells.values, column.values, -1)) + 1)
    return Value.of_text(lambda: normalized(text), values.str.to_lowercase().is_duplicated().any())
