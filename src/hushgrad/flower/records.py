"""How models, instructions and sealed messages ride in Flower's records."""

from dataclasses import dataclass
from typing import TypeAlias

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from hushgrad.base import buffers
from hushgrad.errors import MessageError
from hushgrad.model import arrays
from hushgrad.model.trees import name_tensors

Weights: TypeAlias = dict[str, buffers.Array]

FORMAT = 1
INSTRUCTION = "hushgrad-instruction"
# Not the app's own key, so that an app which lacks the mod fails instead of replying with raw weights.
MODEL = "hushgrad-model"
DOWNLOAD = "hushgrad-download"
UPLOAD = "hushgrad-upload"
_BLOB = "hushgrad"


@dataclass(frozen=True)
class Instruction:
    """What the strategy tells the mod. None of it can loosen the node's own settings."""

    arrays_key: str  # where the app expects the model
    private: bool
    round_: bytes  # empty for an evaluation

    def to_record(self) -> ConfigRecord:
        return ConfigRecord(
            {"format": FORMAT, "arrays-key": self.arrays_key, "private": self.private, "round": self.round_}
        )

    @classmethod
    def find(cls, content: RecordDict) -> "Instruction | None":
        record = content.config_records.get(INSTRUCTION)
        if record is None:
            return None
        match dict(record):
            case {"format": 1, "arrays-key": str(key), "private": bool(private), "round": bytes(round_)}:
                return cls(key, private, round_)
        raise MessageError(f"the server's instruction is damaged, or is not in format {FORMAT}")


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


def to_model(record: ArrayRecord) -> Weights | list[buffers.Array]:
    """A record made from a list becomes one again: BatchNorm statistics are then known by their order."""
    weights = to_weights(record)
    return list(weights.values()) if list(weights) == list(map(str, range(len(weights)))) else weights


def to_record(model: Weights | list[buffers.Array]) -> ArrayRecord:
    return ArrayRecord({name: Array(values) for name, values in name_tensors(model)[1].items()})
