"""From the coordinator to the clients: the model travels as bytes, and each cohort's download is counted."""

from hushgrad.analyses.analysis import Weights
from hushgrad.codecs.base import Codec
from hushgrad.model.weights.layout import Layout
from hushgrad.protocol.broadcast import Broadcaster
from hushgrad.protocol.downloads import DownloadTracker


class Downlink:
    """With `whole`, every download is the whole model, so a site needs no memory of earlier ones."""

    def __init__(
        self, codec: Codec, weights: Weights, layout: Layout, versions: dict[str, str], whole: bool
    ) -> None:
        self._broadcaster = Broadcaster(
            codec,
            weights,
            frozen=[entry.name for entry in layout.with_role("frozen")],
            exact=[entry.name for entry in layout.exact],
            tied={entry.name: entry.holder for entry in layout.tied},
        )
        self._tracker, self._whole = DownloadTracker(self._broadcaster, versions), whole
        self._previous: str | None = None

    @property
    def weights(self) -> Weights:
        """What the clients train from."""
        weights: Weights = self._broadcaster.weights
        return weights

    def publish(self, weights: Weights) -> None:
        self._previous = None if self._whole else self._broadcaster.version
        self._broadcaster.publish(weights)

    def download(self) -> bytes:
        """For a site that got the download before this one."""
        return self._broadcaster.download(since=self._previous)

    def deliver(self, cohort: range) -> int:
        """The bytes that bring a cohort up to date. Its first client stands for all."""
        download = self._tracker.download_for(str(cohort.start))
        if not self._whole:
            self._tracker.confirm([str(cohort.start)])
        return len(cohort) * len(download)
