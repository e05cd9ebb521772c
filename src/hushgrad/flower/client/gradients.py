"""The gradients that an app hands over, against the round. What would fail whoever was drawn fails openly."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from flwr.app import ArrayRecord

from hushgrad.base.buffers import I64
from hushgrad.errors import UpdateError
from hushgrad.flower.client.handover import Handed
from hushgrad.flower.client.users_app import CodeFault
from hushgrad.flower.positions import names_in_record
from hushgrad.flower.records import to_weights
from hushgrad.model.gradients.per_person import PerPerson, SetupError, match_batch
from hushgrad.model.weights.arrays import to_numpy
from hushgrad.model.weights.containers import flatten, is_module
from hushgrad.protocol.round import Round


def fitting_round(handed: Handed, model: ArrayRecord, round_: Round) -> PerPerson:
    """The gradients under the round's names. Their form is checked on the gradients of nobody."""
    gradients, listed, module = handed
    if not isinstance(gradients, PerPerson):
        raise CodeFault("the app must hand over a PerPerson, such as person_gradients returns")
    if listed:
        places = {str(place): name for place, name in enumerate(model)}
        gradients = _Renamed(gradients, places if module is None else _names_of(module, model))
    if gradients.people is None:
        if round_.codec.settings["sampling"] < 1:
            raise CodeFault("`sampling` under 1 needs a PerPerson from which the node can draw people")
        return gradients
    try:
        for batch in gradients.batches(np.empty(0, np.int64)):
            match_batch(batch, round_.layout)
    except (UpdateError, SetupError) as error:
        advice = " (does gradient_result lack the module?)" if listed and module is None else ""
        raise CodeFault(f"the app's gradients do not fit the round's model{advice}", error) from None
    return gradients


def _names_of(module: Any, model: ArrayRecord) -> dict[str, str]:
    """At other weights a run learns nothing or, after local steps, a gradient tells of other people."""
    if not is_module(module):
        raise CodeFault("the model of gradient_result must be a PyTorch module")
    try:
        names = names_in_record(module, model)
    except ValueError as error:
        raise CodeFault("the app's module does not fit the round's model", error) from None
    weights = to_weights(model)
    for name, parameter in module.named_parameters():
        if parameter.requires_grad:
            held = to_numpy(parameter)
            if not np.array_equal(held, weights[names[name]].astype(held.dtype)):
                raise CodeFault(
                    "the app's module does not hold the round's weights; load them in the module's own "
                    "order, and take no step before gradient_result"
                )
    return names


class _Renamed(PerPerson):
    def __init__(self, gradients: PerPerson, names: Mapping[str, str]) -> None:
        self._gradients, self._names = gradients, names

    @property
    def people(self) -> int | None:
        return self._gradients.people

    def batches(self, drawn: I64 | None) -> Iterator[dict[str, Any]]:
        for batch in self._gradients.batches(drawn):
            yield {self._names.get(name, name): part for name, part in flatten(batch)[1].items()}
