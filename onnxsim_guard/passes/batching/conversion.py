"""From the model for one sample to the batched one, or to the reason why there is none."""

from collections.abc import Collection
from dataclasses import replace

from onnx import GraphProto, ValueInfoProto

from onnxsim_guard.analysis.cuts import values_before
from onnxsim_guard.analysis.dataflow import reach
from onnxsim_guard.errors import GuardError
from onnxsim_guard.ir import naming, scopes
from onnxsim_guard.ir.dead_code import prune
from onnxsim_guard.ir.types import Type
from onnxsim_guard.passes.batching import (  # noqa: F401 (they fill the table)
    axes,
    control_flow,
    elementwise,
    indexing,
    layers,
    layout,
    products,
    quantizing,
    sequences,
)
from onnxsim_guard.passes.batching.builder import BatchBuilder
from onnxsim_guard.passes.batching.ends import BatchAxes, declare_inputs, relabel, set_dim
from onnxsim_guard.passes.batching.placement import OWN, UnbatchableError
from onnxsim_guard.passes.batching.table import follow
from onnxsim_guard.passes.engine import Context, Node, Value
from onnxsim_guard.passes.folding.branches import inline_constant_ifs
from onnxsim_guard.symbolic.expressions import symbol

# A free batch is at least 1. No model's dimension has this name, since an empty one stands for none.
_FREE = symbol("") + 1
_MOST_NAMED = 12


def with_a_batch(single: Context, ends: BatchAxes, size: int | str, known: Collection[str]) -> Context:
    """`single` has a batch of 1. `known` are the values that the user can cut at."""
    inline_constant_ifs.function(single)  # Exporters test the batch's size before they squeeze it.
    values, main = single.graph.values, single.model.graph
    op = BatchBuilder(single, main, size if isinstance(size, int) else _FREE)
    for name, axis in ends.inputs.items():
        op.count_samples_in(values[name], axis)
    for name in (value.name for value in main.input):
        op.define(values[name], name, None if size == 1 else ends.inputs.get(name))
    _follow_all(op, ends, known)
    op.facts = single.symbols.facts
    graph = op.written({name: _output(op, values[name], axis) for name, axis in ends.outputs.items()})
    prune(graph, {"", *single.premises.protected}, keep_nodes=False)
    naming.make_names_unique(graph)
    declare_inputs(graph, ends.inputs, size)
    relabel(graph.output, ends.labels, 1)
    for declared in graph.output:
        _declare_output(declared, values[declared.name], ends.outputs[declared.name], size)

    model = scopes.copy_of(single.model)
    model.graph.CopyFrom(graph)
    changed = {*(value.name for value in op.placed), *ends.outputs}
    hints = {name: hint for name, hint in single.premises.hints.items() if name not in changed}
    declared_ends = GraphProto(input=graph.input, output=graph.output)
    owed = replace(single.declared, model=model, inputs=list(declared_ends.input), outputs=list(declared_ends.output))
    return replace(single, model=model, premises=replace(single.premises, hints=hints), declared=owed)


def _follow_all(op: BatchBuilder, ends: BatchAxes, known: Collection[str]) -> None:
    """It goes on past an obstacle, so that the cut that it proposes leaves out every one."""
    obstacles: dict[Node, UnbatchableError] = {}
    lost: set[Value] = set()
    for node in (node for node in op.graph.nodes if not node.depth):
        try:
            if lost.isdisjoint(node.reads):
                follow(op, node)
                continue
        except UnbatchableError as error:
            obstacles[node] = error
        lost.update(node.outputs)
    for node, why in obstacles.items():
        more = f" (and {len(obstacles) - 1} more)" * (len(obstacles) > 1)
        ways = [_cut_before(op, obstacles, known), _sharing(node, ends)]
        ways += ["add --without com.microsoft"] * (node.proto.domain == "com.microsoft" and not op.context.limits)
        way_out = ", or ".join(filter(None, ways)) or "it reads only inputs, so run the model sample by sample"
        raise GuardError(
            f"--batch: node {node.name!r} [{node.op}]{more} cannot take a batch: {why}; nothing was written; {way_out}"
        )


def _cut_before(op: BatchBuilder, obstacles: Collection[Node], known: Collection[str]) -> str:
    names = [repr(v.name) for v in values_before(op.graph, obstacles, known) if op.has_batch(v) or v.exported]
    return f"--outputs {' '.join(names[:_MOST_NAMED])}{' ...' * (len(names) > _MOST_NAMED)} cuts before it" * bool(
        names
    )


def _sharing(node: Node, ends: BatchAxes) -> str:
    """An input of one number is often a setting, and got the batch only by its size."""
    sources = reach(node.reads, lambda value: value.producer.reads if value.producer else ())
    settings = [value.name for value in sources if value.name in ends.inputs and value.sizes == (1,)]
    if not settings or len(ends.inputs) == 1:
        return ""
    return f"if all samples share {settings[0]!r}, list the other inputs with --batch-inputs"


def _output(op: BatchBuilder, value: Value, axis: int) -> str:
    x = op.of(value)
    if x.axis == axis or (op.batch == 1 and value.rank != 0):
        return x.name
    try:
        if value.type.other:
            raise UnbatchableError("it is not a tensor")
        if value.producer is None and value.tensor is None:
            raise UnbatchableError("it is an input too")
        return op.at(x, axis if x.rank else OWN).name
    except UnbatchableError as error:
        raise GuardError(
            f"--batch: output {value.name!r} cannot have the batch on axis {axis}: {error}; nothing was written; "
            "list the other outputs with --outputs"
        ) from error


def _declare_output(declared: ValueInfoProto, value: Value, axis: int, size: int | str) -> None:
    """A size that stays blank here is filled in when the shapes are saved."""
    shape, dims = Type.from_proto(declared.type).shape, declared.type.tensor_type.shape.dim
    if shape is None:
        return
    if value.rank is not None and value.rank != len(shape):
        declared.type.tensor_type.ClearField("shape")
    elif not shape:
        set_dim(dims.add(), size)
    else:
        set_dim(dims[axis], size if (value.sizes or shape)[axis] == 1 else None)
