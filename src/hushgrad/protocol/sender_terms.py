"""A sender's own terms. The round comes from the receiver, so these overrule it."""

from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from hushgrad.base.checks import number_in
from hushgrad.codecs.registry import METHODS
from hushgrad.errors import MessageError
from hushgrad.transport.group import Group
from hushgrad.transport.keys import PublicKey, SecretKey
from hushgrad.transport.masks import MaskKind

# These load the codecs, which a Flower node that only reads its terms can do without.
if TYPE_CHECKING:
    from hushgrad.codecs.base import Codec
    from hushgrad.protocol.keeper import Keeper
    from hushgrad.protocol.sender import Sender

# Unless the sender states a total: the most that the receiver may choose for one run, and for all together.
# Without the second, it could cut the budget into thousands of runs, each of which exposes a few people.
DEFAULT_DELTA, DEFAULT_TOTAL_DELTA = 1e-6, 1e-5


class Terms(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """What a client accepts, and how it sends, for callers that learn the codec from each round."""

    state: Path
    to: Path | None = None
    identity: Path | None = None
    rule_channel: str | None = None
    mask: MaskKind = "keystream"
    group: Path | None = None  # with one, only a secure sum over that group is accepted
    method: str | None = None
    epsilon: float | None = None  # the most that one report, or one run of `SecureDP`, may spend
    budget: float | None = None
    delta: float = 0.0
    waive_privacy: bool = False

    def __post_init__(self) -> None:
        if self.method not in (None, *METHODS):
            raise ValueError(f"unknown method {self.method!r}; choose from {', '.join(METHODS)}")
        if self.epsilon is not None:
            number_in("`epsilon`", self.epsilon, 0, 1e15)
        if self.private and self.waives_privacy:
            raise ValueError(
                "an epsilon or a budget cannot go with `waive_privacy`, or a method with no privacy"
            )
        if self.delta and not self.private:
            raise ValueError("`delta` goes with `epsilon` or `budget`")

    @property
    def private(self) -> bool:
        """Whether only private methods are accepted."""
        return self.epsilon is not None or self.budget is not None

    @property
    def waives_privacy(self) -> bool:
        """Whether these terms say outright that updates may leave with no epsilon."""
        return self.waive_privacy or (self.method is not None and not METHODS[self.method].private)

    @property
    def total_budget(self) -> float | None:
        """Without a `budget`, it allows one report or one run at `epsilon`."""
        return self.epsilon if self.budget is None else self.budget

    def total_delta(self, codec: "Codec") -> float:
        """The delta that goes with the budget. Local reports get none unless it is stated."""
        return self.delta or (DEFAULT_TOTAL_DELTA if codec.charge and codec.charge.delta else 0.0)

    def sender_for(self, codec: "Codec") -> "Sender":
        """A sender under these terms. A codec that breaks them raises `MessageError`."""
        from hushgrad.protocol.sender import Sender

        self._check(codec)
        return Sender(
            codec,
            to=PublicKey.load(self.to) if self.to else None,
            rule_channel=self.rule_channel,
            mask=self.mask,
            budget=self.total_budget,
            delta=self.total_delta(codec),
            state=self.state_folder(),
            identity=SecretKey.load(self.identity) if self.identity else None,
            group=Group.load(self.group) if self.group else None,
            waive_privacy=self.waives_privacy,
        )

    def keeper(self) -> "Keeper":
        """This party as one of its group's keepers."""
        from hushgrad.protocol.keeper import Keeper

        if not (self.identity and self.group and self.to):
            raise ValueError("a keeper needs `identity`, `group` and `to`")
        return Keeper(
            SecretKey.load(self.identity),
            Group.load(self.group),
            PublicKey.load(self.to),
            self.state_folder(),
        )

    def state_folder(self) -> Path:
        """`state`, which must be the only one of an identity that serves in a group."""
        from hushgrad.protocol.key_state import sender_state

        return sender_state(self.state, self.identity if self.group else None)

    def _check(self, codec: "Codec") -> None:
        asked = f"the round asks for the method {codec.name}"
        if self.method not in (None, codec.name):
            raise MessageError(f"{asked}, not {self.method}")
        if self.private and not codec.private:
            raise MessageError(f"{asked}, which gives no privacy")
        if self.group and not METHODS[codec.name].grouped:
            raise MessageError(f"{asked}, which shows the receiver each update; this sender is in a group")
        if METHODS[codec.name].grouped and not self.group:
            raise MessageError(f"{asked}; give this sender's own copy of the group as `group`")
        if codec.charge and not self.private:
            raise MessageError(
                f"{asked} at epsilon {codec.charge.epsilon:g}; the sender decides what it spends, so set its "
                "`epsilon` or `budget`"
            )
        if codec.charge and self.epsilon is not None and codec.charge.epsilon > self.epsilon:
            raise MessageError(
                f"the round asks for epsilon {codec.charge.epsilon:g}, more than `epsilon={self.epsilon:g}`"
            )
        if codec.charge and not self.delta and codec.charge.delta > DEFAULT_DELTA:
            raise MessageError(
                f"the round asks for delta {codec.charge.delta:g}, more than the {DEFAULT_DELTA:g} that a "
                "run may take by default; to allow it, give the total as `delta`"
            )
