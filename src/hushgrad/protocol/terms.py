"""A sender's own terms. The round comes from the receiver, so these overrule it."""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from hushgrad.base.checks import number_in
from hushgrad.errors import MessageError
from hushgrad.transport.keys import PublicKey, SecretKey
from hushgrad.transport.masks import MaskKind

# These load numba, which a Flower node that only reads its terms can do without.
if TYPE_CHECKING:
    from hushgrad.codecs.base import Codec
    from hushgrad.protocol.sender import Sender


class Terms(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a client accepts, and how it sends, for callers that learn the codec from each round."""

    state: Path
    to: Path | None = None
    identity: Path | None = None
    rule_channel: str | None = None
    mask: MaskKind = "keystream"
    method: str | None = None
    epsilon: float | None = None  # the most that one report may spend
    budget: float | None = None
    delta: float = 0.0

    @property
    def private(self) -> bool:
        """Whether only private methods are accepted."""
        return self.epsilon is not None or self.budget is not None

    def sender_for(self, codec: "Codec") -> "Sender":
        """A sender under these terms. A codec that breaks them raises `MessageError`."""
        from hushgrad.protocol.sender import Sender

        self._check(codec)
        return Sender(
            codec,
            to=PublicKey.load(self.to) if self.to else None,
            rule_channel=self.rule_channel,
            mask=self.mask,
            budget=self.epsilon if self.budget is None else self.budget,
            delta=self.delta,
            state=self.state,
            identity=SecretKey.load(self.identity) if self.identity else None,
        )

    def _check(self, codec: "Codec") -> None:
        from hushgrad.codecs.base import MAX_EPSILON, MIN_EPSILON, PrivateCodec

        if self.method not in (None, codec.name):
            raise MessageError(f"the round asks for the method {codec.name}, not {self.method}")
        if self.private and not codec.private:
            raise MessageError(f"the round asks for the method {codec.name}, which gives no privacy")
        if isinstance(codec, PrivateCodec) and self.epsilon is not None:
            most = number_in("`epsilon`", self.epsilon, MIN_EPSILON, MAX_EPSILON)
            if codec.epsilon > most:
                raise MessageError(
                    f"the round asks for epsilon {codec.epsilon:g}, more than `epsilon={most:g}`"
                )
