"""From a saved model to an ONNX file that gives what `predict` gives."""

import json
from collections.abc import Sequence

import numpy as np

from hushgrad.analyses.prediction.model_file import SavedModel
from hushgrad.analyses.prediction.tasks.classification import Classes
from hushgrad.analyses.prediction.tasks.number import Number
from hushgrad.analyses.prediction.tasks.task import Task
from hushgrad.analyses.prediction.tasks.time_to_event import Time
from hushgrad.analyses.sgd.networks.by_name import DENSE_MODELS
from hushgrad.analyses.trees.forest import TREES
from hushgrad.data.io.table import TableSource
from hushgrad.data.options import Reading
from hushgrad.data.parsing.cells import quoted
from hushgrad.data.preprocess.hashed import HashedColumn
from hushgrad.errors import DataError
from hushgrad.export.columns import Columns, input_names
from hushgrad.export.graph import DOUBLE, STRING, Graph, Tensor
from hushgrad.export.names import check_named, shown_cells
from hushgrad.export.trees import forest_effects

_EXPORTED = (*DENSE_MODELS, TREES)


def exported(
    model: SavedModel, tables: Sequence[TableSource], reading: Reading, allow_unnamed: bool = False
) -> tuple[bytes, list[str]]:
    """The ONNX file, and notes on what its caller must know.

    Raises:
        DataError: It is no built-in model of a table, or `tables` do not name its hashed categories.
    """
    if not model.preprocessor.columns or any(part.model not in _EXPORTED for part in model.parts):
        raise DataError(f"only these models of a table can be exported: {', '.join(_EXPORTED)}")
    model.applied()  # refuses weights that do not fit
    preprocessor = model.preprocessor
    graph = Graph(input_names(preprocessor).values())
    columns = Columns(graph, preprocessor, shown_cells(preprocessor, tables, reading), reading.missing)
    outputs = graph("Sum", *(graph("Mul", _outputs(graph, x, columns), float(x.share)) for x in model.parts))
    notes = [*columns.notes, *check_named(columns.named, bool(tables), allow_unnamed)]
    if any(each.map for each in (reading, *dict(reading.files).values())):
        notes.append(
            "The graph holds no site map: give it the study's columns, in the study's units and codes."
        )
    unread = graph.any_of(columns.unread) if columns.unread else None
    properties = _predictions(graph, model.task, outputs, unread)
    properties |= {"epsilon": model.epsilon, "delta": model.delta}
    about = " ".join([f"Predicts {model.task.in_words()}.", *notes])
    if hashed := dict.fromkeys(each.name for each, _ in columns.named if isinstance(each, HashedColumn)):
        notes.append(f"The file holds names of categories from your tables, for {quoted(hashed)}.")
    return graph.model(about, {name: json.dumps(value) for name, value in properties.items()}), notes


def _outputs(graph: Graph, part: SavedModel, columns: Columns) -> Tensor:
    """`Architecture.outputs`."""
    weights, preprocessor, task = part.weights, part.preprocessor, part.task
    if part.model == TREES:
        effects = forest_effects(graph, weights, columns.values(preprocessor), preprocessor.columns)
        return graph(
            "Add",
            graph("Gather", effects, np.arange(task.outputs) // task.intervals, axis=1),
            weights["bias"],
        )
    flow = columns.features(preprocessor)
    for layer in ("hidden", "output", "baseline"):
        if f"{layer}.weight" in weights:
            flow = graph("MatMul", flow, weights[f"{layer}.weight"].T.astype(float))
        if f"{layer}.bias" in weights:
            flow = graph("Add", flow, weights[f"{layer}.bias"].astype(float))
        if layer == "hidden" and "hidden.weight" in weights:
            flow = graph("Max", flow, 0.0)
    return flow


def _predictions(graph: Graph, task: Task, outputs: Tensor, unread: Tensor | None) -> dict[str, object]:
    """`Task.predictions`, with none for a row that is `unread`. Returns what their columns stand for."""

    def read(values: Tensor, otherwise: float = np.nan) -> Tensor:
        return values if unread is None else graph("Where", unread, otherwise, values)

    if isinstance(task, Classes):
        chances = read(graph("Softmax", outputs, axis=1))
        graph.output("probabilities", chances, DOUBLE, task.outputs, f"Of the classes {quoted(task.names)}.")
        likeliest = read(graph("ArgMax", outputs, axis=1), task.outputs)
        names = graph("Gather", np.array([*task.names, ""], object), likeliest)
        graph.output("prediction", names, STRING, 1, "The likeliest class.")
        return {"classes": task.names}
    if isinstance(task, Number):
        number = graph("Add", graph("Mul", outputs, float(task.scale)), float(task.centre))
        graph.output("prediction", read(number), DOUBLE, 1, task.label)
        return {}
    assert isinstance(task, Time)  # there are three tasks
    risks = graph("Gather", _incidence(graph, task, outputs), list(task.reported.values()), axis=1)
    times = ", ".join(f"{time:.6g}" for time in task.reported)
    graph.output(
        "risks", read(risks), DOUBLE, len(task.reported), f"Of the event, by {task.label} = {times}."
    )
    return {"times": list(task.reported)}


def _incidence(graph: Graph, task: Time, outputs: Tensor) -> Tensor:
    """Aalen and Johansen's sum, with its product taken in logarithms."""
    odds = graph("Reshape", outputs, [-1, task.causes, task.intervals])
    rates = graph("LogSoftmax", graph("Pad", odds, [0, 0, 0, 0, 1, 0]), axis=1)
    event, none = (graph("Gather", rates, at, axis=1) for at in (0, task.causes))
    return graph("CumSum", graph("Exp", graph("Add", event, graph("CumSum", none, 1, exclusive=1))), 1)
