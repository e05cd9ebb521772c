"""The server's model through one run: the roles of its tensors, and the arithmetic of a step."""

from collections.abc import Mapping
from logging import WARNING
from typing import Any

import numpy as np
from flwr.app import ArrayRecord
from flwr.common import log

from hushgrad.errors import UpdateError
from hushgrad.flower.positions import names_in_record
from hushgrad.flower.records import Weights, is_list, to_model, to_record, to_weights
from hushgrad.model.weights.arithmetic import add
from hushgrad.model.weights.arrays import HALVES, narrowed
from hushgrad.model.weights.containers import is_module
from hushgrad.model.weights.layout import Layout, Names


def declared_roles(
    like: Any, frozen: Names, exact: Names, tied: Mapping[str, str] | None, private: bool
) -> dict[str, Any]:
    """The roles that the user declares and, with `like`, those that a module shows and its records lose."""
    if like is None:
        return {"frozen": _listed(frozen), "exact": _listed(exact), "tied": tied}
    layout = Layout.of(like, frozen, exact, tied)
    layout = layout.at_rest() if private else layout
    return {
        "frozen": [entry.name for entry in layout.with_role("frozen")],
        "exact": [entry.name for entry in layout.exact],
        "tied": {entry.name: entry.holder for entry in layout.tied},
    }


def roles_in(arrays: ArrayRecord, roles: Mapping[str, Any], like: Any) -> Mapping[str, Any]:
    """The declared roles under the record's own names, which in a list are positions."""
    if not (is_module(like) and is_list(arrays)):
        return roles
    own = names_in_record(like, arrays)
    return {
        "frozen": [own[name] for name in roles["frozen"] if name in own],
        "exact": [own[name] for name in roles["exact"] if name in own],
        "tied": {own[a]: own[b] for a, b in roles["tied"].items() if a in own and b in own},
    }


def _listed(names: Names) -> list[str | int]:
    return [names] if isinstance(names, str) else list(names)


class GlobalModel:
    """It keeps what rounding to 16 bits loses, so that small steps add up."""

    def __init__(self, arrays: ArrayRecord, roles: Mapping[str, Any], noisy: bool) -> None:
        self.arrays, self.roles = arrays, dict(roles)
        self._precise: Weights = {}
        if noisy:
            self._freeze_masks()
        # In a list, statistics are told by their values, which are clearest before training.
        self.layout = Layout.of(to_model(arrays), **self.roles)

    def continues(self, arrays: ArrayRecord) -> bool:
        """Take over the weights that the strategy was given, if they are those of the same model."""
        if _form(arrays) != _form(self.arrays):
            return False
        self._precise = {
            name: each for name, each in self._precise.items() if arrays[name] == self.arrays[name]
        }
        self.arrays = arrays
        return True

    def statistics_layout(self) -> Layout:
        """The layout of a round in which nothing but the statistics travels."""
        if not self.layout.statistics:
            raise ValueError("`statistics_round` is set, but the model has no running statistics")
        rest = [name for name in self.arrays if name not in self.layout.statistics]
        return Layout.of(to_model(self.arrays), rest, self.layout.statistics, self.roles["tied"])

    def widened(self) -> ArrayRecord:
        """The model in at least float32, as the wrapped strategy sees it."""
        narrow = ArrayRecord({name: a for name, a in self.arrays.items() if a.dtype in HALVES})
        wide = {name: values.astype(np.float32) for name, values in to_weights(narrow).items()}
        return ArrayRecord({**self.arrays, **to_record(wide | self._precise)}) if narrow else self.arrays

    def trained(self, mean: Weights) -> ArrayRecord:
        """What the mean of the nodes' trained models would be."""
        wide = self.widened()
        moved = {
            entry.name: np.asarray(
                wide[entry.name].numpy().astype(np.float64) + mean[entry.name].astype(np.float64)
            )
            for entry in self.layout.coded + self.layout.tied
        }
        return ArrayRecord({**wide, **to_record(moved)})

    def move(self, stepped: ArrayRecord | None, base: Weights, mean: Weights) -> ArrayRecord:
        """The next model: the strategy's trained tensors, and the exact ones of the nodes' plain average.

        A step with momentum could take a variance below zero.
        """
        moved = {} if stepped is None else {e.name: self._checked(e.name, stepped) for e in self.layout.coded}
        if self.layout.exact:
            averaged = add(base, {name: mean[name] for name in base})
            moved |= {entry.name: averaged[entry.name] for entry in self.layout.exact}
        moved |= {entry.name: moved[entry.holder] for entry in self.layout.tied if entry.holder in moved}
        self.arrays = ArrayRecord({**self.arrays, **to_record(moved)})
        return self.arrays

    def _checked(self, name: str, stepped: ArrayRecord) -> Any:
        values, dtype = stepped[name].numpy(), self.layout.by_name[name].dtype
        if not np.isfinite(values).all():
            # An optimiser turns the infinities of a constant mask into NaN.
            old = to_weights(ArrayRecord({name: self.arrays[name]}))[name].astype(np.float64)
            if not (np.isfinite(values) | np.isinf(old)).all():
                raise UpdateError(f"the wrapped strategy put NaN or infinity into {name!r}")
            values = np.where(np.isinf(old), old, values)
        if dtype in HALVES:
            self._precise[name] = np.asarray(values, np.float32)
        return narrowed(values, dtype)

    def _freeze_masks(self) -> None:
        """A tensor with an infinity is a mask, whose zeros noise must not move."""
        weights, layout = to_weights(self.arrays), Layout.of(to_model(self.arrays), **self.roles)
        if masks := [entry.name for entry in layout.sent if np.isinf(weights[entry.name]).any()]:
            log(WARNING, "hushgrad: frozen, as they hold infinities: %s", ", ".join(masks))
            self.roles["frozen"] = [*self.roles["frozen"], *masks]


def _form(arrays: ArrayRecord) -> list[tuple[str, str, tuple[int, ...]]]:
    return [(name, array.dtype, tuple(array.shape)) for name, array in arrays.items()]
