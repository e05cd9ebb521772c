"""Reads new rows as the preprocessor of a saved model expects them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations, compress
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrad.base.buffers import F64, Array
from hushgrad.data.fit.categories import recoding
from hushgrad.data.fit.evidence import one_each, people_by_value
from hushgrad.data.fit.examining import mostly_words
from hushgrad.data.fit.misfit import Misfit, refusal, unconfirmed
from hushgrad.data.fit.number_misfits import against_range, against_scale, all_far, other_units
from hushgrad.data.io.table import Table, TableSource, as_source, path_of
from hushgrad.data.mapping.deriving import derived
from hushgrad.data.mapping.mapped import in_file, labels_as_needed, mapped_for_model
from hushgrad.data.options import FILL_IN, Reading
from hushgrad.data.parsing.cells import as_text, quoted
from hushgrad.data.parsing.coded import Coded
from hushgrad.data.parsing.numbers import NumberCells, units_of, without_far
from hushgrad.data.preprocess.columns import CategoryColumn, Column, NumberColumn
from hushgrad.data.preprocess.hashed import HashedColumn
from hushgrad.data.preprocess.placeholders import is_code
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.reading import is_row_of_units, parse_number_columns
from hushgrad.data.rows import Rows
from hushgrad.data.schema.derived import Derivations
from hushgrad.data.schema.schema import Schema
from hushgrad.errors import DataError, MisfitError

_HOW_SAVED = ("encoding", "separator", "sheet", "header_row")
# A column is taken to be coded in another way (M for male) when its share of unlisted categories is this
# much above the share in training, over enough rows that it cannot be chance.
_MAX_MORE_UNLISTED = 0.5
_ENOUGH_ROWS = 10


@dataclass(frozen=True)
class NewRows:
    """`lines` is each row's line in the file. `labels` is there when the file has them, "" for none."""

    rows: Rows
    lines: NDArray[np.int64]
    labels: Coded | None = None
    kept: dict[str, pl.Series] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


