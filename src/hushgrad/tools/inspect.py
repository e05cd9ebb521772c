"""The public facts about any of hushgrad's files."""

from pathlib import Path
from typing import Any

from hushgrad.base.files import read_at_most
from hushgrad.base.markers import ANSWER, DOWNLOAD, MESSAGE, REQUEST, ROUND
from hushgrad.model.layout import Layout
from hushgrad.model.tensor_files import read_tensors
from hushgrad.privacy.ledger import NAME_BYTES
from hushgrad.protocol.request import members_in, read_request
from hushgrad.protocol.round import read_round
from hushgrad.protocol.round_format import MAX_ROUND_BYTES
from hushgrad.protocol.state_folder import ARCHIVE, LEDGER_FILE, read_ledger_file
from hushgrad.transport.envelope import MAX_OVERHEAD, ROUND_TAG_BYTES, Envelope
from hushgrad.transport.group import Group
from hushgrad.transport.keys import PublicKey, SecretKey


def describe(path: Path) -> dict[str, Any]:
    if path.is_dir() or path.name == LEDGER_FILE:
        return _ledger(path / LEDGER_FILE if path.is_dir() else path)
    start = read_at_most(path, MAX_OVERHEAD)
    if ROUND.matches(start):
        return _round(path)
    if MESSAGE.matches(start):
        return _message(Envelope.parse(start), path.stat().st_size)
    if REQUEST.matches(start):
        return _request(path)
    if ANSWER.matches(start):
        return _message(Envelope.parse(start, ANSWER), path.stat().st_size) | {"kind": ANSWER.noun}
    if b'"hushgrad_group"' in start:
        return {"kind": "group", **_group(Group.load(path))}
    if DOWNLOAD.matches(start):
        return {"kind": "download", "bytes": path.stat().st_size}
    if b"-----BEGIN PRIVATE" in start:
        return _key("secret key", SecretKey.load(path).public_key)
    if b"-----BEGIN PUBLIC" in start:
        return _key("public key", PublicKey.load(path))
    return {"kind": "tensors", **_layout(Layout.of(read_tensors(path)))}


def _round(path: Path) -> dict[str, Any]:
    round_ = read_round(path)
    return {
        "kind": "round",
        "round": round_.id[:ROUND_TAG_BYTES].hex(),
        "method": round_.codec.name,
        **round_.codec.settings,
        "run": repr(round_.run.id),
        "earlier_rounds": round_.number,
        "model_digest": round_.model and round_.model.sha256,
        **(_group(round_.group) if round_.group else {}),
        **_layout(round_.layout),
    }


def _group(group: Group) -> dict[str, Any]:
    def listed(keys: tuple[PublicKey, ...]) -> list[str]:
        return [" ".join(dict.fromkeys([key.fingerprint, group.name(key)])) for key in keys]

    parties = {"members": listed(group.members), "keepers": listed(group.keepers)}
    return {"group_fingerprint": group.fingerprint, **parties, "quorum": group.quorum}


def _request(path: Path) -> dict[str, Any]:
    round_, bitmap = read_request(read_at_most(path, MAX_ROUND_BYTES), None)
    group = round_.group
    members = [group.name(key) for key in members_in(bitmap, group)] if group else []
    return {"kind": REQUEST.noun, "round": round_.id[:ROUND_TAG_BYTES].hex(), "members": members}


def _layout(layout: Layout) -> dict[str, Any]:
    tensors = [f"{entry.name!r} {entry.dtype} {list(entry.shape)} {entry.role}" for entry in layout.entries]
    return {"values_sent": layout.size, "tensors": tensors}


def _message(envelope: Envelope, size: int) -> dict[str, Any]:
    route = "by a second channel" if envelope.by_channel else "in the message"
    return {
        "kind": "message",
        "round": envelope.round_tag.hex(),
        "bytes": size,
        "mask": envelope.mask,
        "rule": f"{'sealed' if envelope.sealed else 'in the clear'}, {route}",
        "claimed_signer": envelope.signer.hex() or None,
    }


def _key(kind: str, key: PublicKey) -> dict[str, Any]:
    return {"kind": kind, "fingerprint": key.fingerprint, "signer": key.signer.hex()}


def _ledger(path: Path) -> dict[str, Any]:
    record, files = read_ledger_file(path)
    ledger, archives = (
        record.ledger,
        [path.with_name(name) for part, name in files.items() if part == ARCHIVE],
    )
    return {
        "kind": "sender state",
        "rounds_answered": (len(ledger.answered) + sum(each.stat().st_size for each in archives))
        // NAME_BYTES,
        "private_reports": sum(count for _, count in ledger.reports),
        "private_runs": len(ledger.reservations),
        "updates_with_no_privacy": ledger.exposed,
        # No epsilon holds once an update has left without one.
        "epsilon_spent": None if ledger.exposed else ledger.total(),
        "delta_spent": None if ledger.exposed else ledger.reserved_delta,
        "has_residual": bool(record.residuals),
    }
