"""A trained model as one safetensors file, whose metadata says how to apply it to new rows."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.follow_up import FollowUp
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.analyses.sgd.networks.by_name import DENSE_MODELS, IMAGE_MODELS, network_named
from hushgrad.analyses.sgd.networks.network import Network
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.errors import DataError
from hushgrad.migrations.recipes import upgraded_recipe
from hushgrad.model.checkpoints.tensor_files import read_tensors

MODEL_FILE, VERSION = "model.safetensors", 3
# safetensors writes several keys in any order; with one, the same model is always the same bytes.
_KEY = "hushgrad"


@dataclass(frozen=True)
class SavedModel:
    """`model` names the architecture. `epsilon` and `delta` are the totals of its run, if private."""

    weights: Weights
    model: str
    preprocessor: Preprocessor
    task: Task
    method: str
    epsilon: float | None = None
    delta: float | None = None

    def __bytes__(self) -> bytes:
        """Tied weights are stored under each name, as `load_state_dict` expects."""
        about = {name: getattr(self, name) for name in ("model", "method", "epsilon", "delta")}
        task = {"label": self.task.label, "classes": (), "class_shares": (), "number": None, "time": None}
        recipe = task | self.task.stored() | self.preprocessor.to_dict()
        arrays = {name: np.array(array, order="C") for name, array in self.weights.items()}
        metadata = json.dumps({"version": VERSION, **about, "recipe": recipe})
        return safetensors.numpy.save(arrays, {_KEY: metadata})

    def network(self, factory: str | None = None) -> Network:
        """Code is imported only from a `factory` that the caller names."""
        if factory is None and self.model not in DENSE_MODELS + IMAGE_MODELS:
            raise DataError(
                f"this model was built by {self.model!r}, and a model file may not run code. "
                "If you trust that code, name it with `model=MODULE:FACTORY`"
            )
        network = network_named(factory or self.model, self.preprocessor.shape, self.task)
        try:
            network.checked(self.weights)
        except ValueError as error:
            raise DataError(f"the saved weights do not fit {network.name}") from error
        return network


def load_model(path: Path) -> SavedModel:
    """Read a model file, or the only one in a folder that a training run wrote."""
    path = _only_model_in(path) if path.is_dir() else path
    try:
        with safetensors.safe_open(path, framework="np") as file:
            metadata = file.metadata() or {}
        if _KEY not in metadata:
            raise DataError(f"{path} holds tensors, but not a model saved by 'hushgrad train' with `out`")
        about = json.loads(metadata[_KEY])
        if about["version"] not in range(1, VERSION + 1):
            raise DataError(f"{path} has format version {about['version']!r}; it needs a newer hushgrad")
        recipe = about["recipe"] if about["version"] == VERSION else upgraded_recipe(about["recipe"])
        parts = str(about["model"]), Preprocessor.from_dict(recipe), _task(recipe), str(about["method"])
        return SavedModel(read_tensors(path), *parts, about["epsilon"], about.get("delta"))
    except (safetensors.SafetensorError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise DataError(f"{path} is damaged, or is not a model file: {error}") from error


def _task(recipe: dict[str, Any]) -> Task:
    """The inverse of `Task.stored`."""
    label = recipe["label"]
    classes, shares = (tuple(recipe.get(name, ())) for name in ("classes", "class_shares"))
    if time := recipe.get("time"):
        follow_up = FollowUp(label, time["event"], classes, time["event_value"], time["entry"])
        return Time(label, follow_up, time["ends"], shares, time.get("origin", 0.0))
    return Number(label, **recipe["number"]) if recipe.get("number") else Classes(label, classes, shares)


def _only_model_in(folder: Path) -> Path:
    found = sorted(folder.glob("*.safetensors"))
    if len(found) != 1:
        listed = ", ".join(path.name for path in found) or "none"
        raise DataError(f"name one model file, as {folder} does not hold exactly one ({listed})")
    return found[0]
