"""The checkpoints of `train` that releases 0.1 and 0.2 wrote."""

import base64
import json
import os
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from hushgrad.analyses.analysis import Weights
from hushgrad.codecs.registry import METHODS
from hushgrad.federation.agreement import Agreement
from hushgrad.federation.state_file import stored, under
from hushgrad.migrations.ledgers import record_fields
from hushgrad.migrations.predictions import tally_in, upgraded_checkpoint
from hushgrad.protocol.state import Memory, Record
from hushgrad.simulation.settings import Settings

_UNCHANGED = ("client/", "closed_", "secret", "seconds")


def by_keyword(record: dict[str, Any]) -> dict[str, Any]:
    """A run's record named its settings as the command line does."""
    return {name.lstrip("-").replace("-", "_"): value for name, value in record.items()}


def settings_of_version_1(settings: Settings, methods: list[str]) -> Settings:
    """A command that names no method means the stored `methods`, though the defaults have changed since."""
    model = settings.model or ("linear" if settings.per_row or settings.epsilon is not None else "mlp")
    known = tuple(method for method in methods if method in METHODS)
    return replace(settings, methods=settings.methods or known, model=model)


def upgraded_run(old: Weights, agreement: Agreement, size: int) -> Weights:
    """A checkpoint of a model that sends `size` values, in today's form. One that is already in it passes."""
    old = _as_version_2(old, size, agreement.context.private) if "progress" in old else old
    if (tally := tally_in(old)) is None:
        return old
    still_training = all(each.trains for each in agreement.exchanges[tally["index"] :][:1])
    if not (agreement.context.private or still_training):
        # The steps after training were others then. Without an epsilon they cost nothing to play again.
        tally |= {"index": sum(each.trains for each in agreement.exchanges), "round": ""}
    kept = {name: array for name, array in old.items() if name.startswith(_UNCHANGED)}
    history = stored(json.dumps(tally["history"]).encode())
    return kept | upgraded_checkpoint(old, tally, agreement) | {"history": history}


def _as_version_2(old: Weights, size: int, private: bool) -> Weights:
    progress = json.loads(old["progress"].tobytes())
    tally: dict[str, Any] = progress["tally"]
    for point in progress["history"]:
        scores = {name: point.pop(name) for name in ("accuracy", "auc")}
        point["scores"] = {} if private else scores
    tally |= {
        "digest": "",
        "run": os.urandom(16).hex(),
        "findings": base64.b64encode(b"[null,null,null]").decode(),
    }
    tally |= {"index": tally["rounds"], "round": "", "unlocking": [], "variance": 0.0, "scorecard": None}
    tally |= {"float32_bytes": 4 * size * tally["updates"], "history": progress["history"]}
    # It stored no round, and a new one starts from the server's weights, which clients then get whole.
    state = {name: array for name, array in old.items() if not name.startswith("clients/")}
    for client, fields in map(json.loads, old["open_ledgers"].tobytes().splitlines()):
        record, memory = msgspec.convert(record_fields(fields), Record), Memory()
        memory.commit(
            record,
            {f"residual {each.owner}": old[f"residual/{client}"].view(np.uint8) for each in record.residuals},
        )
        state |= under(f"client/{client}", memory.export())
    own = {"secret": stored(os.urandom(32)), "seconds": np.asarray(tally["seconds"])}
    return state | own | {"coordinator": stored(msgspec.json.encode(tally))}
