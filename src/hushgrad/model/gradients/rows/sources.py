"""Where rows come from: columns in memory, or a data set that is read item by item."""

import warnings
from collections.abc import Callable, Mapping
from numbers import Number
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset

from hushgrad.base.buffers import I64
from hushgrad.model.gradients.rows.arrangement import Arrange
from hushgrad.model.gradients.rows.case import Case, leaves, mapped
from hushgrad.model.gradients.rows.padding import Padding
from hushgrad.model.gradients.secret_seeds import secret_seeds

Collate = Callable[[list[Any]], Any]
# A made-up text has at most so many tokens, and so many real ones are cut on trial.
_TRIAL_TOKENS, _TRIAL_ROWS = 8, 16


def source_of(
    inputs: Any, targets: Any, collate: Collate | None, arrange: Arrange, padding: Padding
) -> "Columns | Items":
    if isinstance(inputs, DataLoader):
        raise TypeError(
            "`inputs` is a DataLoader, but the sender draws the sample; pass its `dataset`, and its "
            "`collate_fn` as `collate`"
        )
    if hasattr(inputs, "toarray") or getattr(inputs, "is_sparse", False):
        raise TypeError(
            "`inputs` is a sparse matrix; make it dense, or give a Dataset that does so for a row"
        )
    if isinstance(inputs, type | str):
        raise TypeError(
            f"`inputs` must be the rows themselves, not a {'class' if callable(inputs) else 'str'}"
        )
    indexed = getattr(type(inputs), "__getitem__", Dataset.__getitem__) is not Dataset.__getitem__
    if isinstance(inputs, IterableDataset) or not (indexed and hasattr(inputs, "__len__")):
        raise TypeError(
            f"`inputs` must have a length and give rows by index, unlike this {type(inputs).__name__}, since "
            "the sender draws the sample; define `__len__` and `__getitem__`, or put the items in a list"
        )
    if isinstance(inputs, Mapping | tuple) or hasattr(inputs, "__array__"):
        if collate is not None:
            raise TypeError(f"`collate` needs a Dataset or a list of items, not a {type(inputs).__name__}")
    elif (
        collate
        or not isinstance(inputs, list)
        or targets is None
        or any(isinstance(i, Mapping) for i in inputs[:1])
    ):
        return Items(inputs, _columns("targets", targets), collate, arrange, padding)
    return Columns(arrange(_columns("inputs", inputs), _columns("targets", targets)), padding)


class _Ragged:
    """A column whose rows may differ in length."""

    def __init__(self, name: str, rows: list[Tensor]) -> None:
        self.name, self.rows = name, rows

    def __len__(self) -> int:
        return len(self.rows)


class Columns:
    """Tensors, arrays, frames and lists, each with an entry for every row."""

    def __init__(self, columns: Case, padding: Padding) -> None:
        self.columns, self._padding = columns, padding
        if not (inputs := leaves(columns.inputs)):
            raise ValueError("`inputs` holds no column")
        self.rows = len(inputs[0])
        for name, nest in columns._asdict().items():
            check_length(name, leaves(nest), self.rows)
        # Whether people with equally many rows are sure to have one form.
        self.regular = columns.mask is None and all(isinstance(each, Tensor) for each in leaves(columns))
        for row in range(0 if self.regular else min(self.rows, _TRIAL_ROWS)):
            self.read(np.array([row]))  # padding that cannot be cut is refused now

    def read(self, rows: I64) -> Case:
        """One person's rows."""
        return self._padding.cut(_taken(self.columns, rows, self._padding))

    def example(self) -> Case | None:
        """The form of a row, with nobody's values."""

        def blank(column: Tensor | _Ragged) -> Tensor:
            return (
                column.new_ones(1, *column.shape[1:])
                if isinstance(column, Tensor)
                else torch.ones_like(column.rows[0][None])
            )

        if not (self.rows or self.regular):
            return None
        case: Case = mapped(blank, self.columns)
        if case.mask is not None:
            case.mask[..., _TRIAL_TOKENS:] = 0
        return self._padding.cut(case)


