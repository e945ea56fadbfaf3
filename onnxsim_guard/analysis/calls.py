"""A call of one of the model's own functions, as a graph that can be analysed like a body."""

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from onnxsim_guard.ir import scopes


def instantiated(function: FunctionProto, call: NodeProto) -> GraphProto:
    """With the call's attributes filled in, its omitted inputs omitted, and Constant tensors as initializers."""
    graph = GraphProto(node=function.node)
    given = {entry.name: entry for entry in (*function.attribute_proto, *call.attribute)}
    passed = {name for name, argument in zip(function.input, call.input, strict=False) if argument}
    omitted = dict.fromkeys(set(function.input) - passed, "")
    for scope in scopes.graphs(graph):
        for node in scope.node:
            scopes.rename_in(node.input, omitted)
            scopes.keep_only(node.attribute, lambda entry: _resolve(entry, given))
        scopes.lift_constants(scope)
    for name in function.output:
        graph.output.add(name=name)
    return graph


def _resolve(entry: AttributeProto, given: dict[str, AttributeProto]) -> bool:
    """Returns whether the attribute has a value."""
    if entry.ref_attr_name in given:
        name = entry.name
        entry.CopyFrom(given[entry.ref_attr_name])
        entry.name = name
    return not entry.ref_attr_name
