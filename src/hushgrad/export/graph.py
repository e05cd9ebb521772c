"""Builds an ONNX graph, one operation at a time."""

from collections.abc import Collection, Sequence
from importlib.metadata import version
from typing import Any, NewType

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The first with regular expressions, and the first whose trees compute in double precision.
_OPSET, _ML, _ML_OPSET, _IR_VERSION = 20, "ai.onnx.ml", 5, 10
_ML_OPERATIONS = ("LabelEncoder", "TreeEnsemble")
DOUBLE, STRING = onnx.TensorProto.DOUBLE, onnx.TensorProto.STRING

# A tensor's name in the graph.
Tensor = NewType("Tensor", str)


class Graph:
    """No name that it makes up is among the `reserved`, which are for its inputs."""

    def __init__(self, reserved: Collection[str]) -> None:
        self._taken, self._graph = set(reserved), onnx.GraphProto(name="hushgrad")

    def input(self, name: str, kind: int, about: str) -> Tensor:
        self._graph.input.append(helper.make_tensor_value_info(name, kind, ["rows", 1], about))
        return Tensor(name)

    def output(self, name: str, value: Tensor, kind: int, width: int, about: str) -> None:
        name = self._unused(name)
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, kind, ["rows", width], about))

    def __call__(self, operation: str, *inputs: Any, **attributes: Any) -> Tensor:
        """An input that is no tensor's name becomes a constant, in NumPy's type for it."""
        return self.several(1, operation, *inputs, **attributes)[0]

    def several(self, count: int, operation: str, *inputs: Any, **attributes: Any) -> list[Tensor]:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        results = [self._unused(f"{operation}.{len(self._graph.node)}.{at}") for at in range(count)]
        values = {
            name: numpy_helper.from_array(each) if isinstance(each, np.ndarray) else each
            for name, each in attributes.items()
        }
        domain = _ML if operation in _ML_OPERATIONS else None
        self._graph.node.append(helper.make_node(operation, names, results, domain=domain, **values))
        return results

    def cast(self, value: Tensor, kind: type) -> Tensor:
        return self("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(kind)))

    def any_of(self, conditions: Sequence[Tensor]) -> Tensor:
        found, *others = conditions
        for each in others:
            found = self("Or", found, each)
        return found

    def model(self, about: str, properties: dict[str, str]) -> bytes:
        model = helper.make_model(
            self._graph,
            opset_imports=[helper.make_opsetid("", _OPSET), helper.make_opsetid(_ML, _ML_OPSET)],
            ir_version=_IR_VERSION,
            producer_name="hushgrad",
            producer_version=version("hushgrad"),
            doc_string=about,
        )
        helper.set_model_props(model, properties)
        onnx.checker.check_model(model)
        return bytes(model.SerializeToString())

    def _constant(self, value: Any) -> Tensor:
        name = self._unused(f"constant.{len(self._graph.initializer)}")
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def _unused(self, name: str) -> Tensor:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return Tensor(name)
