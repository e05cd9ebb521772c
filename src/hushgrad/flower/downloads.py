"""Getting the model to each node: as it is, or as the compressed changes that the node lacks."""

from collections.abc import Iterable
from typing import Any

from flwr.app import ArrayRecord

import hushgrad as hg
from hushgrad.codecs.base import Codec
from hushgrad.flower import records
from hushgrad.flower.records import Weights
from hushgrad.model.values import named_arrays


class WholeDownloads:
    def publish(self, arrays: ArrayRecord) -> None:
        self._arrays = arrays

    def weights(self) -> Weights:
        """The model that nodes train from."""
        return records.to_weights(self._arrays)

    def records_for(self, node: int) -> dict[str, ArrayRecord]:
        return {records.MODEL: self._arrays}

    def confirm(self, nodes: Iterable[int]) -> None:
        pass


class CompressedDownloads:
    """A node's version counts as known only once it has replied. Any other node gets the whole model."""

    def __init__(self, codec: Codec, roles: dict[str, Any]) -> None:
        self._codec, self._roles = codec, roles
        self._published: str | None = None
        self._versions: dict[int, str] = {}
        self._blobs: dict[str | None, ArrayRecord] = {}

    def publish(self, arrays: ArrayRecord) -> None:
        # Evaluation and the next round of training are given the same model.
        if arrays.object_id == self._published:
            return
        model = records.to_model(arrays)
        if self._published is None:
            self._broadcaster = hg.Broadcaster(self._codec, model, **self._roles)
        else:
            self._broadcaster.publish(model)
        self._published, self._blobs = arrays.object_id, {}

    def weights(self) -> Weights:
        return named_arrays(self._broadcaster.weights)

    def records_for(self, node: int) -> dict[str, ArrayRecord]:
        since = self._versions.pop(node, None)
        if since not in self._blobs:
            self._blobs[since] = records.to_blob(self._broadcaster.download(since=since))
        return {records.DOWNLOAD: self._blobs[since]}

    def confirm(self, nodes: Iterable[int]) -> None:
        for node in nodes:
            self._versions[node] = self._broadcaster.version
