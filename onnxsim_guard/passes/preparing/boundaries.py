"""Under --without TYPE, the inputs and outputs of the model and of its bodies get the type that stands in for it.

A Cast beside each keeps the nodes as they are, and the lowerings go on from there.
"""

from collections.abc import Iterator
from dataclasses import replace

from onnx import TensorProto, ValueInfoProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.headroom import Headroom, fits_32_bits
from onnxsim_guard.errors import GuardError
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.signatures import Retyper
from onnxsim_guard.ir.types import to_numpy, type_name
from onnxsim_guard.legality.bans import STAND_INS, WITHOUT
from onnxsim_guard.passes.engine import UNCHANGED, Context, Node, PassResult, Value, bookkeeping
from onnxsim_guard.report import RetypedValue

# A Loop's count and condition come first, and keep their types.
_FIXED_INPUTS, _FIXED_OUTPUTS = {"If": 1, "Loop": 2}, {"Loop": 1}


@bookkeeping
def retype_boundaries(context: Context) -> PassResult:
    """What may not fit its stand-in is left, and so is illegal."""
    banned, main = context.limits.bans.types, context.model.graph
    if not banned or context.graph.inference.opset < ops.FIRST_OPSET_WITH_NUMBERED_CASTS:
        return UNCHANGED
    graph, headroom, retyper = context.graph, Headroom(context.graph), Retyper(context.names)
    declared = dict.fromkeys(graph.values[value.name] for value in (*main.input, *main.output))
    chosen = [value for value in declared if value.type.dtype in banned and _fits(headroom, value)]
    owners = [
        node
        for node in graph.nodes
        if node.op in ops.CONTROL_FLOW
        if (passing := [value for value in _passing(context, node) if value.type.dtype in banned])
        if all(map(headroom.fits, passing))
    ]
    if not chosen and not owners:
        return UNCHANGED
    for node in owners:
        _retype_owner(context, retyper, node)
    _retype_signature(context, retyper, chosen)
    for scope in reversed(scopes.graphs(main)):
        scopes.sort_nodes(scope)
    context.start_over()
    context.symbols.names_have_moved = True
    return PassResult(True, summary=f"{len(chosen)} inputs and outputs, and {len(owners)} nodes with bodies")


def _fits(headroom: Headroom, value: Value) -> bool:
    fits = value.type.dtype == TensorProto.BOOL or headroom.fits(value)
    if not fits and value.tensor is not None:  # It has no node that could be reported.
        raise _too_large(value.name, value.type.dtype)
    return fits


def _too_large(name: str, dtype: int) -> GuardError:
    flag, stand_in = f"{WITHOUT} {type_name(dtype)}", type_name(STAND_INS[dtype])
    return GuardError(f"{flag} cannot be met: {name!r} holds numbers too large for {stand_in}; drop the flag")


def _passing(context: Context, owner: Node) -> Iterator[Value]:
    """The values that go into its bodies and come out of them."""
    yield from filter(None, owner.inputs[_FIXED_INPUTS.get(owner.op, 0) :])
    for body in scopes.bodies(owner.proto):
        yield from (context.graph.values[value.name] for value in body.output[_FIXED_OUTPUTS.get(owner.op, 0) :])


def _retype_owner(context: Context, retyper: Retyper, node: Node) -> None:
    banned, values, proto = context.limits.bans.types, context.graph.values, node.proto
    first = _FIXED_INPUTS.get(node.op, 0)
    for place, value in enumerate(node.inputs[first:], first):
        if value and value.type.dtype in banned:
            proto.input[place] = retyper.read_as(node.scope, value.name, STAND_INS[value.type.dtype])
    for place, name in enumerate(proto.output[:]):
        if name and (old := values[name].type.dtype) in banned:
            proto.output[place] = retyper.made_as(node.scope, name, old, STAND_INS[old])
    for body in scopes.bodies(proto):
        for entry in body.input[first:]:
            if (old := values[entry.name].type.dtype) in banned:
                retyper.body_input(body, entry, old, STAND_INS[old])
        for entry in body.output[_FIXED_OUTPUTS.get(node.op, 0) :]:
            if (old := values[entry.name].type.dtype) in banned:
                retyper.body_output(body, entry, STAND_INS[old])


def _retype_signature(context: Context, retyper: Retyper, chosen: list[Value]) -> None:
    main, findings = context.model.graph, context.findings
    dtypes = {value.name: (value.type.dtype, STAND_INS[value.type.dtype]) for value in chosen}
    for role, values in (("input", main.input), ("output", main.output)):
        names = [value.name for value in values if value.name in dtypes]
        findings.retyped += [RetypedValue(name, role, *map(type_name, dtypes[name])) for name in names]
    findings.narrowed_types |= {old for old, _ in dtypes.values()} - {TensorProto.BOOL}
    inputs = {value.name: dtypes[value.name][1] for value in main.input if value.name in dtypes}
    for name, dtype in inputs.items():
        context.symbols.retype(name, dtype)
    for default in (tensor for tensor in main.initializer if tensor.name in inputs):
        if not fits_32_bits(array := context.weights.array(default)):
            raise _too_large(default.name, default.data_type)
        default.CopyFrom(context.weights.tensor(array.astype(to_numpy(inputs[default.name])), default.name))
    retyper.signature(main, dtypes)

    def redeclared(values: list[ValueInfoProto]) -> list[ValueInfoProto]:
        copies = [ValueInfoProto.FromString(value.SerializeToString()) for value in values]
        for value in (value for value in copies if value.name in dtypes):
            value.type.tensor_type.elem_type = dtypes[value.name][1]
        return copies

    owed = context.declared
    context.declared = replace(owed, inputs=redeclared(owed.inputs), outputs=redeclared(owed.outputs))
