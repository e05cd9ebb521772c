"""The public facts about any of hushgrad's files."""

from pathlib import Path
from typing import Any

from hushgrad.base.files import read_at_most
from hushgrad.base.markers import DOWNLOAD, MESSAGE, ROUND
from hushgrad.model.layout import Layout
from hushgrad.model.tensor_files import read_tensors
from hushgrad.protocol.round import read_round
from hushgrad.protocol.state import LEDGER_FILE, read_ledger_file
from hushgrad.transport.envelope import MAX_OVERHEAD, ROUND_TAG_BYTES, Envelope
from hushgrad.transport.keys import PublicKey, SecretKey


def describe(path: Path) -> dict[str, Any]:
    if path.is_dir() or path.name == LEDGER_FILE:
        return _ledger(path / LEDGER_FILE if path.is_dir() else path)
    start = read_at_most(path, MAX_OVERHEAD)
    if ROUND.matches(start):
        return _round(path)
    if MESSAGE.matches(start):
        return _message(Envelope.parse(start), path.stat().st_size)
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
        **_layout(round_.layout),
    }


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
    ledger, files = read_ledger_file(path)
    return {
        "kind": "sender state",
        "rounds_answered": len(ledger.answered),
        "private_reports": sum(ledger.reports.values()),
        "epsilon_spent": ledger.spent(),
        "has_residual": "residual" in files,
    }
