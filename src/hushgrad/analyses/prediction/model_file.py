"""A trained model as one safetensors file, whose metadata says how to apply it to new rows."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import safetensors.numpy
import torch

from hushgrad.analyses.sgd.networks.torch_modules import BUILT_IN, model_for
from hushgrad.base.buffers import Array
from hushgrad.base.files import write_atomically
from hushgrad.data.preprocess.preprocessor import Recipe
from hushgrad.errors import DataError
from hushgrad.federation.agreement import Agreement
from hushgrad.model.weights.values import named_arrays

VERSION = 2
# safetensors writes several keys in any order; with one, the same model is always the same bytes.
_KEY = "hushgrad"


@dataclass(frozen=True)
class SavedModel:
    """`model` names the architecture. `epsilon` and `delta` are the totals of its run, if private."""

    weights: dict[str, torch.Tensor]
    model: str
    recipe: Recipe
    method: str
    epsilon: float | None = None
    delta: float | None = None

    @classmethod
    def of(cls, agreement: Agreement, recipe: Recipe, weights: Mapping[str, Array]) -> Self:
        tensors = {name: torch.from_numpy(array.copy(order="C")) for name, array in weights.items()}
        epsilon = agreement.epsilon_after(agreement.schedule.rounds)
        return cls(tensors, agreement.model, recipe, agreement.name, epsilon, agreement.delta)

    def save(self, path: Path, private: bool = False) -> None:
        """Write atomically. Tied weights are stored under each name, as `load_state_dict` expects."""
        about = {name: getattr(self, name) for name in ("model", "method", "epsilon", "delta")}
        metadata = {_KEY: json.dumps({"version": VERSION, **about, "recipe": asdict(self.recipe)})}
        arrays = {name: array.copy(order="C") for name, array in named_arrays(self.weights).items()}
        write_atomically(path, safetensors.numpy.save(arrays, metadata), private)

    def build(self, factory: str | None = None) -> torch.nn.Module:
        """The model in `eval()`. Code is imported only from a `factory` that the caller names."""
        if factory is None and self.model not in BUILT_IN:
            raise DataError(
                f"this model was built by {self.model!r}, and a model file may not run code. "
                "If you trust that code, name it with `model=MODULE:FACTORY`"
            )
        name = factory or self.model
        module = model_for(name, self.recipe)
        try:
            module.load_state_dict(self.weights)
        except RuntimeError as error:
            raise DataError(f"the saved weights do not fit {name}: {' '.join(str(error).split())}") from error
        return module.eval()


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
        privacy = about["epsilon"], about.get("delta")
        return SavedModel(weights, str(about["model"]), recipe, str(about["method"]), *privacy)
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise DataError(f"{path} is damaged, or is not a model file: {error}") from error


def _only_model_in(folder: Path) -> Path:
    found = sorted(folder.glob("*.safetensors"))
    if len(found) != 1:
        listed = ", ".join(path.name for path in found) or "none"
        raise DataError(f"name one model file, as {folder} does not hold exactly one ({listed})")
    return found[0]
