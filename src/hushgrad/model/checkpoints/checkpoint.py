"""A model on disk: one tensor file, or a Hugging Face or PEFT folder with any number of shards."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
import numpy as np

from hushgrad.base.buffers import Array
from hushgrad.base.files import sync_folder
from hushgrad.errors import DataError
from hushgrad.model.checkpoints.tensor_files import StoredTensor, Tensor, is_npz, open_tensors
from hushgrad.model.checkpoints.tensor_writer import Writer, writing_tensors
from hushgrad.model.weights.arrays import name_of
from hushgrad.model.weights.layout import Entry
from hushgrad.model.weights.pieces import PIECE_VALUES, Source

_INDEX = ".index.json"
# In the order in which `from_pretrained` looks for them.
_USUAL_NAMES = ("model.safetensors", f"model.safetensors{_INDEX}", "adapter_model.safetensors")
# The configuration, the tokenizer and the model's own code. Other files may be keys, or the old weights.
_COPIED = {".json", ".txt", ".md", ".py", ".jinja", ".model", ".spm", ".tiktoken", ".bpe", ".codes", ".vocab"}
# The layers that sentence-transformers puts after a model, such as 1_Pooling.
_MODULE = re.compile(r"\d+_[A-Z]\w+")
_PICKLES = (".pt", ".pth", ".bin", ".ckpt")
_CONVERT = (
    "import sys, torch, safetensors.torch as st; st.save_file({k: v.contiguous().clone() for f in "
    "sys.argv[2:] for k, v in torch.load(f, 'cpu', weights_only=True).items()}, "
    "sys.argv[1], {'format': 'pt'})"
)


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


class Checkpoint(Source):
    """The tensors of a file or a folder, read only as their values are needed."""

    def __init__(self, path: Path) -> None:
        self.path, self.is_folder = path, path.is_dir()
        self.index, self.files = _weight_files(path) if self.is_folder else (None, [path])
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
            self._copy_companions(folder)
            writers = {
                file: shards.enter_context(writing_tensors(folder / file.name, self._shard(file), metadata))
                for file in self.files
            }
            yield lambda name, start, values: writers[self._file_of[name]](name, start, values)

    def _copy_companions(self, folder: Path) -> None:
        for path in self.path.iterdir():
            if path.is_dir() and _MODULE.fullmatch(path.name):
                shutil.copytree(path, folder / path.name)
            elif path == self.index or (path.suffix in _COPIED and not path.name.endswith(_INDEX)):
                shutil.copyfile(path, folder / path.name)

    def _shard(self, file: Path) -> list[Entry]:
        return [self.entry(name) for name, holder in self._file_of.items() if holder == file]


def _open(file: Path) -> tuple[Mapping[str, Tensor], dict[str, str]]:
    try:
        return open_tensors(file)
    except DataError:
        if file.suffix.lower() in _PICKLES:
            raise _refuse_pickles([file], file.with_suffix(".safetensors")) from None
        raise


def _refuse_pickles(paths: Sequence[Path], converted: Path) -> DataError:
    names = shlex.join(map(str, [converted, *paths]))
    return DataError(
        f"{paths[0]} is no safetensors file, and a pickle is never opened; to convert a state dict that "
        f'you trust, run: python -c "{_CONVERT}" {names}'
    )


def _weight_files(folder: Path) -> tuple[Path | None, list[Path]]:
    """A folder's index, if it has one, and its files of tensors."""
    found = (
        [folder / name for name in _USUAL_NAMES if (folder / name).exists()][:1]
        or sorted(folder.glob(f"*.safetensors{_INDEX}"))
        or sorted(folder.glob("*.safetensors"))
    )
    if len(found) > 1 or (found and "-of-" in found[0].name):
        raise DataError(
            f"{folder} has no single index that says which of its safetensors files are the model"
        )
    if not found:
        for stem, converted in ("pytorch_model", "model"), ("adapter_model", "adapter_model"):
            if pickles := sorted(folder.glob(f"{stem}*.bin")):
                raise _refuse_pickles(pickles, folder / f"{converted}.safetensors")
        raise DataError(f"the folder {folder} holds no safetensors file")
    return (found[0], _shards(found[0])) if found[0].name.endswith(_INDEX) else (None, found)


def _shards(index: Path) -> list[Path]:
    try:
        names = sorted(set(msgspec.json.decode(index.read_bytes(), type=_Index).weight_map.values()))
    except msgspec.DecodeError as error:
        raise DataError(f"{index} is no index of shards: {error}") from None
    if outside := [name for name in names if Path(name).name != name]:
        raise DataError(f"{index} lists {outside[0]!r}, which is not in its own folder")
    return [index.with_name(name) for name in names]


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
    if not any((folder / name).exists() for name in (*_USUAL_NAMES, own_name)):
        raise DataError(f"the output {folder} is a folder that holds no checkpoint; name a new one")
    index, files = _weight_files(folder)
    return {path.name for path in [index, *files] if path}