class Items:
    """A `Dataset`. Its collate function sees one person's items at a time."""

    regular = False

    def __init__(
        self, items: Any, targets: Any, collate: Collate | None, arrange: Arrange, padding: Padding
    ) -> None:
        self._items, self._targets, self._arrange, self._padding = items, targets, arrange, padding
        self._collate, self.rows = collate or self._stacked, len(items)
        check_length("targets", leaves(targets), self.rows)

    def read(self, rows: I64) -> Case:
        """One person's rows."""
        with secret_seeds():
            batch = self._collate([self._items[row] for row in rows.tolist()])
        batch = mapped(lambda leaf: torch.tensor(leaf) if isinstance(leaf, np.ndarray) else leaf, batch)
        return self._padding.cut(self._arrange(batch, _taken(self._targets, rows, self._padding)))

    def example(self) -> None:
        """Only an item could show its form, and none is read unless its person is drawn."""

    def _stacked(self, items: list[Any], name: str = "inputs") -> Any:
        """PyTorch's default would take a list of tokens for so many columns, and cannot pad."""
        first = items[0]
        if isinstance(first, Mapping):
            return {key: self._stacked([item[key] for item in items], key) for key in first}
        holds_fields = isinstance(first, list) and not all(isinstance(each, Number) for each in first)
        if holds_fields or isinstance(first, tuple):
            names = [name] * (len(first) - 1) + ["targets" if self._targets is None else name]
            return tuple(map(self._stacked, map(list, zip(*items, strict=True)), names))
        return self._padding.stacked(name, [_tensor(name, item) for item in items])


def check_length(name: str, columns: list[Any], rows: int) -> None:
    for column in columns:
        if len(column) != rows:
            raise ValueError(f"`{name}` has {len(column):,} entries, but `inputs` has {rows:,} rows")


def _taken(columns: Any, rows: I64, padding: Padding) -> Any:
    def taken(column: Tensor | _Ragged) -> Tensor:
        if isinstance(column, Tensor):
            return column[torch.from_numpy(rows)]
        return padding.stacked(column.name, [column.rows[row] for row in rows])

    return mapped(taken, columns)


def _columns(name: str, given: Any) -> Any:
    if isinstance(given, Mapping):
        return {key: _columns(key, column) for key, column in given.items()}
    if isinstance(given, tuple) and not all(isinstance(each, Number) for each in given[:1]):
        return tuple(_columns(name, column) for column in given)
    if not isinstance(given, Tensor | list) and hasattr(given, "__array__"):
        array = np.asarray(given)
        if array.ndim == 1 and array.dtype.kind == "i":
            array = array.astype(np.int64)  # pandas has a category's codes in 8 bits, which no loss takes
        given = array.tolist() if array.dtype == object and array.ndim == 1 else array
    if isinstance(given, list) and any(hasattr(row, "__len__") for row in given[:1]):
        return _Ragged(name, [_tensor(name, row) for row in given])
    if given is not None and not (given := _tensor(name, given)).ndim:
        raise TypeError(f"{name!r} is a single number, but must have an entry for each row")
    return given


def _tensor(name: str, values: Any) -> Tensor:
    try:
        if isinstance(values, np.ndarray):
            # A frame of booleans and numbers gives objects, and PyTorch takes no view that runs backwards.
            values = values.astype(float) if values.dtype == object else values
            values = values.copy() if min(values.strides, default=0) < 0 else values
        with warnings.catch_warnings(action="ignore"):  # of memory that is read-only, and is only read
            return torch.as_tensor(values).detach()
    except (TypeError, ValueError, RuntimeError):
        # PyTorch's own words may quote a value.
        found = "" if isinstance(values, list | np.ndarray) else f", but has the type {type(values).__name__}"
        raise TypeError(f"{name!r} must hold only numbers{found}; encode it, or leave it out") from None
