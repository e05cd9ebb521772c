"""A model on disk: one tensor file, or a Hugging Face or PEFT folder with any number of shards."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from hushgrad.base.buffers import Array
from hushgrad.base.files import atomic_file, sync_folder
from hushgrad.errors import DataError
from hushgrad.model.checkpoints.folder_files import (
    USUAL_NAMES,
    all_weights,
    model_files,
    refuse_pickles,
    weight_files,
)
from hushgrad.model.checkpoints.tensor_files import StoredTensor, Tensor, is_npz, open_tensors
from hushgrad.model.checkpoints.tensor_writer import Writer, writing_tensors
from hushgrad.model.weights.arrays import name_of
from hushgrad.model.weights.layout import Entry
from hushgrad.model.weights.pieces import PIECE_VALUES, Source

_PICKLES = (".pt", ".pth", ".bin", ".ckpt")


class Checkpoint(Source):
    """The tensors of a file or a folder, read only as their values are needed."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_folder = path, path.is_dir()
        self.files = weight_files(path) if self.is_folder else [path]
        self.tensors: dict[str, Tensor] = {}
        self.metadata: dict[str, str] = {}
        self._file_of: dict[str, Path] = {}
        for file in self.files:
            tensors, metadata = _open(file)
            if twice := sorted(tensors.keys() & self.tensors.keys()):
                raise DataError(f"both {self._file_of[twice[0]]} and {file} hold the tensor {twice[0]!r}")
            self.tensors |= tensors
            self.metadata |= metadata
            self._file_of |= dict.fromkeys(tensors, file)

    def flat(self, name: str, start: int, stop: int, step: int = 1) -> Array:
        tensor = self.tensors[name]
        if isinstance(tensor, StoredTensor):
            return tensor.flat(start, stop, step)
        # An npz file can hold arrays in either order of bytes.
        return tensor.reshape(-1)[start:stop:step].astype(tensor.dtype.newbyteorder("="), copy=False)

    def entry(self, name: str) -> Entry:
        return Entry(name, self.tensors[name].shape, name_of(self.tensors[name].dtype))

    def stretches(self, name: str) -> Iterator[tuple[int, Array]]:
        """All of a tensor, a piece's worth at a time, each with its start."""
        size = self.entry(name).size
        for start in range(0, size, PIECE_VALUES):
            yield start, self.flat(name, start, min(start + PIECE_VALUES, size))

    def equal(self, first: str, second: str) -> bool:
        """Whether two of its tensors hold the same values."""
        pairs = zip(self.stretches(first), self.stretches(second), strict=True)
        return self.tensors[first].shape == self.tensors[second].shape and all(
            np.array_equal(one, other, equal_nan=True) for (_, one), (_, other) in pairs
        )

    def copies_to_folder(self, output: Path) -> bool:
        """A folder is written as a folder, unless the output is named as a tensor file."""
        return self.is_folder and not is_npz(output) and output.suffix.lower() != ".safetensors"

    @contextmanager
    def writing_like(self, output: Path, metadata: Mapping[str, str]) -> Iterator[Writer]:
        """Write other values for the same tensors, in the same shards, with `metadata` added to its own."""
        # transformers refuses a file whose metadata names no format.
        metadata = {**({"format": "pt"} if self.is_folder else {}), **self.metadata, **metadata}
        if not self.copies_to_folder(output):
            with writing_tensors(output, list(map(self.entry, self.tensors)), metadata) as write:
                yield write
            return
        with _replacing_folder(output, self.files[0].name) as folder, ExitStack() as shards:
            for path in model_files(self.path) - set(self.files):
                copy = folder / path.relative_to(self.path)
                copy.parent.mkdir(exist_ok=True)
                with path.open("rb") as original, atomic_file(copy) as written:
                    shutil.copyfileobj(original, written)
            writers = {
                file: shards.enter_context(writing_tensors(folder / file.name, self._shard(file), metadata))
                for file in self.files
            }
            yield lambda name, start, values: writers[self._file_of[name]](name, start, values)

    def _shard(self, file: Path) -> list[Entry]:
        return [self.entry(name) for name, holder in self._file_of.items() if holder == file]


def _open(file: Path) -> tuple[Mapping[str, Tensor], dict[str, str]]:
    try:
        return open_tensors(file)
    except DataError:
        if file.suffix.lower() in _PICKLES:
            raise refuse_pickles([file], file.with_suffix(".safetensors")) from None
        raise


@contextmanager
def _replacing_folder(named: Path, own_name: str) -> Iterator[Path]:
    """A new folder that takes the place of `named` when the block ends. Its other files move over."""
    target = named.resolve()
    if target.exists() and not target.is_dir():
        raise DataError(f"{named} is a file, and the output is a folder")
    if not target.parent.is_dir():
        raise DataError(f"the folder that is to hold {named} does not exist")
    replaced = _replaced_files(target, own_name)
    new, old = (
        target.with_name(f".{target.name[:100]}.{os.urandom(6).hex()}.{end}") for end in ("partial", "old")
    )
    new.mkdir()
    try:
        yield new
        if target.exists():
            shutil.copymode(target, new)
            target.rename(old)
        new.rename(target)
    finally:
        shutil.rmtree(new, ignore_errors=True)
        if old.exists() and not target.exists():
            old.rename(target)
    if old.exists():
        for path in old.iterdir():
            if path.name not in replaced and not (target / path.name).exists():
                path.rename(target / path.name)
        shutil.rmtree(old)
    sync_folder(target.parent)


def _replaced_files(folder: Path, own_name: str) -> set[str]:
    """Only an empty folder or a checkpoint is replaced, so that a mistyped name overwrites nothing else."""
    if not folder.exists() or not any(folder.iterdir()):
        return set()
    if Path.cwd().is_relative_to(folder):
        raise DataError(f"the output {folder} cannot be replaced from inside it; name another folder")
    if not any((folder / name).exists() for name in (*USUAL_NAMES, own_name)):
        raise DataError(f"the output {folder} is a folder that holds no checkpoint; name a new one")
    return {path.name for path in all_weights(folder)}
