"""Ledgers of format version 1, which listed rounds in hex and had one residual, of no run or receiver."""

from typing import Any

import msgspec
from msgspec.structs import replace

from hushgrad.privacy.ledger import NAME_BYTES, Ledger


def record_fields(fields: Any) -> Any:
    """The JSON of today's `Record`, for the JSON of a ledger of version 1."""
    answered = bytes.fromhex("".join(fields["answered"]))
    ledger = msgspec.convert({"reports": fields["reports"], "answered": answered}, Ledger)
    if (exposed := len(answered) // NAME_BYTES - sum(count for _, count in ledger.reports)) < 0:
        raise ValueError("it counts more reports than rounds")
    residuals = [] if fields["residual_owner"] is None else [{"owner": fields["residual_owner"]}]
    return {"ledger": msgspec.to_builtins(replace(ledger, exposed=exposed)), "residuals": residuals}


def upgraded(content: Any) -> Any:
    """A state folder's ledger file of version 1, as today's version has it."""
    files = dict(content["files"])
    if "residual" in files:
        files[f"residual {content['residual_owner']}"] = files.pop("residual")
    return {"record": record_fields(content), "files": files}
