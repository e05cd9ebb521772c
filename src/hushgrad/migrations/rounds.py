"""Rounds of format version 1, which held only a seed and a description, and belonged to no run."""

import msgspec

from hushgrad.base.buffers import Buffer
from hushgrad.privacy.ledger import Run


def header_fields(description: Buffer, round_id: bytes) -> tuple[msgspec.Raw, Run]:
    """The description and the run of today's header."""
    return msgspec.Raw(bytes(description)), Run(round_id[:16].hex(), standalone=True)
