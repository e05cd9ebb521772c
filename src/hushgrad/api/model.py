"""A trained model, to apply to new rows."""

import re
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hushgrad.analyses.prediction import model_file
from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.analyses.prediction.predicting import Predictions, predicted
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.api.arguments import READING, Data, as_text, reading_of, refuse_unknown, source_of, sources_of
from hushgrad.base.buffers import F64, Array
from hushgrad.base.files import PathLike, write_atomically
from hushgrad.base.named_values import as_path
from hushgrad.base.rowwise import softmax
from hushgrad.data.rows import Rows


class Model:
    """A trained model with its preprocessor. `hg.load_model`, `hg.train` and a study's results give one.

    New rows are a pandas or polars frame, or the path of a table. Columns are found by name, and others are
    ignored. Every row of a frame gets an answer, in order.

    Args:
        saved: What a model file holds.
        factory: The `MODULE:FACTORY` that built it, if that was your own code.
    """

    def __init__(self, saved: SavedModel, factory: str | None = None) -> None:
        self._saved, self._factory = saved, factory

    @property
    def classes_(self) -> Array:
        """The classes, in the order of `predict_proba`'s columns.

        They are whole numbers or booleans if all of them read as such, and otherwise strings.
        """
        if not isinstance(task := self._saved.task, Classes):
            raise AttributeError(f"this model has no classes: it predicts {task.in_words()}. Use predict")
        if all(re.fullmatch("0|-?[1-9][0-9]{0,17}", name) for name in task.names):
            return np.array(list(map(int, task.names)))
        if sorted(name.lower() for name in task.names) == ["false", "true"]:
            return np.array([name.lower() == "true" for name in task.names])
        return np.array(task.names, object)

    @property
    def feature_names_in_(self) -> Array:
        """The columns that the model takes."""
        return np.array([column.name for column in self._saved.preprocessor.columns], object)

    def predict(self, data: Data, **reading: Any) -> Array:
        """Each row's likeliest class, or its number. For a time to an event, its risk by each horizon.

        A warning counts any new categories, and any numbers that were read as missing.

        Args:
            data: The new rows.
            **reading: As for `apply`, whose table also names the horizons.

        Returns:
            An array of shape (rows,), or for risks (rows, horizons).
        """
        found = self._warned(self.apply(data, **reading))
        if isinstance(self._saved.task, Classes):
            return np.asarray(self.classes_[found.outputs.argmax(axis=1)])
        columns = [each.to_numpy() for each in found.answers]
        return columns[0] if found.answers[0].name == "prediction" else np.column_stack(columns)

    def predict_proba(self, data: Data, **reading: Any) -> F64:
        """Each row's probability of each class.

        Args:
            data: The new rows.
            **reading: As for `apply`.

        Returns:
            An array of shape (rows, classes). Its rows sum to 1, and its columns follow `classes_`.
        """
        _ = self.classes_
        return softmax(self._warned(self.apply(data, **reading)).outputs)

    def apply(self, data: Data, *, keep: str | Sequence[str] = (), **reading: Any) -> Predictions:
        """All that `hushgrad predict` writes: the `table` of predictions, and `notes` on how the rows fitted.

        Args:
            data: The new rows.
            keep: Columns to copy into the table, such as an identifier.
            **reading: `map`, a site map; `missing`, more marks for a missing value; `backbone`, the folder
                of the pretrained network for any pictures; and for a file `separator`, `decimal`,
                `encoding`, `sheet`, `header_row` and `no_header`.

        Raises:
            DataError: A column is absent, or is in other units or codes than in training.
        """
        refuse_unknown(reading, READING)
        source, kept = source_of(data, every_row=True), as_text(keep)
        how = reading_of(reading, [source])
        return predicted(self._saved, self._outputs, source, how, [kept] if isinstance(kept, str) else kept)

    def save(self, path: PathLike) -> None:
        """Write the file that `hg.load_model` and `hushgrad predict` read.

        Args:
            path: Its name, such as `model.safetensors`.
        """
        write_atomically(as_path(path), bytes(self._saved))

    def export(
        self,
        path: PathLike,
        *,
        data: Data | Sequence[Data] | None = None,
        allow_unnamed: bool = False,
        **reading: Any,
    ) -> list[str]:
        """Write the model as ONNX, with its preprocessing inside, as `hushgrad export` does.

        Args:
            path: The file to write, such as `model.onnx`.
            data: Frames or files that hold the model's categories, such as this site's own table. A model
                that knows them only by their hashes needs at least one.
            allow_unnamed: Whether hashed categories that no table holds may read as new ones.
            **reading: As for `apply`.

        Returns:
            Notes on what the graph's caller must know, such as which inputs are derived.

        Raises:
            DataError: It is no built-in model of a table, or some of its categories have no name.
        """
        from hushgrad.export.exporting import exported

        refuse_unknown(reading, READING)
        tables = [] if data is None else sources_of(data)
        content, notes = exported(self._saved, tables, reading_of(reading, tables), allow_unnamed)
        write_atomically(as_path(path), content)
        return notes

    def __reduce__(self) -> tuple[type["Model"], tuple[SavedModel, str | None]]:
        """For worker processes. What it has built to predict with cannot be pickled, and is built again."""
        return Model, (self._saved, self._factory)

    def __repr__(self) -> str:
        return f"<hushgrad.Model: {self._headline()}>"

    def _repr_html_(self) -> str:
        from hushgrad.analyses.prediction.model_card import model_card
        from hushgrad.report.page import for_notebook

        return for_notebook(f"Model: {self._headline()}", model_card(self._saved))

    def _headline(self) -> str:
        return f"{self._saved.model!r} for {self._saved.task.in_words()}"

    @cached_property
    def _outputs(self) -> Callable[[Rows], F64]:
        return self._saved.applied(self._factory)

    @staticmethod
    def _warned(found: Predictions) -> Predictions:
        for note in found.warnings:
            warnings.warn(note, stacklevel=3)
        return found


def load_model(path: PathLike, *, model: str | None = None) -> Model:
    """Read a model that `train` or a study saved. The file holds no code, and none is run for it.

    Args:
        path: The model's file, or a folder that holds exactly one.
        model: For a model that your own code built, that code as `MODULE:FACTORY`.

    Raises:
        DataError: The file is damaged, or holds no model.
    """
    return Model(model_file.load_model(as_path(path)), model)
