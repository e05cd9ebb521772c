"""Study files of version 1, which hold one prediction."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

import msgspec

from hushgrad.data.schema.schema import Schema
from hushgrad.migrations.descriptions import Description
from hushgrad.transport.group import Group
from hushgrad.transport.keys import PublicKey

_OF_THE_PREDICTION = ("model", "rounds")


def upgraded_study(document: dict[str, Any]) -> dict[str, Any]:
    """The same study in version 2."""
    if absent := [name for name in ("model", "coordinator", "data", "sites") if name not in document]:
        raise ValueError(f"the line {absent[0]!r} is missing")
    if "analyses" in document:
        raise ValueError("[[analyses]] need hushgrad_study = 2")
    description = _description(document)
    prediction = {"kind": "prediction", "label": description.label, "event": description.event}
    prediction |= {"event_value": description.classes[1]} if description.event else {}
    prediction |= {name: document[name] for name in _OF_THE_PREDICTION if name in document}
    rest = {name: value for name, value in document.items() if name not in _OF_THE_PREDICTION}
    return rest | {"hushgrad_study": 2, "data": description.schema().to_dict(), "analyses": [prediction]}


def digest_then(document: dict[str, Any], coordinator: PublicKey, group: Group, names: Sequence[str]) -> str:
    """Release 0.2 hashed these fields, most of them constants, in this order. `names` are the parties'."""
    privacy, rounds, bits = document["privacy"], document.get("rounds"), document.get("bits")
    epsilon = None if privacy["epsilon"] == "none" else float(privacy["epsilon"])
    method, model = "secure" if epsilon is None else "secure-dp", document["model"]
    settings = {"clients": "per-site", "cohort": None, "rounds": rounds, "epsilon": epsilon}
    settings |= {
        "epsilon_per_round": None,
        "delta": float(privacy.get("delta", 0)),
        "bits": bits and float(bits),
    }
    settings |= {"demo": False, "methods": [method], "model": model, "dirichlet": None, "mask": "keystream"}
    settings |= {"compress_download": False, "local_steps": None, "step_scale": 1.0, "seed": 0}
    schedule = {"clients": len(group.members), "rounds": rounds or 100, "cohorts": 1}
    fields = {"settings": settings, "method": method, "model": model}
    fields |= {"schedule": schedule | {"epsilon": epsilon, "budget": epsilon}}
    fields |= {"coordinator": coordinator.raw, "group": group.digest, "description": _description(document)}
    fields |= {"known": b"[null,null,null]", "sampling": 1.0, "statistics": False, "simulated": False}
    fields |= {"label": json.dumps([document["title"], *names])}
    return hashlib.sha256(msgspec.json.encode(fields)).hexdigest()


def _description(document: dict[str, Any]) -> Description:
    data = msgspec.convert(document["data"], dict[str, Any])
    return msgspec.convert(
        data | {"columns": Schema.from_dict({"columns": data.get("columns", {})}).columns}, Description
    )
