"""The model under work, with what the passes must remember about it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from onnx import ModelProto

from onnxsim_guard.model.runtime import Kernels
from onnxsim_guard.model.weights import Weights
from onnxsim_guard.options import Options


def copy_of(model: ModelProto) -> ModelProto:
    copy = ModelProto()
    copy.CopyFrom(model)
    return copy


@dataclass
class Draft:
    """Its nodes are sorted and named, and no two of its values share a name, in any scope."""

    model: ModelProto
    weights: Weights
    options: Options
    # Initializers that may change at run time, and so are not constants.
    variables: frozenset[str] = frozenset()
    # Values that something outside the graph's nodes refers to by name.
    protected: frozenset[str] = frozenset()
    # Whether the saved shapes of standard ops may fill what inference leaves blank.
    trusts_shapes: bool = True
    # Outputs of the nodes that onnxruntime could not run, with its reason.
    unrunnable: dict[str, str] = field(default_factory=dict)
    # Outputs of the Casts that undo a float64 downcast; folding one would undo the saving too.
    cast_backs: set[str] = field(default_factory=set)
    # Whether a rewriter or pass of the user's choosing changed the inputs or outputs.
    redeclared: bool = False
    # Results of inference and evaluation, shared by all projections of this draft.
    memo: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def kernels(self) -> Kernels:
        return Kernels(self.model, self.weights, self.options.providers, self.options.ort_profile)

    def fork(self, options: Options) -> "Draft":
        return replace(self, model=copy_of(self.model), options=options, unrunnable={}, cast_backs=set())
