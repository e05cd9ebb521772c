"""From the server to the clients: the model travels as bytes, and each cohort's download is counted."""

from hushgrad.codecs.base import Codec
from hushgrad.model.layout import Layout
from hushgrad.protocol.broadcast import Broadcaster, Replica
from hushgrad.protocol.downloads import DownloadTracker
from hushgrad.training.task import Weights


class Downlink:
    """Every client that is up to date holds the same bits, so one replica stands for them all."""

    def __init__(self, codec: Codec, weights: Weights, layout: Layout, versions: dict[str, str]) -> None:
        self._broadcaster = Broadcaster(
            codec,
            weights,
            frozen=[entry.name for entry in layout.with_role("frozen")],
            exact=[entry.name for entry in layout.exact],
            tied={entry.name: entry.holder for entry in layout.tied},
        )
        self._replica, self._tracker = Replica(), DownloadTracker(self._broadcaster, versions)
        self._replica.apply(self._broadcaster.download(since=None))

    @property
    def weights(self) -> Weights:
        """What the clients train from."""
        weights: Weights = self._replica.weights
        return weights

    def publish(self, weights: Weights) -> None:
        self._broadcaster.publish(weights)
        self._replica.apply(self._broadcaster.download(since=self._replica.version))

    def deliver(self, cohort: range) -> int:
        """The bytes that bring a cohort up to date. Its first client stands for all."""
        download = self._tracker.download_for(str(cohort.start))
        self._tracker.confirm([str(cohort.start)])
        return len(cohort) * len(download)
