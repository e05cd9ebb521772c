"""A frozen pretrained network in a local folder. Only its settings and tensors are read, never its code."""

import hashlib
import json
import re
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from hushgrad.base.buffers import F32, Array
from hushgrad.errors import DataError

_CONFIG, _PREPARATION, _WEIGHTS = "config.json", "preprocessor_config.json", "model.safetensors"
# Types of transformers whose output is pooled, and those whose first token stands for the picture.
_POOLED, _FIRST_TOKEN = ("convnext", "convnextv2", "regnet", "resnet", "swin"), ("dinov2", "vit")
# timm's plain ResNets are those of transformers under other names, so they need neither timm nor torchvision.
_TIMM_DEPTHS = {
    "resnet18": [2, 2, 2, 2],
    "resnet34": [3, 4, 6, 3],
    "resnet50": [3, 4, 6, 3],
    "resnet101": [3, 4, 23, 3],
    "resnet152": [3, 8, 36, 3],
}
_USUAL_SIDE, _LARGEST_SIDE = 224, 1024


class Backbone:
    """A folder as Hugging Face's hub has it.

    Attributes:
        digest: The SHA-256 of all that is read of it.
        side: The height and width at which it takes pictures.

    Raises:
        DataError: A file is absent or damaged, or the network is of a type that is not known here.
    """

    def __init__(self, folder: Path) -> None:
        self._name = f"the backbone {folder}"
        if not folder.is_dir():
            raise DataError(f"{self._name} is not a folder; download the model first, and name its folder")
        try:
            self._config = json.loads((folder / _CONFIG).read_bytes())
            self._timm = "model_type" not in self._config and "pretrained_cfg" in self._config
            self._weights = (folder / _WEIGHTS).read_bytes()
            preparation = {} if self._timm else json.loads((folder / _PREPARATION).read_bytes())
            self.side, self._mean, self._deviation = self._prepared(preparation)
        except FileNotFoundError as error:
            absent = Path(error.filename).name
            why = "; other formats can run code, and are not read" * (absent == _WEIGHTS)
            raise DataError(f"{self._name} has no {absent}{why}") from error
        except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
            raise DataError(f"{self._name} has settings that cannot be used: {error!r:.200}") from error
        hashed = hashlib.sha256(json.dumps([self._config, preparation], sort_keys=True).encode())
        hashed.update(self._weights)
        self.digest = hashed.hexdigest()

    @cached_property
    def width(self) -> int:
        try:
            row = self.embedded(np.zeros((1, 3, self.side, self.side), np.uint8))[0]
        except DataError:
            raise
        except (RuntimeError, ValueError) as error:
            raise DataError(f"{self._name} does not take its own size of picture: {error!s:.300}") from error
        if not np.isfinite(row).all():
            raise DataError(f"{self._name} is damaged: its features are not finite")
        return len(row)

    def embedded(self, pictures: Array) -> F32:
        """A row for each picture of shape (3, side, side). In a batch, its bits could depend on its place."""
        network, rows = self._network, []
        import torch

        for picture in pictures:
            pixels = torch.from_numpy((picture[None] / np.float32(255) - self._mean) / self._deviation)
            with torch.inference_mode():
                outputs = network(pixels.contiguous(memory_format=torch.channels_last))
            pooled = network.config.model_type in _POOLED
            row = outputs.pooler_output if pooled else outputs.last_hidden_state[:, 0]
            rows.append(row.numpy().flatten())
        return np.stack(rows)

    def _prepared(self, preparation: dict[str, Any]) -> tuple[int, F32, F32]:
        kind = self._config["architecture" if self._timm else "model_type"]
        if kind not in (_TIMM_DEPTHS if self._timm else (*_POOLED, *_FIRST_TOKEN)):
            raise DataError(
                f"{self._name} is of the type {kind!r:.60}. Use one of transformers' "
                f"{', '.join((*_POOLED, *_FIRST_TOKEN))}, or of timm's {', '.join(_TIMM_DEPTHS)}"
            )
        if self._timm:
            own = self._config["pretrained_cfg"]
            side, scales = own["input_size"][-1], (own["mean"], own["std"])
        else:
            side = preparation.get("crop_size") or preparation.get("size", _USUAL_SIDE)
            side = side.get("height", side.get("shortest_edge")) if isinstance(side, dict) else side
            scales = preparation["image_mean"], preparation["image_std"]
        mean, deviation = np.array(scales, np.float32).reshape(2, 3, 1, 1)
        if not (isinstance(side, int) and 0 < side <= _LARGEST_SIDE and (deviation > 0).all()):
            raise ValueError(f"a side of up to {_LARGEST_SIDE:,} pixels, and deviations above 0, are needed")
        return side, mean, deviation

    @cached_property
    def _network(self) -> Any:
        if not (find_spec("torch") and find_spec("transformers")):
            raise DataError(
                "a backbone needs PyTorch and transformers: install hushgrad with its backbone extra, "
                "as in '.[backbone]'"
            )
        import safetensors.torch
        import torch
        import transformers

        logging: Any = transformers.utils.logging
        verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
        # It would list the tensors of the model's own classifier, which is not wanted.
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        try:
            tensors = safetensors.torch.load(self._weights)
            config: transformers.PretrainedConfig
            if self._timm:
                config = transformers.ResNetConfig(**_timm_settings(self._config["architecture"]))
                tensors = {_timm_name(name): each for name, each in tensors.items()}
            else:
                # Settings that the type does not list could name code to fetch, or other files to read.
                usual = transformers.AutoConfig.for_model(self._config["model_type"])
                listed = usual.to_dict().keys() - transformers.PretrainedConfig().to_dict().keys()
                config = type(usual)(**{name: each for name, each in self._config.items() if name in listed})
            kind: Any = transformers.MODEL_MAPPING[type(config)]
            network, report = kind.from_pretrained(
                None, config=config, state_dict=tensors, dtype=torch.float32, output_loading_info=True
            )
        except Exception as error:
            raise DataError(f"{self._name} is damaged: {error!s:.300}") from error
        finally:
            logging.set_verbosity(verbosity)
            if bars:
                logging.enable_progress_bar()
        if absent := sorted(name for name in report["missing_keys"] if not name.startswith("pooler.")):
            raise DataError(f"{self._name} lacks {len(absent):,} of its tensors, such as {absent[0]!r}")
        return network.eval().to(memory_format=torch.channels_last)


def _timm_settings(architecture: str) -> dict[str, Any]:
    basic = architecture in ("resnet18", "resnet34")
    return {
        "depths": _TIMM_DEPTHS[architecture],
        "layer_type": "basic" if basic else "bottleneck",
        "hidden_sizes": [(64 if basic else 256) << stage for stage in range(4)],
    }


def _timm_name(name: str) -> str:
    if not (found := re.fullmatch(r"(?:layer(\d)\.(\d+)\.)?(conv|bn|downsample\.)(\d)\.(\w+)", name)):
        return name
    stage, block, kind, number, tensor = found.groups()
    part = "convolution" if kind == "conv" or (kind, number) == ("downsample.", "0") else "normalization"
    if stage is None:
        return f"embedder.embedder.{part}.{tensor}"
    layer = "shortcut" if kind == "downsample." else f"layer.{int(number) - 1}"
    return f"encoder.stages.{int(stage) - 1}.layers.{block}.{layer}.{part}.{tensor}"
