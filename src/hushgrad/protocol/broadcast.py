"""The download: the server's changes to the model, compressed, so that all clients hold the same bits."""

import hashlib
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from hushgrad.base.buffers import Array, Buffer, raw_bytes
from hushgrad.base.framing import join_parts, split_parts
from hushgrad.base.markers import DOWNLOAD, MARKER_BYTES
from hushgrad.codecs.base import Codec, Frame, MessageCodec
from hushgrad.codecs.plain import split_arrays
from hushgrad.errors import MessageError, StateError
from hushgrad.model.weights import held
from hushgrad.model.weights.layout import MAX_SENT_VALUES, Layout, Names
from hushgrad.protocol.formats.round_format import SEED_BYTES, describe, read_description, refusing_malformed
from hushgrad.protocol.round import MAX_PAYLOAD_BYTES, checked_codec

VERSION_BYTES = 16
MAX_CHANGES = 1000
_LENGTH_BYTES = 8
_HEADER_BYTES = MARKER_BYTES + 2 * VERSION_BYTES
# In place of the version that a download builds on: it starts from nothing.
_SNAPSHOT = bytes(VERSION_BYTES)


@dataclass(frozen=True)
class _Coding:
    """How changes are coded. It stands in for a round, which a download does not have."""

    codec: MessageCodec
    layout: Layout
    description: bytes

    @classmethod
    def of(cls, codec: Codec, layout: Layout, description: bytes | None = None) -> Self:
        if not isinstance(codec, MessageCodec) or codec.private:
            raise ValueError(f"{codec!r} is not for downloads; use plain, ternary or multilevel")
        if layout.size > MAX_SENT_VALUES or codec.max_payload(layout) > MAX_PAYLOAD_BYTES:
            raise ValueError(f"under the method {codec.name} a change could pass 2 GiB or 2^31 values")
        return cls(codec, layout, description or describe(codec, layout))

    def frame_for(self, codec: Codec) -> Frame:
        return Frame(self.layout, bytes(SEED_BYTES))


@dataclass(frozen=True)
class _Model:
    """Weights that both sides hold. Their version is a hash, so any drift is caught."""

    coding: _Coding
    arrays: dict[str, Array]
    version: bytes

    @classmethod
    def of(cls, coding: _Coding, arrays: dict[str, Array]) -> Self:
        digest = hashlib.sha256(coding.description)
        for entry in coding.layout.stored:
            digest.update(raw_bytes(arrays[entry.name]))
        return cls(coding, arrays, digest.digest()[:VERSION_BYTES])

    def weights(self) -> Any:
        return held.release(self.arrays, self.coding.layout)

    def snapshot(self) -> bytes:
        values = b"".join(raw_bytes(self.arrays[entry.name]) for entry in self.coding.layout.stored)
        return _download(_SNAPSHOT, self.version, [self.coding.description, values])


def _changed(coding: _Coding, arrays: dict[str, Array], payload: Buffer) -> dict[str, Array]:
    return held.changed(arrays, coding.codec.decode(payload, coding), coding.layout)


def _download(base: bytes, version: bytes, parts: list[bytes]) -> bytes:
    return join_parts(parts, _LENGTH_BYTES, DOWNLOAD.marker + base + version)


class Broadcaster:
    """The server's side of a compressed download. What a change leaves out goes with the next.

    Only tensors that a round sends can change: frozen and non-float ones stay as they start.

    Args:
        codec: How changes are compressed: `Plain`, `Ternary` or `Multilevel`.
        weights: The starting model, which is copied: a PyTorch module, or its weights.
        frozen: Names or shell patterns of tensors that never change.
        exact: Names or shell patterns of tensors whose changes go uncompressed.
        tied: Maps the name of each tied copy to its source's.

    Raises:
        ValueError: The codec is private, or a name matches no tensor.
        UpdateError: The weights hold NaN or infinity.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> server = hg.Broadcaster(hg.Ternary(), np.zeros(2))
        >>> server.publish(np.array([1.0, 0.25]))
        >>> server.weights
        array([1., 0.])
        >>> server.publish(np.array([1.0, 0.25]))
        >>> server.weights
        array([1.  , 0.25])
    """

    def __init__(
        self,
        codec: Codec,
        weights: Any,
        *,
        frozen: Names = (),
        exact: Names = (),
        tied: Mapping[str, str] | None = None,
    ) -> None:
        layout = checked_codec(codec).guard(Layout.of(weights, frozen, exact, tied))
        layout, arrays = held.hold(weights, layout)
        self._model = _Model.of(_Coding.of(codec, layout), arrays)
        self._model_bytes = sum(entry.nbytes for entry in layout.stored)
        self._changes: deque[tuple[bytes, bytes]] = deque()
        self._change_bytes = 0

    @property
    def weights(self) -> Any:
        """A copy of what an up-to-date client holds. Clients' updates are relative to it."""
        return self._model.weights()

    @property
    def version(self) -> str:
        """A hash of `weights`, which an up-to-date `Replica` shares."""
        return self._model.version.hex()

    def publish(self, weights: Any) -> None:
        """Move the clients' weights towards the server's own.

        Args:
            weights: The server's model, with the names and shapes that it started with.

        Raises:
            UpdateError: The weights do not fit the model, or hold NaN or infinity. Nothing changes.
        """
        old = self._model
        change = held.change_towards(weights, old.arrays, old.coding.layout)
        payload = old.coding.codec.encode(change, old.coding)
        self._model = _Model.of(old.coding, _changed(old.coding, old.arrays, payload))
        self._changes.append((old.version, payload))
        self._change_bytes += len(payload)
        # Further back than this, a snapshot is the smaller download.
        while len(self._changes) > (1 if self._change_bytes > self._model_bytes else MAX_CHANGES):
            self._change_bytes -= len(self._changes.popleft()[1])

    def download(self, since: str | None = None) -> bytes:
        """What a client at version `since` lacks: the changes that it missed, or the whole model.

        Args:
            since: The client's `Replica.version`. None, or one that is unknown or too old, gets the model.

        Returns:
            Bytes for `Replica.apply`. They are neither sealed nor signed.
        """
        version = self._model.version
        if since == self.version:
            return _download(version, version, [])
        missed = []
        for base, payload in reversed(self._changes):
            missed.append(payload)
            if base.hex() == since:
                return _download(base, version, missed[::-1])
        return self._model.snapshot()


