"""The types of one node's outputs, by ONNX's own rules."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from onnx import FunctionProto, ModelProto, NodeProto, checker, defs, helper, shape_inference

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.arrays import from_array
from onnxsim_guard.ir.extract import extract_node
from onnxsim_guard.ir.schemas import is_deterministic, schema_at
from onnxsim_guard.ir.types import UNKNOWN, Type
from onnxsim_guard.symbolic.expressions import Expr

_INFERENCE_ERRORS = (shape_inference.InferenceError, checker.ValidationError, RuntimeError, ValueError, IndexError)


class Inference:
    def __init__(self, model: ModelProto) -> None:
        self._model = model
        self._opsets = scopes.opsets(model)
        self.opset = self._opsets.get("", 0)
        self._imports = [helper.make_opsetid(*entry) for entry in self._opsets.items()]
        self._schemas: dict[str, defs.OpSchema | None] = {}

    @cached_property
    def functions(self) -> dict[str, dict[str, FunctionProto]]:
        """The ops that the model defines itself, each with its overloads."""
        found: dict[str, dict[str, FunctionProto]] = {}
        for entry in self._model.functions:
            op = scopes.op_of(NodeProto(domain=entry.domain, op_type=entry.name))
            found.setdefault(op, {})[entry.overload] = entry
        return found

    def schema(self, node: NodeProto, op: str) -> defs.OpSchema | None:
        if op not in self._schemas:
            domain = scopes.domain_of(node)
            is_text = isinstance(node.op_type, str) and isinstance(domain, str)  # Not so if it is no UTF-8.
            self._schemas[op] = schema_at(node.op_type, self._opsets.get(domain, 0), domain) if is_text else None
        return self._schemas[op]

    def is_standard(self, node: NodeProto, op: str) -> bool:
        schema = self.schema(node, op)
        return schema is not None and schema.domain in ("", "ai.onnx.ml")

    def is_plain(self, node: NodeProto, op: str) -> bool:
        """A standard op whose schema promises one result for the same inputs."""
        schema = self.schema(node, op)
        return schema is not None and self.is_standard(node, op) and is_deterministic(schema)

    def outputs(
        self, node: NodeProto, op: str, types: Mapping[str, Type], contents: Mapping[str, np.ndarray]
    ) -> tuple[Type, ...] | None:
        """A type for each named output, or None if inference fails or knows no such op."""
        schema = self.schema(node, op)
        if UNKNOWN in types.values() or schema is None:
            return None
        if op == "Range":  # Runtimes take vectors of one element for its scalars, and ONNX's own functions pass them.
            types = {name: Type(type_.dtype, ()) if type_.elements == 1 else type_ for name, type_ in types.items()}
            contents = {name: array.reshape(()) if array.size == 1 else array for name, array in contents.items()}
        try:
            if schema.has_type_and_shape_inference_function:
                protos = {name: type_.to_proto() for name, type_ in types.items()}
                tensors = {name: from_array(array) for name, array in contents.items()}
                inferred = shape_inference.infer_node_outputs(schema, node, protos, tensors, None, self._imports)
                found = {name: Type.from_proto(proto) for name, proto in inferred.items()}
            else:
                found = self._through_function(node, types, contents)
        except _INFERENCE_ERRORS:
            return None
        given = {str(dim): dim for type_ in types.values() for dim in type_.shape or () if isinstance(dim, Expr)}
        return tuple(_in_terms_of(given, found.get(name, UNKNOWN)) for name in node.output if name)

    def _through_function(
        self, node: NodeProto, types: Mapping[str, Type], contents: Mapping[str, np.ndarray]
    ) -> dict[str, Type]:
        model = extract_node(self._model, node, types)
        model.graph.initializer.extend(from_array(array, name) for name, array in contents.items())
        outputs = shape_inference.infer_shapes(model, data_prop=True).graph.output
        return {value.name: Type.from_proto(value.type) for value in outputs}


def _in_terms_of(given: Mapping[str, Expr], type_: Type) -> Type:
    """Inference passes on the names that it was given. Any other is one that it made up."""
    if type_.shape is None or type_.static is not None:
        return type_
    return type_._replace(shape=tuple(given.get(dim) if isinstance(dim, str) else dim for dim in type_.shape))
