"""The features of a node, which make up its form: what sets one use of an op apart from another, for a converter.

The probe in scripts/converters files its results under these words, so a change here needs a new run of it.
"""

from collections.abc import Callable, Iterator
from typing import Any

from onnx import AttributeProto, TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.graph import Graph
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.schemas import defaults_of, formal_at, schema_at
from onnxsim_guard.ir.types import type_name
from onnxsim_guard.symbolic.tensors import INTEGER_RANGES

# Lower ranks are told apart only for some ops, and higher ones not at all.
HIGH_RANKS = range(5, 8)
# They hold a place or a count. Any other whole number of 0 or 1 is a switch.
_NUMBERS = ops.named("""
    axis axes blocksize end group hidden_size k kernel_shape kv_num_heads num_groups num_heads perm
    q_num_heads size split start to""")
_NEUTRAL = {"dilations": 1, "output_padding": 0, "pads": 0, "strides": 1}
_PLAIN = (AttributeProto.FLOAT, AttributeProto.INT, AttributeProto.INTS, AttributeProto.STRING)
_SLIDING = ops.CONVOLUTIONS | ops.POOLING
DEFAULTS_LEFT_OUT, DEFAULTS_WRITTEN = "defaults left out", "defaults written out"
# The same mode, before opset 20.
_RENAMED = {"bilinear": "linear", "bicubic": "cubic"}


def features_of(graph: Graph, node: Node) -> set[str]:
    found = {*shared_features(node), *_operands(node), *_attributes(graph, node), *_axes(graph, node)}
    left_out, written = defaults_in(graph, node)
    found.update([DEFAULTS_LEFT_OUT] * bool(left_out), [DEFAULTS_WRITTEN] * bool(written))
    return found.union(*(describe(graph, node) for names, describe in _BY_OP if node.op in names))


def shared_features(node: Node) -> Iterator[str]:
    """Those that a tool may lack for every op."""
    values = [*node.reads, *node.outputs]
    if (rank := max((value.rank or 0 for value in values if not value.constant), default=0)) >= HIGH_RANKS[0]:
        yield rank_feature(min(rank, HIGH_RANKS[-1]))
    for value in (value for value in values if value.type.dtype not in (0, TensorProto.FLOAT)):
        if not value.constant:
            yield f"{type_name(value.type.dtype)} values"
            yield from ["integer values"] * (
                value.type.dtype in INTEGER_RANGES and value.type.dtype != TensorProto.BOOL
            )
        elif value.type.dtype == TensorProto.BOOL:
            yield "a stored bool"


def defaults_in(graph: Graph, node: Node) -> tuple[dict[str, Any], list[str]]:
    """The attributes that the node leaves to their defaults, with those; and the ones that it sets to them."""
    if (schema := graph.inference.schema(node.proto, node.op)) is None:
        return {}, []
    defaults = dict(defaults_of(schema))
    if node.op in _SLIDING and (rank := node.input(0).rank):
        defaults |= {"strides": [1] * (rank - 2), "dilations": [1] * (rank - 2)}
        if graph.setting(node, "auto_pad") == "NOTSET":
            defaults["pads"] = [0, 0] * (rank - 2)
        if node.op in ops.CONVOLUTIONS and (kernel := node.input(1).type.static):
            defaults["kernel_shape"] = list(kernel[2:])
    if node.op == "Transpose" and (rank := node.input(0).rank):
        defaults["perm"] = list(reversed(range(rank)))
    given = {entry.name: scopes.plain(entry) for entry in node.proto.attribute if entry.name in defaults}
    left_out = {name: value for name, value in defaults.items() if name in schema.attributes and name not in given}
    written = [name for name, value in given.items() if value == defaults[name] and name != "kernel_shape"]
    return left_out, written


def rank_feature(rank: int) -> str:
    return f"rank {rank}{' or more' * (rank == HIGH_RANKS[-1])}"


def _operands(node: Node) -> Iterator[str]:
    """By the newest names that the standard has for them."""
    schema = schema_at(node.op, ops.NEWEST_OPSET)
    for place, value in enumerate(node.inputs):
        if schema and schema.inputs and value and value.type.elements != 0:
            yield f"{'stored' if value.constant else 'computed'} {formal_at(schema.inputs, place).name}"
    is_on_data = all(value.held_sizes is None for value in node.outputs)  # A tool works sizes out as it reads them.
    if is_on_data and any(value.constant and value.rank and len(value.consumers) > 1 for value in node.reads):
        yield "a constant that other nodes read"
    if len(node.outputs) > 1 and node.op != "Split":
        yield "several results"


def _attributes(graph: Graph, node: Node) -> Iterator[str]:
    schema = graph.inference.schema(node.proto, node.op)
    for entry in node.proto.attribute if schema else ():
        if (
            entry.name in _NUMBERS
            or entry.type not in _PLAIN
            or (value := scopes.plain(entry)) == defaults_of(schema).get(entry.name)
        ):
            continue
        if entry.name in _NEUTRAL:
            yield from [entry.name] * any(each != _NEUTRAL[entry.name] for each in value)
        elif entry.type == AttributeProto.STRING:
            yield f"{entry.name}={_RENAMED.get(value, value) if node.op == 'GridSample' else value}"
        else:
            yield f"{entry.name}={value}" if entry.type == AttributeProto.INT and value in (0, 1) else entry.name


