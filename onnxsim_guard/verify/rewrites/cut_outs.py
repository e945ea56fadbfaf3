"""One side of a region as a model of its own, named by position so that equal structures share a session."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper

from onnxsim_guard.analysis.evaluation import fingerprint
from onnxsim_guard.analysis.runtime import functions_called
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.arrays import from_array
from onnxsim_guard.ir.types import Type
from onnxsim_guard.storage.weights import Weights
from onnxsim_guard.verify.rewrites.matching import Side
from onnxsim_guard.verify.rewrites.regions import Cone
from onnxsim_guard.verify.rewrites.stand_ins import Shortening

# Up to this many elements, a constant may be a setting, such as axes or an exponent, and is part of the structure.
LONGEST_SETTING = 16


class CutOut:
    def __init__(self, cone: Cone, side: Side, leaves: list[str], weights: Weights) -> None:
        self.cone, self._side, self._weights = cone, side, weights
        self.tensors = {name: side.stored[name][0] for name in cone.constants}
        self.settings = {
            name: weights.array(tensor)
            for name, tensor in self.tensors.items()
            if (Type.of_tensor(tensor).elements or 0) <= LONGEST_SETTING
        }
        self.names = {name: f"#leaf{leaves.index(earlier)}" for name, earlier in cone.leaves.items()}
        self.names |= {name: f"#{place}" for place, name in enumerate([*cone.constants, *cone.computed])}
        self.structure = (
            self.names[cone.root],
            tuple((s.outline.signature or scopes.signature(s.node), *map(self.names.get, s.reads)) for s in cone.sites),
            tuple((self.names[name], a.dtype, a.shape, fingerprint(a)) for name, a in self.settings.items()),
        )

    @property
    def weights(self) -> list[str]:
        return [name for name in self.tensors if name not in self.settings]

    def model(
        self, like: ModelProto, inputs: Mapping[str, Type], shortening: Shortening, *, shows_all: bool = False
    ) -> ModelProto:
        """`inputs` are by their names here. The root is the first output."""
        model = ModelProto(ir_version=max(like.ir_version, 4), opset_import=like.opset_import)
        model.functions.extend(functions_called(self.cone.nodes, self._side.model))
        graph = model.graph
        graph.name = "region"
        graph.node.extend(self.cone.nodes)
        scopes.rename_values(graph, self.names)
        for place, node in enumerate(graph.node):
            node.name = f"#{place}"
            _shorten_attributes(node, shortening)
        graph.input.extend(helper.make_value_info(name, type_.to_proto()) for name, type_ in inputs.items())
        graph.initializer.extend(from_array(a, name) for name, a in self.shortened_settings(shortening).items())
        for name in dict.fromkeys([self.cone.root, *(self.cone.computed if shows_all else ())]):
            graph.output.add(name=self.names[name])
        return model

    def joins_misfits(self, feeds: Mapping[str, Any], outputs: list[Any]) -> bool:
        """onnxruntime lets a Concat take an empty operand of any shape, and may then return unwritten memory.

        `outputs` are those of the model that shows all.
        """
        arrays = dict(zip(dict.fromkeys([self.cone.root, *self.cone.computed]), outputs, strict=True))
        arrays |= {name: feeds[here] for name, here in self.names.items() if here in feeds}
        for node in (node for node in self.cone.nodes if node.op_type == "Concat"):
            axis = scopes.int_attribute(node, "axis")
            shapes = [arrays[name].shape for name in node.input if name in arrays]
            if len({shape[:axis] + shape[axis:][1:] for shape in shapes}) > 1:
                return True
        return False

    def shortened_settings(self, shortening: Shortening) -> dict[str, Any]:
        targets = {node.input[1] for node in self.cone.nodes if node.op_type == "Reshape" and len(node.input) > 1}
        return {
            self.names[name]: shortening.setting(array, name in targets) if array.dtype == np.int64 else array
            for name, array in self.settings.items()
        }


def _shorten_attributes(node: NodeProto, shortening: Shortening) -> None:
    for entry in node.attribute if shortening.lengths else ():
        if entry.name == "group":
            (entry.i,) = shortening.shape([entry.i])
        elif entry.name == "split":
            entry.ints[:] = shortening.shape(entry.ints)
