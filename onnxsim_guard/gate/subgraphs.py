"""A region's two sides as models that can run, named by position so that equal structures share a session."""

import math
from collections.abc import Mapping, Set
from contextlib import suppress
from functools import cached_property

import numpy as np
from onnx import ModelProto, TensorProto, helper, shape_inference

from onnxsim_guard import ops
from onnxsim_guard.analysis.consumers import fits_int32
from onnxsim_guard.analysis.dataflow import Value
from onnxsim_guard.analysis.evaluation import Evaluator, fingerprint
from onnxsim_guard.analysis.runtime import RunError
from onnxsim_guard.gate.probes import shape_operand
from onnxsim_guard.gate.regions import Region, Side, is_at_hand
from onnxsim_guard.gate.shortening import Shortening
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.arrays import from_array
from onnxsim_guard.ir.extract import extract
from onnxsim_guard.ir.outlines import outline_of
from onnxsim_guard.ir.types import FLOATS, Type, to_numpy

# A constant with up to so many elements may be a setting, such as axes or an exponent, and is part of the structure.
_LONGEST_INTEGER_SETTING, _LONGEST_SETTING = 64, 8
_LONGEST_READ_WHOLE = 1 << 22
_WITHOUT_INDICES = ops.ELEMENTWISE | ops.RESHAPING | ops.SPREADING | {"DequantizeLinear", "Gemm", "MatMul", "Transpose"}


class Constants:
    """The constants that a region reads: its settings, and its weights but for those that are `drawn` like inputs."""

    def __init__(self, region: Region, evaluator: Evaluator, drawn: Set[Value]) -> None:
        self._region, self._evaluator = region, evaluator
        types = {value.name: value.type for value in region.inputs if is_at_hand(value) and value not in drawn}
        read = set(region.new.inputs)
        types |= {name: Type.of_tensor(tensor) for name, tensor in region.tensors.items() if name in read}
        self._computed: dict[str, np.ndarray | None] = {}
        self.weights = {name: type_ for name, type_ in types.items() if not _is_setting(type_)}
        self.settings = {name: self.array(name) for name in types if name not in self.weights}

    def weight(self, name: str) -> np.ndarray | None:
        if name in self.weights and (self.weights[name].elements or 0) <= _LONGEST_READ_WHOLE:
            with suppress(RunError):
                return self.array(name)
        return None

    def array(self, name: str) -> np.ndarray:
        """A stored one is read only where it is touched."""
        value = self._region.values.get(name)
        tensor = value.tensor if value else self._region.tensors[name]
        if tensor is not None:
            return self._evaluator.weights.array(tensor, lazily=True)
        if name not in self._computed and value:
            self._computed[name] = self._evaluator.probe(value)
        if (array := self._computed[name]) is None:
            raise RunError(f"{name} cannot be computed")
        return array


