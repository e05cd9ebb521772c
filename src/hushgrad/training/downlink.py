"""From the server to the clients: the model travels as bytes, and each cohort's download is counted."""

from hushgrad.codecs.base import Codec
from hushgrad.model.layout import Layout
from hushgrad.protocol.broadcast import Broadcaster, Replica
from hushgrad.training.task import Weights


class Downlink:
    """Every client that is up to date holds the same bits, so one replica stands for them all."""

    def __init__(self, codec: Codec, weights: Weights, layout: Layout) -> None:
        self._broadcaster = Broadcaster(
            codec,
            weights,
            frozen=[entry.name for entry in layout.with_role("frozen")],
            exact=[entry.name for entry in layout.exact],
            tied={entry.name: entry.holder for entry in layout.tied},
        )
        self._replica = Replica()
        self._replica.apply(self._broadcaster.download(since=None))

    @property
    def weights(self) -> Weights:
        """What the clients train from."""
        weights: Weights = self._replica.weights
        return weights

    @property
    def version(self) -> str:
        return self._broadcaster.version

    def publish(self, weights: Weights) -> None:
        self._broadcaster.publish(weights)
        self._replica.apply(self._broadcaster.download(since=self._replica.version))

    def bytes_since(self, version: str | None) -> int:
        """What a client that holds `version`, or nothing yet, downloads to catch up."""
        return len(self._broadcaster.download(since=version))
