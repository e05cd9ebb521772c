"""Drafts a study file from a sample."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import structs

from hushgrad.data.schema.draft import Draft
from hushgrad.protocol.sender_terms import DEFAULT_DELTA
from hushgrad.study.study_file import Privacy, StudyFile, analysis_named
from hushgrad.transport.keys import PublicKey

DEFAULT_EPSILON = 3.0


def drafted_study(
    sample: Draft,
    kinds: Sequence[str],
    prediction: Mapping[str, Any],
    *,
    title: str | None,
    epsilon: float | None,
    delta: float | None,
    bits: float | None,
    coordinator: PublicKey | None,
    sites: Mapping[str, PublicKey],
    keepers: Mapping[str, PublicKey],
    quorum: int | None,
) -> str:
    """The text of a study with these `kinds` of analysis. `prediction` holds more lines for that one."""
    schema, label, event, _, entry = sample
    if prediction and "prediction" not in kinds:
        raise ValueError(f"`{next(iter(prediction))}` is for `analysis=prediction`")
    # The entry is no term of a regression.
    others = structs.replace(
        schema, include=None, columns={x: each for x, each in schema.columns.items() if x != entry}
    )
    analyses = [
        msgspec.to_builtins(analysis_named(kind).drafted(others, label, event))
        for kind in dict.fromkeys(kinds)
    ]
    if event:
        follow_up = {"event_value": schema.columns[event].values[1]} | ({"entry": entry} if entry else {})
        analyses = [each | follow_up if "event" in each else each for each in analyses]
    usual_title = (
        "A study"
        if label is None
        else f"{'Predicting' if 'prediction' in kinds else 'A study of'} {label:.100}"
    )
    return StudyFile(
        hushgrad_study=2,
        title=usual_title if title is None else title,
        bits=bits,
        quorum=len(sites) // 2 + 1 if keepers and quorum is None else quorum,
        coordinator=coordinator.raw.hex() if coordinator else None,
        privacy=Privacy(
            epsilon="none" if epsilon is None else epsilon,
            delta=None if epsilon is None else DEFAULT_DELTA if delta is None else delta,
            unit="row" if schema.person is None else "person",
        ),
        data=schema.to_dict(),
        analyses=[each | dict(prediction) if each["kind"] == "prediction" else each for each in analyses],
        sites={name: key.raw.hex() for name, key in sites.items()},
        keepers={name: key.raw.hex() for name, key in keepers.items()},
    ).to_toml()