class Subgraph:
    def __init__(self, side: Side, region: Region, constants: Constants, like: ModelProto) -> None:
        self.side, self._like = side, like
        self.settings = {name: constants.settings[name] for name in side.inputs if name in constants.settings}
        self.fed = [name for name in side.inputs if name not in self.settings]
        given = [*(value.name for value in region.inputs), *region.tensors]
        self._outlines = list(map(outline_of, side.nodes))
        self.names = {name: f"#input{place}" for place, name in enumerate(given)}
        self.names |= {name: f"#{k}" for k, name in enumerate(n for outline in self._outlines for n in outline.outputs)}

    @cached_property
    def structure(self) -> tuple[object, ...]:
        nodes = [
            (outline.signature or scopes.signature(node), *map(self.names.get, scopes.reads(node)))
            for node, outline in zip(self.side.nodes, self._outlines, strict=True)
        ]
        settings = [(self.names[name], a.dtype, a.shape, fingerprint(a)) for name, a in self.settings.items()]
        return (*map(self.names.get, self.side.outputs), *nodes, *settings, *scopes.opsets(self._like).items())

    @cached_property
    def resize_lists(self) -> list[str]:
        """ONNX's inference takes such a list of unknown length for an empty one."""
        lists = {name for node in self.side.nodes if node.op_type == "Resize" for name in node.input[1:]}
        return [name for name in self.fed if name in lists]

    @cached_property
    def stated_lengths(self) -> set[int]:
        """The numbers in its nodes and settings. Shortening any other length leaves its model as it is."""
        found = {n for node in self.side.nodes for entry in node.attribute[:] for n in (entry.i, *entry.ints)}
        for array in self.settings.values():
            found.update(array.shape, array.ravel().tolist() if array.dtype.kind in "iu" else ())
        return found

    def model(self, types: Mapping[str, Type], shortening: Shortening) -> ModelProto:
        """`types` are those of what it is fed. Its outputs are those of the side's that it computes, each once."""
        tensors = (from_array(array, name) for name, array in self.shortened_settings(shortening).items())
        model = extract(self._like, self.side.nodes, self.fed, self.computed_outputs, types, tensors)
        scopes.rename_values(model.graph, self.names)
        for place, node in enumerate(model.graph.node):
            node.name = f"#{place}"
            shortening.apply_to(node)
        return model

    @cached_property
    def computed_outputs(self) -> list[str]:
        return [name for name in dict.fromkeys(self.side.outputs) if name not in self.side.inputs]

    def shortened_settings(self, shortening: Shortening) -> dict[str, np.ndarray]:
        nodes = self.side.nodes if shortening.lengths else ()
        shapes = {node.input[place] for node in nodes if (place := shape_operand(node)) is not None}
        return {
            name: np.array(shortening.shape(a.flat), a.dtype).reshape(a.shape)
            if name in shapes
            else shortening.sample(a)
            for name, a in self.settings.items()
        }

    def inferred(self, types: Mapping[str, Type], known: Mapping[str, np.ndarray]) -> dict[str, Type]:
        """Each value's type by ONNX's inference, which allocates nothing. `known` are inputs that hold sizes."""
        model = self.model(types, Shortening())
        model.graph.initializer.extend(from_array(known[name], self.names[name]) for name in self.fed if name in known)
        with suppress(shape_inference.InferenceError, RuntimeError, ValueError):
            model = shape_inference.infer_shapes(model, data_prop=bool(known))
        found = {value.name: Type.from_proto(value.type) for value in (*model.graph.value_info, *model.graph.output)}
        given = {name: types[name] for name in self.fed} | {name: Type.of_array(a) for name, a in self.settings.items()}
        return {name: found[here] for name, here in self.names.items() if here in found} | given


def with_opsets(model: ModelProto, opsets: Mapping[str, int]) -> ModelProto:
    """A model with no graph, to extract nodes that need these versions."""
    if not opsets:
        return model
    imports = [helper.make_opsetid(*entry) for entry in (scopes.opsets(model) | dict(opsets)).items()]
    return ModelProto(ir_version=model.ir_version, opset_import=imports, functions=model.functions)


def shared_weights(region: Region, evaluator: Evaluator) -> set[Value]:
    """The weights that both sides read, and for which drawn values can stand. Which elements an index picks matters."""
    picks = not _WITHOUT_INDICES.issuperset(map(scopes.op_of, [*region.old.nodes, *region.new.nodes]))

    def can_be_drawn(value: Value) -> bool:
        if value.type.dtype in FLOATS or value.type.dtype == TensorProto.BOOL:
            return True
        if picks or (dtype := to_numpy(value.type.dtype)).kind not in "iu":
            return False
        return dtype.itemsize <= 4 or ((array := evaluator.probe(value)) is not None and fits_int32(array))

    weights = {value for value in region.inputs if is_at_hand(value) and not _is_setting(value.type)}
    return set(filter(can_be_drawn, weights.difference(region.one_sided)))


def knowledge_of(value: Value) -> object:
    """All that its test inputs depend on."""
    return value.type, value.symbolic and (value.symbolic.elements, value.symbolic.ratios)


def _is_setting(type_: Type) -> bool:
    longest = _LONGEST_INTEGER_SETTING if to_numpy(type_.dtype).kind == "i" else _LONGEST_SETTING
    return math.prod(type_.static or ()) <= longest
