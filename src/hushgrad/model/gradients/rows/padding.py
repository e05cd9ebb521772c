"""Giving a person's rows the width that they would have alone.

Rows that were padded to the longest of a site would let one long text change everyone's arithmetic.
"""

from typing import Any

import torch
from torch import Tensor

from hushgrad.model.gradients.per_person import SetupError
from hushgrad.model.gradients.rows.case import LABELS, MASK, Case, mapped

IGNORED_LABEL = -100
_DECODER = "decoder_"
_ADVICE = (
    "if every row is padded to a width that you chose without looking at the data, give it as `padded_to`"
)


class Padding:
    """The conventions of Hugging Face's tokenizers and models, which any model shares by using the names."""

    def __init__(self, model: Any, padded_to: int | None) -> None:
        config, self.width = getattr(model, "config", None), padded_to
        self._decodes = bool(getattr(config, "is_encoder_decoder", False))
        self._token = getattr(config, "pad_token_id", None) or 0

    def stacked(self, name: str, rows: list[Tensor]) -> Tensor:
        """One person's rows of a column, padded at the end to their longest."""
        if all(row.shape == rows[0].shape for row in rows):
            return torch.stack(rows)
        label = 0 if rows[0].is_floating_point() else IGNORED_LABEL
        filler = {"input_ids": self._token, LABELS: label, "targets": label}.get(name, 0)
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=filler)

    def cut(self, case: Case) -> Case:
        """Without the columns at either end that the mask hides in all of the person's rows."""
        mask = case.mask
        if mask is None:
            return case
        if self.width is not None:
            if mask.shape[-1] != self.width:
                raise SetupError(f"`padded_to` is {self.width}, but {MASK!r} has another width")
            return case
        if mask.ndim != 2:
            raise SetupError(f"{MASK!r} must have one axis of rows and one of tokens; {_ADVICE}")
        columns = case.inputs | {"targets": case.targets}
        decodes = self._decodes or any(str(name).startswith(_DECODER) for name in columns)
        answer = _answer_mask(columns) if decodes else mask
        for name, column in columns.items():
            is_label = name in (LABELS, "targets")
            shown = answer if is_label or str(name).startswith(_DECODER) else mask
            if shown is not None:
                columns[name] = _cut(column, shown, is_label)
        targets = columns.pop("targets")
        return Case(columns, targets)


def _answer_mask(columns: dict[str, Any]) -> Any:
    """A decoder's tokens have a length of their own: by their mask, or up to the last label."""
    if (mask := columns.get(_DECODER + MASK)) is not None:
        return mask
    labels = columns.get(LABELS, columns["targets"])
    if isinstance(labels, Tensor) and labels.ndim == 2:
        return (labels != IGNORED_LABEL).flip(1).cumsum(1).flip(1)
    return None


def _cut(column: Any, mask: Tensor, is_label: bool) -> Any:
    shown = mask.any(0).nonzero().ravel().tolist() or [0]
    start, stop = shown[0], shown[-1] + 1

    def narrowed(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor) or leaf.shape[:2] != mask.shape:
            return leaf
        if is_label and (leaf[:, stop:] != leaf[:, -1:]).any() and not leaf[:, stop:].isnan().all():
            raise SetupError(
                f"the targets go on where {MASK!r} ends, so its padding cannot be cut; {_ADVICE}"
            )
        return leaf[:, start:stop]

    return mapped(narrowed, column)
