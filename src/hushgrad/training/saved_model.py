"""A trained model as one safetensors file, whose metadata says how to apply it to new rows."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.numpy
import torch

from hushgrad.base.files import write_atomically
from hushgrad.data.recipe import Recipe
from hushgrad.errors import DataError
from hushgrad.model.values import named_arrays
from hushgrad.training.models import BUILT_IN, build_model

VERSION = 2
# safetensors writes several keys in any order; with one, the same model is always the same bytes.
_KEY = "hushgrad"


@dataclass(frozen=True)
class SavedModel:
    """`model` names the architecture. `epsilon` is the largest total that any client spent."""

    weights: dict[str, torch.Tensor]
    model: str
    recipe: Recipe
    method: str
    epsilon: float | None

    def build(self, factory: str | None = None) -> torch.nn.Module:
        """The model in `eval()`. Code is imported only from a `factory` that the caller names."""
        if factory is None and self.model not in BUILT_IN:
            raise DataError(
                f"this model was built by {self.model!r}, and a model file may not run code. "
                "If you trust that code, name it with `model=MODULE:FACTORY`"
            )
        name = factory or self.model
        module = build_model(name, self.recipe.shape, len(self.recipe.classes))
        try:
            module.load_state_dict(self.weights)
        except RuntimeError as error:
            raise DataError(f"the saved weights do not fit {name}: {' '.join(str(error).split())}") from error
        return module.eval()


def save_model(
    path: Path,
    weights: Mapping[str, Any],
    *,
    model: str,
    recipe: Recipe,
    method: str,
    epsilon: float | None = None,
) -> None:
    """Write atomically. Tied weights are stored under each of their names, as `load_state_dict` expects."""
    about = {"version": VERSION, "model": model, "method": method, "epsilon": epsilon}
    metadata = {_KEY: json.dumps(about | {"recipe": asdict(recipe)})}
    arrays = {name: array.copy(order="C") for name, array in named_arrays(weights).items()}
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def load_model(path: Path) -> SavedModel:
    """Read a model file, or the only one in a folder that a training run wrote."""
    path = _only_model_in(path) if path.is_dir() else path
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if _KEY not in metadata:
                raise DataError(f"{path} holds tensors, but not a model saved by 'hushgrad train' with `out`")
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        about = json.loads(metadata[_KEY])
        if about["version"] not in (1, VERSION):
            raise DataError(f"{path} has format version {about['version']!r}; it needs a newer hushgrad")
        recipe = Recipe.from_dict(about["recipe"])
        return SavedModel(weights, str(about["model"]), recipe, str(about["method"]), about["epsilon"])
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise DataError(f"{path} is damaged, or is not a model file: {error}") from error


def _only_model_in(folder: Path) -> Path:
    found = sorted(folder.glob("*.safetensors"))
    if len(found) != 1:
        listed = ", ".join(path.name for path in found) or "none"
        raise DataError(f"name one model file, as {folder} does not hold exactly one ({listed})")
    return found[0]
