"""Getting the model to each node: as it is, or as the compressed changes that the node lacks."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from flwr.app import ArrayRecord

from hushgrad.codecs.base import Codec
from hushgrad.flower import records
from hushgrad.model.weights.values import named_arrays
from hushgrad.protocol.broadcast import Broadcaster
from hushgrad.protocol.downloads import DownloadTracker


class Downloads:
    """With no codec, every node gets the model uncompressed and nothing is tracked."""

    def __init__(self, codec: Codec | None, roles: dict[str, Any]) -> None:
        self._codec, self._roles, self._published = codec, roles, ""
        self._tracker: DownloadTracker | None = None

    def publish(self, arrays: ArrayRecord, exactly: bool = False) -> None:
        """Evaluation and the next round of training are given the same model, which is published once.

        With `exactly`, nodes get these very weights, and their compressed copies stay as they are.
        """
        self._arrays, self._exactly = arrays, exactly
        if self._codec is None or exactly or arrays.object_id == self._published:
            return
        if self._tracker is None:
            self._tracker = DownloadTracker(Broadcaster(self._codec, records.to_model(arrays), **self._roles))
        else:
            self._tracker.broadcaster.publish(records.to_model(arrays))
        self._published, self._shared_blob = arrays.object_id, cache(records.to_blob)

    def weights(self) -> records.Weights:
        """The model that nodes train from."""
        if self._tracker is None or self._exactly:
            return records.to_weights(self._arrays)
        return named_arrays(self._tracker.broadcaster.weights)

    def records_for(self, node: int) -> dict[str, ArrayRecord]:
        if self._tracker is None or self._exactly:
            return {records.MODEL: self._arrays}
        return {records.DOWNLOAD: self._shared_blob(self._tracker.download_for(str(node)))}

    def confirm(self, nodes: Iterable[int]) -> None:
        if self._tracker is not None and not self._exactly:
            self._tracker.confirm(map(str, nodes))
