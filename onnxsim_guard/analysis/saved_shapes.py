"""What the shapes that are saved in a model are good for.

They are hints: exporters save the sizes of one traced run. Only an op that onnxruntime does not know, in a model
with static inputs, is taken at its word, since nothing else can give its shape.
"""

from collections.abc import Hashable, Iterable
from functools import cache

from onnx import GraphProto, TensorProto
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Type
from onnxsim_guard.symbolic import dispatch
from onnxsim_guard.symbolic.expressions import symbols
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.fresh import Unknowable

# By a value's name, and by its node's name and its place there, since onnxsim may rename either.
Hints = dict[Hashable, Type]


def look_current(graph: GraphProto, variables: frozenset[str]) -> bool:
    """Saved sizes may date from before an input was made free, or rest on a default that a caller overrides."""
    inputs = {value.name: Type.from_proto(value.type) for value in graph.input}
    has_default = any(type_.dtype == TensorProto.INT64 for name, type_ in inputs.items() if name in variables)
    return not has_default and all(type_.static is not None for type_ in inputs.values())


def hints_in(main: GraphProto) -> Hints:
    """To be taken before any pass has written its own shapes over them."""
    hints: Hints = {}
    for graph in scopes.graphs(main):
        hints |= {value.name: Type.from_proto(value.type) for value in (*graph.output, *graph.value_info)}
        for node in graph.node:
            if node.domain:
                named = enumerate(filter(None, node.output))
                hints |= {(node.name, place): hints[name] for place, name in named if name in hints}
    return hints


def hint_for(value: Value, node: Node, hints: Hints) -> Type | None:
    return hints.get(value.name) or hints.get((node.name, node.outputs.index(value)))


def is_foreign(op: str) -> bool:
    """Whether neither our rules nor onnxruntime know the op."""
    return op not in dispatch.OPS and op not in _ops_of_onnxruntime()


@cache
def _ops_of_onnxruntime() -> frozenset[str]:
    return frozenset(f"{schema.domain}.{schema.name}".lstrip(".") for schema in get_all_operator_schema())


def depend_on_data(values: Iterable[Value], facts: Facts) -> bool:
    names = (name for value in values for size in value.sizes or () for name in symbols(size))
    return any(facts.is_fresh(name) and facts.origin(name).reason is not Unknowable.NO_RULE for name in names)


def with_kind(found: Type, saved: Type) -> Type:
    """An element type is no hint: a runtime refuses a model that declares a wrong one."""
    return found if found.dtype or found.other else saved.without_shape()._replace(shape=found.shape)


def with_sizes(found: Type, saved: Type) -> Type:
    """Fill the blanks with the saved numbers. Saved names are often false."""
    if found.other:
        return saved if saved.without_shape() == found else found
    numbers = saved.keeping_dims(lambda dim: isinstance(dim, int)).shape
    if found.shape is None or numbers is None or len(numbers) != len(found.shape):
        return found._replace(shape=numbers) if found.shape is None else found
    pairs = zip(found.shape, numbers, strict=True)
    return found._replace(shape=tuple(theirs if ours is None else ours for ours, theirs in pairs))
