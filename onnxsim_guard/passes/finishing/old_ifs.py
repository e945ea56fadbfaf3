"""Keeping ONNX's inference from misjudging an If before opset 11.

There it takes the two branches' shapes for one. Where they differ, the checker then rejects the model, or onnxruntime
plans with the wrong branch's. A Reshape to the value's own shape changes nothing, and hides it.
"""

from onnx import GraphProto, TensorProto, ValueInfoProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import NodeWriter
from onnxsim_guard.passes.engine import Context, Node, Value


def hide_branch_shapes(context: Context) -> None:
    analysis = context.graph
    for node in analysis.nodes:
        if node.op == "If" and node.disputed:
            branches = [entry for entry in node.proto.attribute if entry.HasField("g")]
            for outputs in zip(*(branch.g.output for branch in branches), strict=False):
                results = [analysis.values[output.name] for output in outputs]
                if len(set(map(_numbers, results))) > 1:
                    for branch, output, result in zip(branches, outputs, results, strict=True):
                        if _shows_numbers(result):
                            _reshape(context.names, node, branch.g, output, is_then=branch.name == "then_branch")
                        output.type.tensor_type.ClearField("shape")


def _numbers(value: Value) -> object:
    return value.type.keeping_dims(lambda dim: isinstance(dim, int)).shape


def _shows_numbers(value: Value) -> bool:
    producer = value.producer
    is_hidden = producer and producer.op == "Reshape" and producer.has_input(1) and not producer.input(1).constant
    return value.type.shape is not None and not is_hidden


def _reshape(names: scopes.Names, node: Node, branch: GraphProto, output: ValueInfoProto, *, is_then: bool) -> None:
    """The target is made to depend on the condition, which is known in each branch, so that no optimizer folds it."""
    name, condition, write = output.name, node.input(0), NodeWriter(names, output.name)
    if name in scopes.defined_names(branch):
        branch.value_info.append(output)
    flag = condition.name if condition.type.shape in ((), (1,)) else write("Squeeze", condition.name)
    target = write("Mul" if is_then else "Add", write("Shape", name), write("Cast", flag, to=TensorProto.INT64))
    output.name = write("Reshape", name, target)
    branch.node.extend(write.nodes)
