"""Per-sample gradients of a PyTorch model, for DP-SGD. PyTorch loads only when the function is called."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hushgrad.base.buffers import I64
from hushgrad.base.checks import whole_number_in
from hushgrad.model.gradients.per_person import PerPerson
from hushgrad.model.weights.arrays import is_torch, to_numpy


def person_gradients(
    model: Any,
    loss: Callable[[Any, Any], Any],
    inputs: Any,
    targets: Any,
    *,
    people: Any = None,
    batch_size: int | None = None,
) -> PerPerson:
    """Per-sample gradients for DP-SGD: the gradient of each person's loss, as an update for `SecureDP`.

    No row is read until a sender has drawn its sample, and then at the model's weights of that moment.
    So make this once, and send it in every round. The model's own `.grad` is left alone.

    Args:
        model: A `torch.nn.Module` of one input. Its parameters that require a gradient are sent, by name.
        loss: A function of the outputs and targets of one person's rows, such as `cross_entropy`. A result
            that is no scalar is summed. Class weights multiply each row's loss, before the clip. The loss is
            first tried on made-up rows.
        inputs: A tensor or array with one entry for each row.
        targets: The same, for the loss.
        people: An identifier for each row. Rows that share one make a single contribution. By default each
            row is a person.
        batch_size: The most rows to hold at once, though a person's rows stay together. Every block is padded
            to one size, so choose it without regard to the data. By default it follows from a row's shape.

    Returns:
        A `PerPerson`, for any `sampling`. Its batches hold the drawn people in a random order.

    Raises:
        ValueError: A layer mixes people, as BatchNorm does in training mode; the loss compares rows, as Cox's
            partial likelihood does; or the lengths differ.
        TypeError: The model or the loss is of the wrong kind.

    Example:
        >>> import torch
        >>> model = torch.nn.Linear(3, 2)
        >>> inputs, targets = torch.ones(4, 3), torch.tensor([0, 1, 1, 0])
        >>> loss = torch.nn.functional.cross_entropy
        >>> person_gradients(model, loss, inputs, targets, people=["ann", "bo", "ann", "cy"]).people
        3
    """
    import torch

    from hushgrad.model.gradients.backprop import (
        backprop_for,
        empty_batch,
        in_blocks,
        made_up_case,
        most_rows,
    )
    from hushgrad.model.gradients.losses import check_loss, keeping_weights

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"`model` must be a torch.nn.Module, not a {type(model).__name__}")
    if isinstance(loss, type) or not callable(loss):
        raise TypeError(f"`loss` must be a function, or an instance such as CrossEntropyLoss(), not {loss!r}")
    inputs, targets = torch.as_tensor(inputs).detach(), torch.as_tensor(targets).detach()
    for name, column in (("targets", targets), ("people", people)):
        if column is not None and len(column) != len(inputs):
            raise ValueError(f"`{name}` has {len(column):,} entries, but `inputs` has {len(inputs):,} rows")
    if batch_size is not None:
        whole_number_in("batch_size", batch_size, 1, 2**31)
    rows = _Rows(np.arange(len(inputs)) if people is None else people)
    most = batch_size or most_rows(model, inputs)
    loss = keeping_weights(loss)
    backprop_for(model, loss)  # a model that cannot serve is refused now, before any round
    with torch.enable_grad():
        check_loss(loss, *made_up_case(model, inputs, targets), grouped=people is not None)

    def draw(drawn: I64) -> Iterator[dict[str, Any]]:
        backprop = backprop_for(model, loss)
        if not drawn.size:
            yield empty_batch(model)
            return
        for table in rows.tables(drawn):
            yield from in_blocks(backprop, inputs, targets, table, most)

    return _Gradients(rows.people, draw)


class _Gradients(PerPerson):
    """An empty sample meets the same checks as any other, or a refusal would show that it was not empty."""

    def __init__(self, people: int, draw: Callable[[Any], Iterator[dict[str, Any]]]) -> None:
        super().__init__(people, draw)
        self._gradients = draw

    def batches(self, drawn: I64 | None) -> Iterator[dict[str, Any]]:
        return self._gradients(drawn)


class _Rows:
    """Which rows each person has."""

    def __init__(self, identifiers: Any) -> None:
        identifiers = to_numpy(identifiers) if is_torch(identifiers) else np.asarray(identifiers)
        if identifiers.ndim != 1:
            raise ValueError(f"`people` must hold one identifier for each row, not shape {identifiers.shape}")
        comparable = identifiers.astype(str) if identifiers.dtype == object else identifiers
        _, owners, self._counts = np.unique(comparable, return_inverse=True, return_counts=True)
        self.people, self._order = len(self._counts), owners.argsort(kind="stable")
        self._starts = self._counts.cumsum() - self._counts

    def tables(self, drawn: I64) -> Iterator[I64]:
        """Row numbers, with a line for each person. The people of one table have equally many rows."""
        counts = self._counts[drawn]
        for count in np.unique(counts):
            yield self._order[self._starts[drawn[counts == count], None] + np.arange(count)]
