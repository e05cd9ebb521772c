"""How models, instructions and sealed messages ride in Flower's records."""

from contextlib import suppress
from copy import copy
from typing import TypeAlias

import msgspec
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict

from hushgrad.base import buffers
from hushgrad.errors import MessageError
from hushgrad.model.weights import arrays
from hushgrad.model.weights.containers import flatten

Weights: TypeAlias = dict[str, buffers.Array]

FORMAT = 2
INSTRUCTION = "hushgrad-instruction"
# Not the app's own key, so that an app which lacks the mod fails instead of replying with raw weights.
MODEL = "hushgrad-model"
DOWNLOAD = "hushgrad-download"
UPLOAD = "hushgrad-upload"
# Messages that the mod answers by itself: who a node is in its group, and a request to a keeper.
ROLL_CALL = "hushgrad-roll-call"
KEEPER_REQUEST = "hushgrad-keeper-request"
# True in the app's config, in the round that measures BatchNorm's statistics.
STATISTICS = "hushgrad-statistics"
_BLOB = "hushgrad"


class Instruction(msgspec.Struct, frozen=True, rename={"round_": "round"}):
    """What the strategy tells the mod. None of it can loosen the node's own settings."""

    arrays_key: str  # where the app expects the model
    private: bool
    round_: bytes = b""  # empty for an evaluation outside a group
    weight_key: str = "num-examples"
    metrics: list[str] = []  # the names of those that a group sums
    gradients: bool = False  # whether the server steps against people's gradients, or adds updates
    legacy: bool = False  # whether the strategy is one that a `NumPyClient` would answer

    def to_record(self) -> ConfigRecord:
        return ConfigRecord({"format": FORMAT, **msgspec.to_builtins(self, builtin_types=[bytes])})

    @classmethod
    def find(cls, content: RecordDict) -> "Instruction | None":
        record = content.config_records.get(INSTRUCTION)
        if record is None:
            return None
        with suppress(msgspec.ValidationError):
            if record.get("format") == FORMAT:
                return msgspec.convert(dict(record), cls)
        raise MessageError(
            f"the server's instruction is damaged, or is not in format {FORMAT}; "
            "install the same release of hushgrad on the server and the nodes"
        )


def with_content(message: Message, content: RecordDict) -> Message:
    changed = copy(message)
    changed.content = content
    return changed


def to_blob(data: bytes) -> ArrayRecord:
    """Flower sends arrays in chunks, and config records whole: so bytes of any size go as an array."""
    return ArrayRecord({_BLOB: Array(dtype="uint8", shape=(len(data),), stype=_BLOB, data=data)})


def from_blob(content: RecordDict, key: str) -> bytes:
    record = content.array_records.get(key)
    if record is None or _BLOB not in record:
        raise MessageError(f"the message has no {key} record")
    return record[_BLOB].data


def to_weights(record: ArrayRecord) -> Weights:
    # Flower stores bfloat16 as untyped pairs of bytes, and keeps the type's name beside them.
    return {
        name: array.numpy().view(arrays.numpy_dtype("bfloat16"))
        if array.dtype == "bfloat16"
        else array.numpy()
        for name, array in record.items()
    }


def is_list(record: ArrayRecord) -> bool:
    return list(record) == list(map(str, range(len(record))))


def to_model(record: ArrayRecord) -> Weights | list[buffers.Array]:
    """A record made from a list becomes one again: BatchNorm statistics are then known by their order."""
    weights = to_weights(record)
    return list(weights.values()) if is_list(record) else weights


def to_record(model: Weights | list[buffers.Array]) -> ArrayRecord:
    return ArrayRecord({name: Array(values) for name, values in flatten(model)[1].items()})
