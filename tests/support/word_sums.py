"""A group's run with no masks: words are added modulo their lanes, as the protocol adds them."""

import numpy as np

from hushgrad.codecs.secure.base import GroupFrame
from hushgrad.codecs.secure.lanes import pack_words, signed, unpack_words
from hushgrad.model.weights.layout import Layout


class Run:
    def __init__(self, codec, like, members, quorum=None, seed=0, **declared):
        self.codec, self.layout = codec, Layout.of(like, **declared)
        self.members, self.quorum = members, quorum or members
        self.residuals = np.zeros((members, self.layout.coded_size), np.float32)
        self.parameters, self.payload_bytes, self._rng = b"", [], np.random.default_rng(seed)

    def scheme(self, seed=None):
        frame = GroupFrame(
            self.layout, seed or self._rng.bytes(32), self.parameters, self.members, self.quorum
        )
        return self.codec.scheme(frame)

    def flat(self, update):
        arrays = self.codec.read(update, self.layout).arrays
        return np.concatenate([array.ravel() for array in arrays], dtype=np.float64)

    def encode(self, scheme, member, update, weight):
        pending = self.residuals[member]
        pending += (weight * self.flat(update)[: pending.size]).astype(np.float32)
        return scheme.encode(self.codec.read(update, self.layout), weight, pending)

    def mean(self, updates, weights):
        """One round's flat mean. A member whose update is None is absent."""
        scheme = self.scheme()
        sums, count = [np.zeros(lane.length, lane.dtype) for lane in scheme.lanes], 0
        for member, (update, weight) in enumerate(zip(updates, weights, strict=True)):
            if update is not None:
                payload = pack_words(self.encode(scheme, member, update, float(weight)), scheme.lanes)
                sums = [a + b for a, b in zip(sums, unpack_words(payload, scheme.lanes), strict=True)]
                count += 1
        sums = signed(sums, scheme.lanes)
        total, weight = scheme.decode(sums, count)
        self.parameters = scheme.next_parameters(sums, count)
        self.payload_bytes.append(len(payload))
        return total / weight

    def plain_mean(self, updates, weights):
        present = [(self.flat(u), w) for u, w in zip(updates, weights, strict=True) if u is not None]
        return np.average([u for u, _ in present], axis=0, weights=[w for _, w in present])
