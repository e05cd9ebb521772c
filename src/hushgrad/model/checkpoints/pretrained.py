"""What a file from the Hugging Face Hub holds that `save_pretrained` no longer writes."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

import msgspec

from hushgrad.model.checkpoints.checkpoint import Checkpoint
from hushgrad.model.weights.arrays import FLOATS
from hushgrad.model.weights.layout import Entry, Layout

# Older releases of transformers saved these constants with the weights.
_BUFFER = re.compile(r"\.(masked_bias|rotary_emb\.inv_freq|embeddings\.position_ids)$")
_CAUSAL_MASK = re.compile(r"\.(attn|attention|crossattention)\.(bias|causal_mask)$")
_EMBEDDINGS = re.compile(r"(embed\w*|wte|shared|lm_head|decoder|predictions|vocab_projector)\.(weight|bias)$")


class _Config(msgspec.Struct):
    vocab_size: int | None = None
    tie_word_embeddings: bool = True


def layout_of(
    model: Checkpoint, frozen: Iterable[str], exact: Iterable[str], tied: Mapping[str, str]
) -> Layout:
    """A checkpoint's layout, in which old buffers are constants and copies of the embeddings are tied."""
    layout = Layout.of(model.tensors, frozen, exact, {**_tied_embeddings(model), **tied})
    holders = {entry.source for entry in layout.tied}
    entries = (
        replace(entry, role="frozen", constant=True)
        if entry.role == "coded" and entry.name not in holders and is_old_buffer(entry)
        else entry
        for entry in layout.entries
    )
    return replace(layout, entries=tuple(entries)).checked()


def is_old_buffer(entry: Entry) -> bool:
    is_mask = len(entry.shape) == 4 and entry.shape[:2] == (1, 1) and _CAUSAL_MASK.search(entry.name)
    return bool(is_mask or _BUFFER.search(entry.name))


def may_be_tied(name: str) -> bool:
    """Whether this names a language model's embeddings or its output layer."""
    return bool(_EMBEDDINGS.search(name))


def _tied_embeddings(model: Checkpoint) -> dict[str, str]:
    """Equal tensors with a row for each token, unless the model's configuration says that they are apart."""
    config = _Config()
    with suppress(FileNotFoundError, msgspec.DecodeError):
        config = msgspec.json.decode(model.files[0].with_name("config.json").read_bytes(), type=_Config)
    entries = [
        entry
        for entry in map(model.entry, model.tensors)
        if config.tie_word_embeddings and entry.shape[:1] == (config.vocab_size,) and entry.dtype in FLOATS
        if may_be_tied(entry.name)
    ]
    return {
        copy.name: source.name
        for index, copy in enumerate(entries)
        for source in entries[:index]
        if copy.dtype == source.dtype and model.equal(copy.name, source.name)
    }
