"""A trained model as one safetensors file, whose metadata says how to apply it to new rows."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from hushgrad.analyses.analysis import Weights
from hushgrad.analyses.follow_up import FollowUp
from hushgrad.analyses.prediction.architectures import BUILT_IN, architecture_named
from hushgrad.analyses.prediction.predictor import Model
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.analyses.sgd.networks.by_name import DENSE_MODELS
from hushgrad.base.buffers import F64
from hushgrad.data.preprocess.preprocessor import Preprocessor
from hushgrad.data.rows import Rows
from hushgrad.errors import DataError
from hushgrad.migrations.recipes import upgraded_recipe
from hushgrad.model.checkpoints.tensor_files import read_tensors

MODEL_FILE, VERSION = "model.safetensors", 3
# safetensors writes several keys in any order; with one, the same model is always the same bytes.
_KEY = "hushgrad"
# The names of an added model's tensors begin with this.
_PLUS = "plus/"


@dataclass(frozen=True)
class SavedModel:
    """A model with all that it takes to apply it.

    Attributes:
        model: The name of its architecture.
        epsilon: The total of its run, if that was private. Likewise `delta`.
        share: What its own outputs are multiplied by.
        plus: Another model of the same task, whose outputs are added. Its columns are among this one's.
    """

    weights: Weights
    model: str
    preprocessor: Preprocessor
    task: Task
    method: str
    epsilon: float | None = None
    delta: float | None = None
    share: float = 1.0
    plus: "SavedModel | None" = None

    @property
    def parts(self) -> "list[SavedModel]":
        """The models whose outputs, each times its `share`, add up to this one's."""
        return [self, self.plus] if self.plus else [self]

    def __bytes__(self) -> bytes:
        """Tied weights are stored under each name, as `load_state_dict` expects."""
        weights, about = self.weights, self._about()
        if self.plus:
            weights = weights | {_PLUS + name: array for name, array in self.plus.weights.items()}
            about["plus"] = self.plus._about()
        arrays = {name: np.array(array, order="C") for name, array in weights.items()}
        return safetensors.numpy.save(arrays, {_KEY: json.dumps({"version": VERSION, **about})})

    def applied(self, factory: str | None = None) -> Callable[[Rows], F64]:
        """A function from rows to their outputs. Code is imported only from a `factory` named here."""
        models = [(part.share, part._loaded(factory), part._precise()) for part in self.parts]
        return lambda rows: np.sum(
            [share * each.outputs(weights, rows) for share, each, weights in models], 0
        )

    def _precise(self) -> Weights:
        """In single precision, a row's last digits would depend on its batch and on the machine."""
        is_dense = self.model in DENSE_MODELS
        return {name: each.astype(np.float64) if is_dense else each for name, each in self.weights.items()}

    def _loaded(self, factory: str | None) -> Model:
        if factory is None and self.model not in BUILT_IN:
            raise DataError(
                f"this model was built by {self.model!r}, and a model file may not run code. "
                "If you trust that code, name it with `model=MODULE:FACTORY`"
            )
        architecture = architecture_named(factory or self.model, self.preprocessor, self.task)
        try:
            architecture.checked(self.weights)
        except ValueError as error:
            raise DataError(f"the saved weights do not fit {architecture.name}") from error
        return Model(self.preprocessor, self.task, architecture)

    def _about(self) -> dict[str, Any]:
        about = {name: getattr(self, name) for name in ("model", "method", "epsilon", "delta")}
        task = {"label": self.task.label, "classes": (), "class_shares": (), "number": None, "time": None}
        about["recipe"] = task | self.task.stored() | self.preprocessor.to_dict()
        return about | ({} if self.share == 1 else {"share": self.share})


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
        if about["version"] < VERSION:
            about["recipe"] = upgraded_recipe(about["recipe"])
        weights = read_tensors(path)
        added = {name.removeprefix(_PLUS): weights.pop(name) for name in [*weights] if name.startswith(_PLUS)}
        model = _model(weights, about)
        return replace(model, plus=_model(added, about["plus"])) if "plus" in about else model
    except (safetensors.SafetensorError, ValueError, TypeError, LookupError, RecursionError) as error:
        raise DataError(f"{path} is damaged, or is not a model file: {error}") from error


def _model(weights: Weights, about: dict[str, Any]) -> SavedModel:
    recipe = about["recipe"]
    parts = str(about["model"]), Preprocessor.from_dict(recipe), _task(recipe), str(about["method"])
    return SavedModel(weights, *parts, about["epsilon"], about.get("delta"), float(about.get("share", 1)))


def _task(recipe: dict[str, Any]) -> Task:
    """The inverse of `Task.stored`."""
    label = recipe["label"]
    classes, shares = (tuple(recipe.get(name, ())) for name in ("classes", "class_shares"))
    if time := recipe.get("time"):
        follow_up = FollowUp(label, time["event"], classes, time["event_value"], time["entry"])
        horizons = tuple(time.get("horizons", ()))
        if not set(horizons) <= set(time["ends"]):
            raise ValueError("a horizon is not the end of an interval")
        return Time(label, follow_up, time["ends"], shares, time.get("origin", 0.0), horizons)
    return Number(label, **recipe["number"]) if recipe.get("number") else Classes(label, classes, shares)


def _only_model_in(folder: Path) -> Path:
    found = sorted(folder.glob("*.safetensors"))
    if len(found) != 1:
        listed = ", ".join(path.name for path in found) or "none"
        raise DataError(f"name one model file, as {folder} does not hold exactly one ({listed})")
    return found[0]
