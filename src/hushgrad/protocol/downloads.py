"""Which version of the model each client holds, so that it downloads only what it lacks."""

from collections.abc import Iterable

from hushgrad.protocol.broadcast import Broadcaster


class DownloadTracker:
    """A client's version counts as known only once it is confirmed. Any other client gets the whole model."""

    def __init__(self, broadcaster: Broadcaster, versions: dict[str, str] | None = None) -> None:
        self.broadcaster = broadcaster
        self.versions = {} if versions is None else versions
        self._downloads: dict[tuple[str | None, str], bytes] = {}

    def download_for(self, client: str) -> bytes:
        """Clients that lack the same changes share one copy of them."""
        span = self.versions.pop(client, None), self.broadcaster.version
        if span not in self._downloads:
            self._downloads = {key: data for key, data in self._downloads.items() if key[1] == span[1]}
            self._downloads[span] = self.broadcaster.download(since=span[0])
        return self._downloads[span]

    def confirm(self, clients: Iterable[str]) -> None:
        """These clients now hold the current version."""
        self.versions.update(dict.fromkeys(clients, self.broadcaster.version))