class _Trained:
    """One column, as each part of a model found it in training."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self._located = [each for each in columns if isinstance(each, NumberColumn) and each.located]
        self._categories = [each for each in columns if not isinstance(each, NumberColumn)]

    @property
    def listed_share(self) -> float:
        return max(each.listed_share for each in self._categories)

    def is_new(self, values: pl.Series) -> Array:
        """Whether each category is known to no part."""
        return np.asarray(np.all([each.indices(values) == each.width for each in self._categories], axis=0))

    def missed(self, misses: Callable[[float, float], bool]) -> NumberColumn | None:
        """The first part's column, if `misses` holds for the centre and the scale of every part's."""
        missed_all = self._located and all(misses(each.centre, each.scale) for each in self._located)
        return self._located[0] if missed_all else None


def read_new_rows(
    file: Path | TableSource,
    preprocessor: Preprocessor,
    reading: Reading,
    keep: Sequence[str] = (),
    label: str | None = None,
    *,
    noisy: bool = False,
    added: Preprocessor | None = None,
) -> NewRows:
    """Read the rows that a model is to be applied to.

    Args:
        file: A table.
        preprocessor: The model's.
        reading: How the table was saved, where that differs from training and cannot be told.
        keep: Columns to copy as they are.
        label: The column to return as `labels`, if the table has it.
        noisy: Whether the model was trained under an epsilon, so that its scales are rough.
        added: That of another model within it, as in a tuned one. A column need fit only one of the two.

    Raises:
        DataError: A column is absent, or is written unlike the model's.
    """
    if reading.backbone:
        raise ValueError("`backbone` is for pictures, and this model takes a table's columns")
    if reading.no_header and not preprocessor.positions:
        raise DataError("this model knows its columns by name, so the table needs a header")
    table, kept = read_like_training(as_source(file), preprocessor, reading, keep, label)
    numeric = [column for column in preprocessor.columns if isinstance(column, NumberColumn)]
    if _starts_with_units(table, numeric):
        note = f"Skipped line {table.lines[0]} as a row of units."
        table = replace(table.filter(np.arange(len(table)) > 0), notes=(*table.notes, note))
        kept = {name: cells[1:] for name, cells in kept.items()}
    same_export = preprocessor.reading.separator in (None, table.separator)
    numbers = parse_number_columns(
        table,
        {column.name: column.unit for column in numeric},
        preprocessor.usual_decimal if same_export else None,
        [column.name for column in numeric if not column.text_is_missing],
    )
    others = {each.name: [each] for each in (added.columns if added else ())}
    trained = {each.name: _Trained([each, *others.get(each.name, ())]) for each in preprocessor.columns}
    misfits = [
        each
        for column in preprocessor.columns
        for each in _misfits(table, preprocessor, column, trained[column.name], numbers, noisy)
    ]
    if misfits := unconfirmed(misfits, table.reading):
        raise MisfitError(refusal(table, "the model", misfits, table.reading))
    numbers, far = without_far(numbers, {name: each.range for name, each in preprocessor.declared.items()})
    notes, categories = [*table.notes, *far], {}
    for column in preprocessor.columns:
        if isinstance(column, NumberColumn):
            values = numbers[column.name]
            notes += _check_numbers(table, column, values)
            if missed := trained[column.name].missed(partial(all_far, values[~np.isnan(values)])):
                notes.append(
                    f"Check the units of {column.name!r}: in training it was around {missed.centre:.3g}."
                )
        else:
            notes += _check_categories(table, column.name, trained[column.name])
            categories[column.name] = table.categories(column.name).cells()
    rows = Rows(numbers, categories, np.arange(len(table)), pl.Series(dtype=pl.String))
    labels = table.categories(found) if label and (found := table.named(label)) else None
    return NewRows(rows, table.lines, labels, kept, tuple(notes))


def read_like_training(
    file: TableSource,
    preprocessor: Preprocessor,
    given: Reading,
    keep: Sequence[str] = (),
    label: str | None = None,
) -> tuple[Table, dict[str, pl.Series]]:
    """What cells mean carries over from training. How the file was saved does only where it is needed."""
    trained, given = preprocessor.reading, given.of_file(file.stem)
    reading = replace(
        given,
        no_header=bool(preprocessor.positions) and given.header_row is None,
        decimal=given.decimal or trained.decimal,
        missing=(*given.missing, *trained.missing),
    )
    unset = [name for name in _HOW_SAVED if getattr(given, name) == getattr(Reading, name)]
    carried = [name for name in unset if getattr(trained, name) != getattr(Reading, name)]
    path, errors = path_of(file), []
    for count in range(len(carried) + 1 if path and path.is_file() else 1):
        for names in combinations(carried, count):
            try:
                settings = {name: getattr(trained, name) for name in names}
                return _read(file, preprocessor, replace(reading, **settings), keep, label)
            except DataError as error:
                errors.append(error)
    raise errors[0]


def _read(
    file: TableSource, preprocessor: Preprocessor, reading: Reading, keep: Sequence[str], label: str | None
) -> tuple[Table, dict[str, pl.Series]]:
    names = [column.name for column in preprocessor.columns]
    schema = Schema(columns=preprocessor.declared, decimal=preprocessor.usual_decimal)
    plain = [name for name in names if name not in schema.columns or schema.columns[name].source is None]
    table = file.read(reading, () if preprocessor.positions else in_file(reading, plain))
    kept = {
        name: as_text(table.columns[name].cells()) for name in (table.find(each, "keep") for each in keep)
    }
    if preprocessor.positions:
        table = table.numbered(preprocessor.positions, optional=label)
    table = mapped_for_model(table, Derivations(schema.columns).behind(names), label, schema.decimal)
    numbers = [column.name for column in preprocessor.columns if isinstance(column, NumberColumn)]
    values = {each.name: each.categories for each in preprocessor.columns if isinstance(each, CategoryColumn)}
    table = derived(labels_as_needed(table.with_names(plain, "the model's"), numbers, values), schema, names)
    return table.with_names(names, "the model's"), kept


def _starts_with_units(table: Table, columns: Sequence[NumberColumn]) -> bool:
    """Any later row needs an answer, however little it holds, and so does every row of a frame."""
    if table.typed or len(table) < 2:
        return False
    first = table.filter(np.arange(len(table)) == 0)
    numbers = {each.name: NumberCells.of(first, each.name, each.unit).values(".") for each in columns}
    return bool(is_row_of_units(first, numbers)[0])


def _misfits(
    table: Table,
    preprocessor: Preprocessor,
    column: Column,
    trained: _Trained,
    numbers: Mapping[str, F64],
    noisy: bool,
) -> Iterator[Misfit]:
    name, rows = column.name, np.arange(len(table))
    if not isinstance(column, NumberColumn):
        yield from _other_codes(column, trained, people_by_value(rows, table.categories(name)))
        return
    values, declared = one_each(rows, numbers[name]), preprocessor.declared.get(name)
    found = list(mostly_words(table, name, column.unit, rows))
    found = found or list(against_range(name, values, declared.range) if declared and declared.range else ())
    values = values[~is_code(values)]
    if not found and (missed := trained.missed(partial(against_scale, values, rough=noisy))):
        found = [other_units(name, values, missed.centre, "in training")]
    yield from found


def _other_codes(
    column: CategoryColumn | HashedColumn, trained: _Trained, counts: dict[str, int]
) -> Iterator[Misfit]:
    """Training may have had many rare categories, which the model does not know either."""
    new = dict(compress(counts.items(), trained.is_new(pl.Series(list(counts), dtype=pl.String))))
    present = sum(counts.values())
    if (
        present >= _ENOUGH_ROWS
        and (share := sum(new.values()) / present) - (1 - trained.listed_share) > _MAX_MORE_UNLISTED
    ):
        found = f"has categories that the model does not know in {share:.0%} of the rows ({quoted(new, 5)})"
        if isinstance(column, CategoryColumn):
            yield recoding(
                column.name,
                f"{found}, and not {quoted(column.categories, 5)}",
                counts,
                column.categories,
                by_size=True,
            )
        else:
            yield Misfit(
                column.name,
                found,
                "Write them as in training",
                values=dict.fromkeys(list(new)[:20], FILL_IN),
                by_size=True,
            )


def _check_categories(table: Table, name: str, trained: _Trained) -> list[str]:
    """Say how many cells the model cannot use."""
    cells = table.categories(name)
    if not (is_new := trained.is_new(cells.values)).any():
        return []
    examples = quoted(cells.values.filter(is_new).unique().sort(), 5)
    return [f"New categories in {name!r}, read as rare ones: {cells.count(is_new):,} ({examples})."]


def _check_numbers(table: Table, column: NumberColumn, values: F64) -> list[str]:
    """Even one number in another unit is refused, since nobody's privacy is at stake here."""
    name, gaps = column.name, np.flatnonzero(np.isnan(values))
    if not len(gaps):
        return []
    cells = NumberCells.of(table, name, column.unit)
    unread = table.columns[name][np.flatnonzero(cells.misfits())]
    fitting = {"%"} if column.unit == "%" else {"", (column.unit or "").lower()}
    if column.unit is not None and (others := set(units_of(unread).values.drop_nulls()) - fitting):
        found, trained = min(others) or "no unit", column.unit or "no unit"
        raise DataError(
            f"{table.file}: column {name!r} has numbers with {found!r}, but the model was trained "
            f"on numbers with {trained!r}; write them as in training"
        )
    noted = not column.missing_share or len(unread)
    return [f"Missing numbers in {name!r}: {len(gaps):,}."] if noted else []
