"""A group: the parties whose masks cancel in a sum."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cached_property
from numbers import Integral
from typing import Annotated, Literal, Self, TypeAlias

import msgspec

from hushgrad.base.files import PathLike, read_at_most, write_atomically
from hushgrad.errors import StateError
from hushgrad.transport.keys import HALF_BYTES, PublicKey

MAX_PARTIES = 10_000
MAX_FILE_BYTES = 1 << 23
_NAMES_SHOWN = 10

Parties: TypeAlias = Iterable[PublicKey] | Mapping[str, PublicKey]


class _Party(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    key: str
    name: Annotated[str, msgspec.Meta(max_length=100)] = ""


class GroupFields(msgspec.Struct, forbid_unknown_fields=True):
    """A group as JSON, in its own file and in a round."""

    hushgrad_group: Literal[1]
    members: list[_Party]
    keepers: list[_Party]
    quorum: int


class Group:
    """The members whose updates are summed unseen, and the keepers that let some of them drop out.

    Every party holds its own copy, and refuses a round with another. Two groups are equal when they list the
    same keys in the same order, with the same quorum. Names are only for messages.

    Args:
        members: From 2 to 10,000 public keys, or a mapping of names to them.
        keepers: The same, for the parties that unlock a sum. Members may be among them. Without keepers,
            every member must answer every round.
        quorum: With keepers, the fewest members that a sum may hold: at least 2, and by default a majority.

    Raises:
        ValueError: A list repeats a key or half of one, or the quorum is out of range.

    Example:
        >>> import hushgrad as hg
        >>> keys = {name: hg.SecretKey.generate().public_key for name in ("north", "south", "east")}
        >>> hg.Group(keys).quorum, hg.Group(keys, keepers=keys).quorum
        (3, 2)
    """

    def __init__(self, members: Parties, keepers: Parties = (), quorum: int | None = None) -> None:
        self._members, self._keepers = _listed("members", members), _listed("keepers", keepers)
        self._names = {**_names(keepers), **_names(members)}
        count = len(self._members)
        if count < 2:
            raise ValueError(f"a group needs at least 2 members, not {count}")
        if quorum is None:
            quorum = count // 2 + 1 if self._keepers else count
        if not isinstance(quorum, Integral) or not 2 <= quorum <= count:
            raise ValueError(
                f"the quorum must be a whole number from 2 to the {count} members, not {quorum!r}"
            )
        if quorum < count and not self._keepers:
            raise ValueError(
                "a quorum under the number of members needs keepers, to remove the others' masks"
            )
        self._quorum: int = int(quorum)

    @property
    def members(self) -> tuple[PublicKey, ...]:
        """The members' keys, in order."""
        return self._members

    @property
    def keepers(self) -> tuple[PublicKey, ...]:
        """The keepers' keys, in order."""
        return self._keepers

    @property
    def quorum(self) -> int:
        """The fewest members that a sum may hold."""
        return self._quorum

    @cached_property
    def digest(self) -> bytes:
        """The SHA-256 of the sizes, the quorum and the keys, to which every mask is bound."""
        sizes = (len(self.members), len(self.keepers), self.quorum)
        keys = b"".join(key.raw for key in self.members + self.keepers)
        return hashlib.sha256(b"".join(size.to_bytes(4, "little") for size in sizes) + keys).digest()

    @property
    def fingerprint(self) -> str:
        """A short digest, for the parties to compare by a route that they trust."""
        return self.digest.hex()[:32]

    def name(self, *keys: PublicKey) -> str:
        """@private These parties, for a message: by name where the group has one, and else by fingerprint."""
        shown = [repr(self._names[k]) if k in self._names else k.fingerprint for k in keys[:_NAMES_SHOWN]]
        return ", ".join(shown) + (f" and {len(keys) - len(shown):,} more" if len(keys) > len(shown) else "")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Group) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        keepers = f", {len(self.keepers)} keepers, quorum {self.quorum}" if self.keepers else ""
        return f"Group({self.fingerprint}: {len(self.members)} members{keepers})"

    def fields(self) -> GroupFields:
        """@private"""
        members, keepers = (
            [_Party(key.raw.hex(), self._names.get(key, "")) for key in keys]
            for keys in (self.members, self.keepers)
        )
        return GroupFields(1, members, keepers, self.quorum)

    @classmethod
    def from_fields(cls, fields: GroupFields) -> Self:
        """@private"""
        parties = [
            (PublicKey(bytes.fromhex(each.key)), each.name) for each in fields.members + fields.keepers
        ]
        keys, count = [key for key, _ in parties], len(fields.members)
        group = cls(keys[:count], keys[count:], fields.quorum)
        group._names = {key: name for key, name in parties if name}
        return group

    def __bytes__(self) -> bytes:
        return msgspec.json.format(msgspec.json.encode(self.fields())) + b"\n"

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Read what `bytes(group)` wrote, or raise `StateError`.

        Args:
            data: The group's JSON.
        """
        try:
            return cls.from_fields(msgspec.json.decode(data, type=GroupFields))
        except (ValueError, RecursionError) as error:
            raise StateError(f"this is not a hushgrad group, or it is damaged: {error}") from None

    def save(self, path: PathLike) -> None:
        """Write the group as JSON. It holds only public keys.

        Args:
            path: Where to write it.
        """
        write_atomically(path, bytes(self))

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read what `save` wrote, or raise `StateError`.

        Args:
            path: The group's file.
        """
        try:
            return cls.from_bytes(read_at_most(path, MAX_FILE_BYTES))
        except StateError as error:
            raise StateError(f"{path}: {error}") from None


def halves(key: PublicKey) -> set[int | bytes]:
    """X25519 ignores a key's top bit and works modulo this prime, so that half has several spellings."""
    return {int.from_bytes(key.raw[:HALF_BYTES], "little") % 2**255 % (2**255 - 19), key.signer}


def _names(parties: Parties) -> dict[PublicKey, str]:
    return {key: str(name)[:100] for name, key in parties.items()} if isinstance(parties, Mapping) else {}


def _listed(role: str, parties: Parties) -> tuple[PublicKey, ...]:
    listed = parties.values() if isinstance(parties, Mapping) else parties
    keys = tuple(listed) if isinstance(listed, Iterable) else (listed,)
    if not all(isinstance(key, PublicKey) for key in keys):
        raise ValueError(f"a group's {role} must be a list of hushgrad.PublicKey")
    if len(keys) > MAX_PARTIES:
        raise ValueError(f"a group has at most {MAX_PARTIES:,} {role}, not {len(keys):,}")
    seen: set[int | bytes] = set()
    for key in keys:
        if not seen.isdisjoint(halves(key)):
            raise ValueError(f"the group's {role} repeat the key {key.fingerprint}, or half of it")
        seen |= halves(key)
    return keys
