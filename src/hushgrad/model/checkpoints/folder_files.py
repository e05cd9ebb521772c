"""Which files of a Hugging Face or PEFT folder are the model's. The rest may be data, results or keys."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from hushgrad.errors import DataError

_INDEX = ".index.json"
_ADAPTER, _WHOLE = "adapter_model.safetensors", ("model.safetensors", f"model.safetensors{_INDEX}")
# Where a folder holds an adapter beside its base model, the adapter is what trains.
USUAL_NAMES = (_ADAPTER, *_WHOLE)
# What transformers and sentence-transformers load, and the licence. A model card may hold results.
_COMPANIONS = re.compile(
    r"""((generation|tokenizer|(video_|audio_)?(pre)?processor|quantize|quant|sentence_\w+)_)?config\.json
    | (config_sentence_transformers|modules|special_tokens_map|added_tokens|normalizer|tekken)\.json
    | tokenizer\.(json|model(\.v\d+)?) | ((target|entity)_)?vocab(-src|-tgt)?\.(json|txt) | merges\.txt
    | (spiece|spm|spm_char|sentencepiece(\.bpe)?)\.model | (source|target)\.spm | bpe\.codes
    | [\w.-]+\.tiktoken | chat_template\.(jinja|json) | additional_chat_templates/[^/]+\.jinja
    | \d+_[A-Z]\w+/((\w+_)?config\.json|model\.safetensors|pytorch_model\.bin)
    | (LICEN[CS]E|NOTICE|USE_POLICY)(\.txt|\.md)?""",
    re.VERBOSE,
)
# How a configuration names the model's own code ("module.Class"), and how that code names more of it.
_CLASS, _IMPORT = re.compile(r'"(\w+)\.[A-Za-z]\w*"'), re.compile(r"from \.(?: import )?(\w+)")
_CONVERT = (
    "import sys, torch, safetensors.torch as st; st.save_file({k: v.contiguous().clone() for f in "
    "sys.argv[2:] for k, v in torch.load(f, 'cpu', weights_only=True).items()}, "
    "sys.argv[1], {'format': 'pt'})"
)


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def weight_files(folder: Path) -> list[Path]:
    """The files of the tensors that train."""
    listing = _listing(folder)
    return _shards(listing) if listing.name.endswith(_INDEX) else [listing]


def all_weights(folder: Path) -> set[Path]:
    """Those with their index and, for an adapter, its configuration and any base model beside it."""
    files = {listing := _listing(folder), *weight_files(folder)}
    if listing.name == _ADAPTER:
        files |= {*folder.glob("adapter_config.json"), *_base_weights(folder)}
    return files


def model_files(folder: Path) -> set[Path]:
    """All that the model needs in order to load."""
    found = [path for pattern in ("*", "*/*") for path in folder.glob(pattern) if path.is_file()]
    files = {path for path in found if _COMPANIONS.fullmatch(path.relative_to(folder).as_posix())}
    return files | all_weights(folder) | _own_code(folder, files)


def refuse_pickles(paths: Sequence[Path], converted: Path) -> DataError:
    names = shlex.join(map(str, [converted, *paths]))
    return DataError(
        f"{paths[0]} is no safetensors file, and a pickle is never opened; to convert a state dict that "
        f'you trust, run: python -c "{_CONVERT}" {names}'
    )


def _listing(folder: Path) -> Path:
    """The one file that holds the tensors that train, or the index of their shards."""
    if (folder / "adapter_model.bin").exists() and not (folder / _ADAPTER).exists():
        raise refuse_pickles([folder / "adapter_model.bin"], folder / _ADAPTER)
    found = (
        [folder / name for name in USUAL_NAMES if (folder / name).exists()][:1]
        or sorted(folder.glob(f"*.safetensors{_INDEX}"))
        or sorted(folder.glob("*.safetensors"))
    )
    if len(found) > 1 or (found and "-of-" in found[0].name):
        raise DataError(
            f"{folder} has no single index that says which of its safetensors files are the model"
        )
    if not found:
        if pickles := sorted(folder.glob("pytorch_model*.bin")):
            raise refuse_pickles(pickles, folder / _WHOLE[0])
        raise DataError(f"the folder {folder} holds no safetensors file")
    return found[0]


def _base_weights(folder: Path) -> list[Path]:
    for name in (*_WHOLE, "pytorch_model.bin", f"pytorch_model.bin{_INDEX}"):
        if (path := folder / name).exists():
            return [path, *(_shards(path) if name.endswith(_INDEX) else ())]
    return []


def _own_code(folder: Path, companions: set[Path]) -> set[Path]:
    def named(path: Path, pattern: re.Pattern[str]) -> Iterator[Path]:
        modules = pattern.findall(path.read_text("utf-8", "replace"))
        return filter(Path.is_file, (folder / f"{module}.py" for module in modules))

    configs = [path for path in companions if path.name.endswith(("config.json", "modules.json"))]
    code, new = set[Path](), {file for config in configs for file in named(config, _CLASS)}
    while new:
        code |= new
        new = {file for path in new for file in named(path, _IMPORT)} - code
    return code


def _shards(index: Path) -> list[Path]:
    try:
        names = sorted(set(msgspec.json.decode(index.read_bytes(), type=_Index).weight_map.values()))
    except msgspec.DecodeError as error:
        raise DataError(f"{index} is no index of shards: {error}") from None
    if outside := [name for name in names if Path(name).name != name]:
        raise DataError(f"{index} lists {outside[0]!r}, which is not in its own folder")
    return [index.with_name(name) for name in names]
