"""Which constant nodes the user's next tool cannot take, and which it folds again."""

from collections.abc import Collection, Iterable

from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir.types import FLOATS
from onnxsim_guard.options.targets import PROFILES, Profile


def dtype_name(dtype: int) -> str:
    return TensorProto.DataType.Name(dtype).lower()


def takes(tool: Profile, op: str, first_input: int, result: int) -> bool:
    """Whether the tool takes a constant node, given the dtypes of its first input and its result."""
    dtypes = (first_input, result) if op == "Cast" else (first_input,) if op in ops.COMPARING else (result,)
    return tool.takes(op, *map(dtype_name, dtypes))


def weight_reader(value: Value, op_types: Collection[str]) -> Node | None:
    """A node of one of these ops that applies the constant to an activation, as its weight."""
    readers = (node for node in value.consumers if node.op in op_types and not node.constant)
    return next((node for node in readers if value.type.dtype in FLOATS and value in node.inputs_in(ops.WEIGHTS)), None)


def misfit(targets: Iterable[str], node: Node) -> str | None:
    """Why one of these tools needs the constant node folded."""
    first_input = node.input(0).type.dtype if node.has_input(0) else 0
    for name in targets:
        tool = PROFILES[name]
        for value in node.outputs:
            if reader := weight_reader(value, tool.plain_weights):
                return f"--for {name} needs the weight of {reader.name} stored"
            if not takes(tool, node.op, first_input, value.type.dtype):
                return f"--for {name} allows no constant {node.op} that gives {dtype_name(value.type.dtype)}"
    return None


def refolded(tool: Profile, kept: Iterable[Node]) -> list[Node]:
    """Those that the tool folds, of the constant nodes that stay. Both are in running order."""
    folded: list[Node] = []
    computed: set[Value] = set()
    for node in kept:
        if node.is_sized and tool.refolds(node.op, node.output_bytes) and computed.isdisjoint(node.sources):
            folded.append(node)
        else:
            computed.update(node.outputs)
    return folded


def stored_bytes_without(tool: Profile, analysis: Analysis, gone: Collection[Node]) -> int:
    """The bytes of constants in the tool's file once these nodes are folded."""
    stored = (value for value in analysis.values.values() if value.tensor is not None or value.producer in gone)
    needed = (value for value in stored if value.exported or any(node not in gone for node in value.consumers))
    return sum(tool.stored_bytes(dtype_name(value.type.dtype), value.nbytes) * _copies(tool, value) for value in needed)


def _copies(tool: Profile, value: Value) -> int:
    readers = value.consumers if tool.copies_kernels else ()
    return max(sum(node.op in ops.CONVOLUTIONS and node.input(1) is value for node in readers), 1)
