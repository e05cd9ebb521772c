"""From a payload to a message: mask it by a fresh rule, deliver the rule, and sign."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress

from hushgrad.base.buffers import Buffer
from hushgrad.base.files import PathLike
from hushgrad.base.markers import MESSAGE, Format
from hushgrad.errors import ChannelError
from hushgrad.transport import envelope
from hushgrad.transport.channel import RuleChannel
from hushgrad.transport.keys import PublicKey, SecretKey, check_key
from hushgrad.transport.masks import Rule, checked_mask
from hushgrad.transport.orthogonal import OrthogonalMask
from hushgrad.transport.payload import Payload


class Sealer:
    """One sender's way to one receiver."""

    def __init__(
        self,
        to: PublicKey | None,
        rule_channel: PathLike | None,
        mask: str,
        identity: SecretKey | None,
        kind: Format = MESSAGE,
    ) -> None:
        if to is None and rule_channel is None:
            raise ValueError("a sender needs the receiver's public key (`to`), a `rule_channel`, or both")
        check_key("to", to, PublicKey)
        check_key("identity", identity, SecretKey)
        self._to, self._identity, self._mask = to, identity, checked_mask(mask)
        self._channel = None if rule_channel is None else RuleChannel(rule_channel)
        self._kind, self._signer = kind, identity.public_key.signer if identity else b""
        # With no key to seal to, whoever can read the channel is the receiver.
        receiver = to.raw if to else os.fsencode(rule_channel or "")
        self.route = hashlib.sha256(receiver + self._signer).hexdigest()[:32]
        """A name for who sends to whom."""

    def sealed(self, message: Buffer, round_id: bytes) -> bool:
        """Whether a stored message is for this round, and from this identity."""
        if not self._kind.matches(message):
            return False
        parts = envelope.Envelope.parse(message, self._kind)
        return round_id.startswith(parts.round_tag) and parts.signer == self._signer

    def seal(self, round_id: bytes, encode: Callable[[OrthogonalMask | None], Payload]) -> bytes:
        """The message for what `encode` returns.

        The rule goes first. It says nothing of the update, and if it cannot go, nothing has been encoded.
        """
        rule = Rule.fresh(self._mask)
        front = self._deliver(rule, round_id)
        try:
            body = rule.hide(encode(rule.orthogonal), round_id + front)
        except BaseException:
            if self._channel:
                with suppress(ChannelError):
                    self._channel.remove(round_id, rule.name)
            raise
        signature = envelope.sign(self._identity, round_id, front, body) if self._identity else b""
        return b"".join([front, body, signature])

    def _deliver(self, rule: Rule, round_id: bytes) -> bytes:
        """Send the rule on its way, and return the part of the message before the body."""
        header = envelope.write_header(
            self._kind, round_id, self._mask, bool(self._to), bool(self._channel), self._signer
        )
        carried = envelope.seal(rule, self._to, round_id + header) if self._to else rule.secret
        if self._channel is None:
            return header + carried
        self._channel.put(round_id, rule.name, carried)
        return header + rule.name