class Replica:
    """A client's copy of the model, equal bit for bit to a `Broadcaster`'s. It starts empty.

    Example:
        >>> import numpy as np
        >>> import hushgrad as hg
        >>> server, client = hg.Broadcaster(hg.Plain(), np.zeros(2)), hg.Replica()
        >>> client.apply(server.download())
        >>> client.weights
        array([0., 0.])
    """

    def __init__(self) -> None:
        self._model: _Model | None = None

    @property
    def version(self) -> str | None:
        """What to tell `Broadcaster.download`. None before the first download."""
        return self._model.version.hex() if self._model else None

    @property
    def weights(self) -> Any:
        """A copy of the weights, as NumPy arrays. Before the first download this raises `StateError`.

        A frozen entry that is no dense array does not travel, and is None here.
        """
        return self._held().weights()

    def snapshot(self) -> bytes:
        """The replica as bytes to store. `apply` reads them back.

        Raises:
            StateError: There has been no download yet.

        Example:
            >>> import numpy as np
            >>> import hushgrad as hg
            >>> server, client = hg.Broadcaster(hg.Plain(), np.zeros(2)), hg.Replica()
            >>> client.apply(server.download())
            >>> restarted = hg.Replica()
            >>> restarted.apply(client.snapshot())
            >>> restarted.version == server.version
            True
        """
        return self._held().snapshot()

    def apply(self, download: Buffer) -> None:
        """Catch up with the server.

        Args:
            download: Bytes from `Broadcaster.download` or `snapshot`.

        Raises:
            MessageError: The download is damaged, or builds on other weights. Nothing changes.
        """
        base, version, parts = _parse(download)
        if self._model and version == self._model.version:
            return
        if base == _SNAPSHOT:
            coding, arrays = _read_snapshot(parts)
        elif self._model and base == self._model.version:
            coding, arrays = self._model.coding, self._model.arrays
            for payload in parts:
                arrays = _changed(coding, arrays, payload)
        else:
            raise MessageError(
                "the download builds on other weights; ask for one since this replica's version"
            )
        model = _Model.of(coding, arrays)
        if model.version != version:
            raise MessageError("the download is damaged: it does not lead to the server's weights")
        self._model = model

    def _held(self) -> _Model:
        if self._model is None:
            raise StateError("this replica has had no download yet")
        return self._model


def _parse(download: Buffer) -> tuple[bytes, bytes, list[memoryview]]:
    DOWNLOAD.check(download)
    if len(download) < _HEADER_BYTES:
        raise MessageError("the download is cut short")
    versions, rest = bytes(download[MARKER_BYTES:_HEADER_BYTES]), memoryview(download)[_HEADER_BYTES:]
    return versions[:VERSION_BYTES], versions[VERSION_BYTES:], split_parts(rest, _LENGTH_BYTES, MAX_CHANGES)


def _read_snapshot(parts: list[memoryview]) -> tuple[_Coding, dict[str, Array]]:
    if len(parts) != 2:
        raise MessageError("the download is damaged: a snapshot has two parts")
    with refusing_malformed():
        coding = _Coding.of(*read_description(parts[0]), bytes(parts[0]))
    stored = coding.layout.stored
    arrays = split_arrays(parts[1], stored)
    return coding, {entry.name: array.copy() for entry, array in zip(stored, arrays, strict=True)}