def _axes(graph: Graph, node: Node) -> Iterator[str]:
    if not node.has_input(0) or not (rank := max(node.input(0).rank or 0, node.output.rank or 0)):
        return
    axes = _listed(graph.setting(node, "axes")) or _listed(graph.setting(node, "axis"))
    rank = (node.input(0).rank or 0) if node.op in ops.GATHERING else rank
    places = {axis % rank for axis in axes if rank}
    if len(places) > 1:
        yield "several axes"
    if 0 in places and not node.input(0).constant:
        yield "the first axis"
        first, second, *rest = (*(node.input(0).sizes or ()), None, None)
        yield from ["a first axis of 1"] * (first == 1)
        yield from ["a batch on the second axis"] * (first != 1 and second == 1 and len(rest) > 2)
    if places and rank and places != {rank - 1}:
        yield "an axis other than the last"
    if node.op in ops.REDUCING and not axes:
        yield "all axes"


def _listed(setting: Any) -> list[int]:
    return [] if setting is None else setting if isinstance(setting, list) else [setting]


def _broadcasting(graph: Graph, node: Node) -> Iterator[str]:
    def is_spread(value: Value) -> bool:
        return value.sizes != node.output.sizes

    computed, sizes = [value for value in node.reads if not value.constant], node.output.sizes or ()
    if any(map(is_spread, computed)):
        yield "a computed operand that broadcasts"
    if any(len(v.sizes or ()) == len(sizes) > 1 and (v.sizes or ())[1] != sizes[1] for v in computed):
        yield "a computed operand that broadcasts over channels"
    if any(value.rank != node.output.rank for value in computed):
        yield "a computed operand of a lower rank"
    if all(map(is_spread, node.reads)):
        yield "operands that all broadcast"
    if any(value.made_by("Conv") for value in computed):
        yield "after a Conv"
    if len(node.inputs) > 2 and node.op in ops.VARIADIC:
        yield "three operands or more"


def _slicing(graph: Graph, node: Node) -> Iterator[str]:
    steps = _listed(graph.setting(node, "steps"))
    if any(step > 1 for step in steps):
        yield "steps"
    if any(step < 0 for step in steps):
        yield "backward steps"


def _indexing(graph: Graph, node: Node) -> Iterator[str]:
    index = node.input(1)
    if node.op == "Gather" and index.rank is not None:
        kind = ("one index", "a list of indices", "a table of indices")[min(index.rank, 2)]
        yield f"{kind}, {'stored' if index.constant else 'computed'}"
    if (places := graph.evaluator.content(index)) is not None and (places < 0).any():
        yield "negative indices"


def _multiplying(graph: Graph, node: Node) -> Iterator[str]:
    a, b = node.input(0), node.input(1)
    if 1 in (a.rank, b.rank):
        yield "a vector"
    elif a.sizes and b.sizes and a.sizes[:-2] != b.sizes[:-2] and not (b.constant and b.rank == 2):
        yield "leading axes that broadcast"


def _sliding(graph: Graph, node: Node) -> Iterator[str]:
    if (rank := node.input(0).rank) not in (None, 4):
        yield f"{(rank or 0) - 2} spatial {'axis' if rank == 3 else 'axes'}"
    if node.op in ops.CONVOLUTIONS and graph.setting(node, "group") != 1:
        yield "groups"
    pads = _listed(graph.setting(node, "pads"))
    if pads[: len(pads) // 2] != pads[len(pads) // 2 :]:
        yield "uneven pads"


def _padding(graph: Graph, node: Node) -> Iterator[str]:
    pads = _listed(graph.setting(node, "pads"))
    if any(pad < 0 for pad in pads):
        yield "negative pads"
    if len(pads) == 8 and any(pads[:2] + pads[4:6]):
        yield "pads on the first two axes"


def _joining(graph: Graph, node: Node) -> Iterator[str]:
    if any(value.constant for value in node.reads) and any(
        not (value.constant or value.producer) for value in node.reads
    ):
        yield "a constant beside an input of the model"


def _looping(graph: Graph, node: Node) -> Iterator[str]:
    for body in scopes.bodies(node.proto):
        if {value.name for value in body.input} & {value.name for value in body.output}:
            yield "a body that gives an input back"


def _attending(graph: Graph, node: Node) -> Iterator[str]:
    if node.input(0).rank == 3:
        yield "heads that share an axis"


def _casting(graph: Graph, node: Node) -> Iterator[str]:
    if node.input(0).type.dtype and node.output.type.dtype:
        yield f"{type_name(node.input(0).type.dtype)} to {type_name(node.output.type.dtype)}"
        yield from ["a number to bool"] * (node.output.type.dtype == TensorProto.BOOL)


_BY_OP: list[tuple[frozenset[str], Callable[[Graph, Node], Iterator[str]]]] = [
    (ops.BROADCASTING, _broadcasting),
    (ops.named("Slice"), _slicing),
    (ops.GATHERING | ops.SCATTERING - {"TensorScatter"}, _indexing),
    (ops.named("MatMul"), _multiplying),
    (_SLIDING | ops.SCALING | ops.named("GlobalAveragePool GridSample InstanceNormalization"), _sliding),
    (ops.named("Pad"), _padding),
    (ops.named("Concat"), _joining),
    (ops.CONTROL_FLOW, _looping),
    (ops.ATTENDING, _attending),
    (ops.named("Cast"), _casting),
]
