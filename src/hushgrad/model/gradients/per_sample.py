"""Per-sample gradients of a PyTorch model, for DP-SGD. PyTorch loads only when the function is called."""

from collections.abc import Callable, Iterator
from typing import Any

from hushgrad.base.buffers import I64
from hushgrad.base.checks import whole_number_in
from hushgrad.model.gradients.per_person import PerPerson


def person_gradients(
    model: Any,
    loss: Callable[[Any, Any], Any] | None,
    inputs: Any,
    targets: Any = None,
    *,
    people: Any = None,
    collate: Callable[[list[Any]], Any] | None = None,
    batch_size: int | None = None,
    padded_to: int | None = None,
) -> PerPerson:
    """Per-sample gradients for DP-SGD: the gradient of each person's loss, as an update for `SecureDP`.

    No one's gradient is computed, and no item of a `Dataset` read, until a sender has drawn its sample. The
    model's weights of that moment are used. So make this once, and send it in every round. The model and the
    loss are first tried on made-up rows. The model's own `.grad` is left alone.

    Args:
        model: A `torch.nn.Module`. Its parameters that require a gradient are sent, by name.
        loss: A function of the outputs and targets of one person's rows, such as `cross_entropy`. A result
            that is no scalar is summed. Class weights multiply each row's loss, before the clip. None, if the
            model returns its own loss, as Hugging Face's do when they are given `labels`.
        inputs: A tensor, array, data frame or list with an entry for each row; a tuple of those, for the
            model's arguments; a mapping such as a `BatchEncoding`, for its keywords; or a `Dataset`. Where
            there is an `attention_mask`, each person's rows are cut to their own length.
        targets: The same, for the loss. By default they are the inputs' `labels`, or the last of a tuple.
        people: An identifier for each row. Rows that share one make a single contribution. By default each
            row is a person.
        collate: Makes a batch from a list of a `Dataset`'s items. It is given one person's at a time. By
            default the items are stacked, and padded at the end.
        batch_size: The most rows to hold at once, though a person's rows stay together. Choose it without
            regard to the data. Memory is bounded without it.
        padded_to: The width of the `attention_mask`, if you chose it without regard to the data. Rows are
            then not cut, so texts of different lengths can share a pass.

    Returns:
        A `PerPerson`, for any `sampling`. Its batches hold the drawn people in any order.

    Raises:
        ValueError: A layer mixes people, as BatchNorm does in training mode; the loss compares rows, as Cox's
            partial likelihood does; the model or the loss cannot take such rows; or the lengths differ.
        TypeError: An argument is of the wrong kind.

    Example:
        >>> import torch
        >>> model = torch.nn.Linear(3, 2)
        >>> inputs, targets = torch.ones(4, 3), torch.tensor([0, 1, 1, 0])
        >>> loss = torch.nn.functional.cross_entropy
        >>> person_gradients(model, loss, inputs, targets, people=["ann", "bo", "ann", "cy"]).people
        3
    """
    import torch

    from hushgrad.model.gradients.backprop import Backprop
    from hushgrad.model.gradients.rows.arrangement import arranger
    from hushgrad.model.gradients.rows.padding import Padding
    from hushgrad.model.gradients.rows.people import People
    from hushgrad.model.gradients.rows.sources import source_of

    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"`model` must be a torch.nn.Module, not a {type(model).__name__}")
    if isinstance(loss, type) or not (loss is None or callable(loss)):
        given = f"the class {loss.__name__}" if isinstance(loss, type) else f"a {type(loss).__name__}"
        raise TypeError(f"`loss` must be a function, or an instance such as CrossEntropyLoss(), not {given}")
    for name, number in (("batch_size", batch_size), ("padded_to", padded_to)):
        if number is not None:
            whole_number_in(name, number, 1, 2**31)
    backprop = Backprop(model, loss, batch_size, grouped=people is not None)
    arrange = arranger(backprop.call.parameters, own_loss=loss is None)
    source = source_of(inputs, targets, collate, arrange, Padding(model, padded_to))
    everyone = People(source, people)
    backprop.check(source.example())
    return _Gradients(everyone.count, lambda drawn: backprop.batches(everyone.read(drawn)))


class _Gradients(PerPerson):
    """An empty sample meets the same checks as any other, or a refusal would show that it was not empty."""

    def __init__(self, people: int, draw: Callable[[Any], Iterator[dict[str, Any]]]) -> None:
        super().__init__(people, draw)
        self._gradients = draw

    def batches(self, drawn: I64 | None) -> Iterator[dict[str, Any]]:
        return self._gradients(drawn)
