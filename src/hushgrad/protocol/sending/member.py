"""A member's part in a secure sum: from an update to masked words."""

from typing import Any

import numpy as np

from hushgrad.base.buffers import Buffer
from hushgrad.codecs.base import Codec
from hushgrad.codecs.pending import Pending
from hushgrad.codecs.secure.lanes import pack_words
from hushgrad.protocol.round import CHECK_LANE, Round
from hushgrad.transport.cancelling import CancellingMasks
from hushgrad.transport.group import Group, halves
from hushgrad.transport.keys import PublicKey, SecretKey
from hushgrad.transport.payload import Payload


class Member:
    """It refuses a group that could not give what the codec promises."""

    def __init__(self, codec: Codec, group: Group, identity: SecretKey | None, to: PublicKey | None) -> None:
        if identity is None or to is None:
            raise ValueError("a group's member needs its own `identity` and the receiver's public key, `to`")
        if identity.public_key not in group.members:
            raise ValueError(f"the identity {identity.public_key.fingerprint} is not a member of the group")
        check_keepers(codec, group, to)
        self.index = group.members.index(identity.public_key)
        self._masks = CancellingMasks(identity, group, to)

    def pack(
        self, update: Any, round_: Round, weight: float, pending: Pending | None
    ) -> tuple[Payload, Buffer | None]:
        """The masked words and, under error feedback, the unmasked ones, in case no sum holds them."""
        words = round_.scheme.encode(update, weight, pending.values if pending else None)
        words.append(np.ones(CHECK_LANE.length, CHECK_LANE.dtype))
        unmasked = pack_words(words, round_.lanes) if pending else None
        self._masks.mask(words, round_.id)
        return Payload(pack_words(words, round_.lanes)), unmasked


def check_keepers(codec: Codec, group: Group, receiver: PublicKey) -> None:
    """Whoever holds every keeper's key can remove one member's mask."""
    others = [keeper for keeper in group.keepers if not same_holder(keeper, receiver)]
    if group.keepers and not others:
        raise ValueError("the group's only keeper is the receiver, which could then read every update")
    if codec.private and len(others) == 1 and any(same_holder(others[0], key) for key in group.members):
        raise ValueError(
            "epsilon must hold against the receiver together with any one member, so the group needs two "
            "keepers besides the receiver, or one that is not a member"
        )


def same_holder(first: PublicKey, second: PublicKey) -> bool:
    return not halves(first).isdisjoint(halves(second))
