"""Replacing an op with the body that its schema defines it by."""

from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, ValueInfoProto, defs

from onnxsim_guard.analysis import calls
from onnxsim_guard.ir import naming, scopes
from onnxsim_guard.ir.arrays import to_array
from onnxsim_guard.passes.engine import Builder, Node, Rewritten, rule


@rule(None)
def inline_definition(op: Builder, node: Node) -> Rewritten:
    schema = op.graph.inference.schema(node.proto, node.op)
    if schema is None or node.op == "Range":  # Its body is a Loop, which is no help.
        return None
    call = NodeProto.FromString(node.proto.SerializeToString())
    defaults = (entry.default_value for name, entry in schema.attributes.items() if not scopes.attribute(call, name))
    call.attribute.extend([entry for entry in defaults if entry.type != AttributeProto.UNDEFINED])
    if (function := _definition(schema, node, call, op.opset)) is None:
        return None
    body, fresh, stem = calls.instantiated(function, call), op.graph.names.fresh, node.output.name
    body.input.extend(ValueInfoProto(name=name) for name in function.input)
    naming.separate_scopes(body)
    renames = {name: fresh(f"{stem}_{name}") for scope in scopes.graphs(body) for name in scopes.defined_names(scope)}
    renames |= {tensor.name: op.name_of(to_array(tensor)) for tensor in body.initializer}
    renames |= dict(zip(function.input, call.input, strict=False))
    scopes.rename_values(body, renames)
    for scope in scopes.graphs(body):
        for proto in scope.node:
            proto.name = "" if scope is body else fresh(f"{stem}/{proto.op_type}")
    results = {name: output.name for name, output in zip(call.output, body.output, strict=False) if name}
    needed = scopes.needed_for(body.node, results.values())
    for proto in (proto for proto in body.node if not needed.isdisjoint(proto.output)):
        op.add(proto)
    return {value: results[value.name] for value in node.outputs} if len(results) == len(node.outputs) else None


def _definition(schema: defs.OpSchema, node: Node, call: NodeProto, opset: int) -> FunctionProto | None:
    """A schema has a new body for each opset that changes one of the body's ops."""
    versions = schema.function_opset_versions  # type: ignore[attr-defined]
    # One for a later opset often holds in this one too, and the gate tells.
    fixed = [version for version in versions if version <= opset] or sorted(versions)[:1]
    by_node = [v for v in schema.context_dependent_function_opset_versions if v <= opset]  # type: ignore[attr-defined]
    types = [(value.type.to_proto() if value else TypeProto()).SerializeToString() for value in node.inputs]
    try:
        if by_node:
            build = schema.get_context_dependent_function_with_opset_version  # type: ignore[attr-defined]
            data = build(max(by_node), call.SerializeToString(), types)
        else:
            data = schema.get_function_with_opset_version(max(fixed)) if fixed else b""  # type: ignore[attr-defined]
    except (RuntimeError, ValueError, defs.SchemaError):  # It has no body for these types.
        return None
    function = FunctionProto.FromString(data)
    return function if function.node else None
