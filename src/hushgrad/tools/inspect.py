"""The public facts about any of hushgrad's files."""

from pathlib import Path
from typing import Any

from hushgrad.base.files import read_at_most
from hushgrad.base.markers import ANSWER, BUNDLE, DOWNLOAD, MESSAGE, REQUEST, ROUND
from hushgrad.model.checkpoints.checkpoint import Checkpoint
from hushgrad.model.checkpoints.pretrained import layout_of
from hushgrad.model.weights.arrays import FLOATS, dtype_of
from hushgrad.model.weights.layout import Layout
from hushgrad.privacy.ledger import NAME_BYTES
from hushgrad.protocol.formats.bundle import HEAD_BYTES, LENGTH_BYTES
from hushgrad.protocol.formats.request import read_request, read_request_file
from hushgrad.protocol.round import read_round
from hushgrad.protocol.state_folder import ARCHIVE, LEDGER_FILE, read_ledger_file
from hushgrad.tools.exchange.run_metadata import ROUND_KEY, Origin, origin_of, read_origin
from hushgrad.transport.envelope import MAX_OVERHEAD, ROUND_TAG_BYTES, Envelope
from hushgrad.transport.group import Group
from hushgrad.transport.keys import PublicKey, SecretKey


def describe(path: Path) -> dict[str, Any]:
    if path.is_dir():
        is_state = (path / LEDGER_FILE).exists() or (path / "lock").exists()
        return _ledger(path / LEDGER_FILE) if is_state else _tensors(Checkpoint(path))
    if path.name == LEDGER_FILE:
        return _ledger(path)
    start = read_at_most(path, HEAD_BYTES + LENGTH_BYTES + MAX_OVERHEAD)
    in_pieces = BUNDLE.matches(start)
    if in_pieces:
        start = start[HEAD_BYTES + LENGTH_BYTES :]
    if ROUND.matches(start):
        return _round(path)
    if MESSAGE.matches(start) or ANSWER.matches(start) or in_pieces:
        kind = ANSWER if ANSWER.matches(start) else MESSAGE
        return {
            "kind": kind.noun,
            **_message(Envelope.parse(start, kind), path.stat().st_size),
            "in_pieces": in_pieces,
        }
    if REQUEST.matches(start):
        return _request(path)
    if start.startswith(b'{"round_id"'):
        return {"kind": "rest of a run", **_origin(read_origin(path))}
    if b'"hushgrad_group"' in start:
        return {"kind": "group", **_group(Group.load(path))}
    if DOWNLOAD.matches(start):
        return {"kind": "download", "bytes": path.stat().st_size}
    if b"-----BEGIN PRIVATE" in start:
        return _key("secret key", SecretKey.load(path).public_key)
    if b"-----BEGIN PUBLIC" in start:
        return _key("public key", PublicKey.load(path))
    return _tensors(Checkpoint(path))


def _tensors(model: Checkpoint) -> dict[str, Any]:
    unsendable = [name for name, tensor in model.tensors.items() if dtype_of(tensor) not in FLOATS]
    origin = origin_of(model)
    return {
        "kind": "checkpoint"
        if model.is_folder
        else "remainder"
        if ROUND_KEY in model.metadata
        else "tensors",
        **({"files": [repr(file.name) for file in model.files]} if model.is_folder else {}),
        **(_origin(origin) if origin else {}),
        **_layout(layout_of(model, unsendable, (), {})),
    }


def _origin(origin: Origin) -> dict[str, Any]:
    return {
        "merged_from_round": origin.round_id[: 2 * ROUND_TAG_BYTES],
        "run": repr(origin.succession.run),
        "rounds_so_far": origin.succession.number,
    }


def _round(path: Path) -> dict[str, Any]:
    round_ = read_round(path)
    return {
        "kind": "round",
        "round": round_.id[:ROUND_TAG_BYTES].hex(),
        "method": round_.codec.name,
        **round_.codec.settings,
        "run": repr(round_.run.id),
        "earlier_rounds": round_.number,
        "pieces": len(round_.pieces) or 1,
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
    request = read_request(read_request_file(path), None)
    round_, group = request.round_, request.round_.group
    members = [group.name(key) for key in request.members] if group else []
    return {"kind": REQUEST.noun, "round": round_.id[:ROUND_TAG_BYTES].hex(), "members": members}


def _layout(layout: Layout) -> dict[str, Any]:
    tensors = [f"{entry.name!r} {entry.dtype} {list(entry.shape)} {entry.role}" for entry in layout.entries]
    return {"values_sent": layout.size, "tensors": tensors}


def _message(envelope: Envelope, size: int) -> dict[str, Any]:
    route = "by a second channel" if envelope.by_channel else "in the message"
    return {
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
