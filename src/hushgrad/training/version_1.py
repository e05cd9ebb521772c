"""Carries on a run that release 0.1 began: with its rows as they were divided then, and its checkpoint."""

import json
import os
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from hushgrad.codecs.registry import METHODS
from hushgrad.data.dataset import load_dataset
from hushgrad.migrations.ledgers import record_fields
from hushgrad.protocol.state import Memory, Record
from hushgrad.training.agreement import Agreement
from hushgrad.training.checkpoint import digest, stored, under
from hushgrad.training.coordinator import Tally
from hushgrad.training.inputs import Inputs, Source, from_dataset
from hushgrad.training.network import Network, Weights
from hushgrad.training.results import Point
from hushgrad.training.settings import Settings


def settings_then(settings: Settings, methods: list[str]) -> Settings:
    """A command that names no method means the stored `methods`, though the defaults have changed since."""
    model = settings.model or ("linear" if settings.per_row or settings.epsilon is not None else "mlp")
    known = tuple(method for method in methods if method in METHODS)
    return replace(settings, methods=settings.methods or known, model=model)


def inputs_then(source: Source, settings: Settings) -> Inputs:
    """Clients' ledgers are for the rows that they were dealt then, so the old split and recipe must stay."""
    path = source.paths[0] if source.paths else None
    data = load_dataset(path, source.roles, source.reading, seed=settings.seed, public_slice=settings.private)
    return from_dataset(data, settings)


def fingerprint(inputs: Inputs) -> str:
    holding, recipe = inputs.holding, inputs.exact.recipe
    assert recipe is not None  # such inputs come with one
    rows = {"owners": holding.clients.order, "bounds": holding.clients.bounds}
    for name, side in (("train", holding.train), ("test", holding.test)):
        rows |= {name: side.features(recipe), f"{name} labels": side.labels(recipe)}
    return digest(rows).hex()


def migrated(old: Weights, agreement: Agreement, network: Network) -> Weights:
    """A checkpoint in today's form. One that is already in it passes."""
    if "progress" not in old:
        return old
    progress = json.loads(old["progress"].tobytes())
    tally = progress["tally"]
    coordinator = Tally(
        run=os.urandom(16).hex(),
        findings=bytes(agreement.known),
        float32_bytes=4 * network.layout.size * tally["updates"],
        index=tally["rounds"],
        history=[_point(each, agreement.private) for each in progress["history"]],
        **{name: tally[name] for name in ("updates", "upload_bytes", "download_bytes", "versions")},
    )
    state = {
        name: array for name, array in old.items() if name.startswith(("server/", "clients/", "closed_"))
    }
    for client, fields in map(json.loads, old["open_ledgers"].tobytes().splitlines()):
        record, memory = msgspec.convert(record_fields(fields), Record), Memory()
        memory.commit(
            record,
            {f"residual {each.owner}": old[f"residual/{client}"].view(np.uint8) for each in record.residuals},
        )
        state |= under(f"client/{client}", memory.export())
    own = {"secret": stored(os.urandom(32)), "seconds": np.asarray(tally["seconds"])}
    return state | own | {"coordinator": stored(msgspec.json.encode(coordinator))}


def _point(old: dict[str, Any], private: bool) -> Point:
    scores = {name: old.pop(name) for name in ("accuracy", "auc")}
    return Point(**old, scores={} if private else scores)
