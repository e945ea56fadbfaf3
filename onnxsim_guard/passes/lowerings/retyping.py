"""Element types that an op takes in one opset and not in another."""

from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.ir.schemas import formals_of, takes_type, with_formals
from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, Value, rule
from onnxsim_guard.passes.engine.drafting import cast, like
from onnxsim_guard.passes.lowerings.below import below
from onnxsim_guard.passes.opsets.target import OpsetTarget

_SMALL_INTEGERS = {TensorProto.BOOL, TensorProto.INT8, TensorProto.UINT8, TensorProto.INT16, TensorProto.UINT16}
_HALVES = {TensorProto.FLOAT16, TensorProto.BFLOAT16}
# Each type, and those of which it holds every value.
_HOLDS = {
    TensorProto.INT32: {TensorProto.INT32, *_SMALL_INTEGERS},
    TensorProto.INT64: {TensorProto.INT64, TensorProto.INT32, TensorProto.UINT32, *_SMALL_INTEGERS},
    TensorProto.FLOAT: {TensorProto.FLOAT, *_HALVES, *_SMALL_INTEGERS},
    TensorProto.DOUBLE: {TensorProto.DOUBLE, TensorProto.FLOAT, TensorProto.INT32, *_HALVES},
}
# What these compute depends on the width of their type.
_TIED_TO_TYPE = ops.QUANTIZING | {"BitCast", "Cast", "CastLike", "EyeLike"}


def _extreme(op: Builder, comparison: str, first: Operand, second: Operand) -> str:
    return op.node("Where", op.node(comparison, second, first), second, first)


@rule({"Clip", "Max", "Min", "Relu"})
def select_integer_extreme(op: Builder, node: Node) -> Rewritten:
    """Older versions take only floats, which would round a large integer."""
    x = node.input(0)
    if not x.type.dtype or to_numpy(x.type.dtype).name not in ("int32", "int64"):
        return None
    bounds: list[tuple[str, Operand]]
    if node.op == "Clip":
        bounds = [("Greater", node.optional(1)), ("Less", node.optional(2))]
    elif node.op == "Relu":
        bounds = [("Greater", like(x, 0))]
    else:
        bounds = [("Greater" if node.op == "Max" else "Less", other) for other in node.inputs[1:]]
    result: Operand = x
    for comparison, bound in bounds:
        result = result if bound is None else _extreme(op, comparison, result, bound)
    return result


@below(12, "Pow(base, exponent)")
def power_of_one_type(op: Builder, base: Value, exponent: Value) -> Rewritten:
    given = base.type.dtype
    dtype = TensorProto.FLOAT if given in (TensorProto.FLOAT, *_HALVES) else TensorProto.DOUBLE
    if not given or given == exponent.type.dtype == dtype:
        return None
    if (
        given in (TensorProto.INT32, TensorProto.INT64)
        and op.graph.evaluator.scalar(exponent) == 2
        and not exponent.rank
    ):
        return op.Mul(base, base)
    power = op.Pow(cast(op, base, given, dtype), cast(op, exponent, exponent.type.dtype, dtype))
    return cast(op, power, dtype, given)


@rule(None)
def compute_in_wider_type(op: Builder, node: Node) -> Rewritten:
    schema = op.graph.inference.schema(node.proto, node.op)
    if schema is None or node.has_bodies or node.op in _TIED_TO_TYPE:
        return None
    formals = dict(with_formals(node.proto, schema))
    data = [v for v in node.reads if {"tensor(float)", "tensor(double)"} <= formals[v.name].types]
    kinds = {formals[value.name].type_str for value in data}
    results = [value for value in node.outputs if formals[value.name].type_str in kinds]
    given = {value.type.dtype for value in data}
    for dtype, held in _HOLDS.items():
        is_wider = given and given <= held and given != {dtype}
        if is_wider and _is_of_use(op, node, dict.fromkeys([*data, *results], dtype)):
            wide: dict[Value | None, Operand] = {value: cast(op, value, value.type.dtype, dtype) for value in data}
            made = dict[Value, Operand](
                zip(node.outputs, op.copy(node, *(wide.get(v, v) for v in node.inputs)), strict=True)
            )
            return made | {value: cast(op, made[value], dtype, value.type.dtype) for value in results}
    return None


def _is_of_use(op: Builder, node: Node, retyped: dict[Value, int]) -> bool:
    """Whether the node's types are what the opset or the limits object to."""
    opset = op.context.cached(OpsetTarget)
    return opset.takes(node, retyped) and (
        not opset.takes(node) or op.context.limits.are_eased_by(op.graph, node, retyped)
    )


def worth_retyping(op: Builder, node: Node, old: int, new: int) -> tuple[list[int], list[Value]]:
    """The places of the inputs, and the results, that may have the new type. None unless the limits like it better."""
    schema, dtypes = (
        op.graph.inference.schema(node.proto, node.op),
        {v.type.dtype for v in (*node.reads, *node.outputs)},
    )
    if schema is None or old not in dtypes or 0 in dtypes or node.has_bodies or node.op == "BitCast":
        return [], []
    inputs, outputs = formals_of(node.proto, schema)
    places = [at for at, v in enumerate(node.inputs) if v and v.type.dtype == old and takes_type(inputs[at], new)]
    # The readers of a Cast look past it.
    by_name, made = dict(zip(node.proto.output, outputs, strict=True)), [] if node.op == "Cast" else node.outputs
    results = [value for value in made if value.type.dtype == old and takes_type(by_name[value.name], new)]
    retyped = dict.fromkeys([*map(node.input, places), *results], new)
    return (places, results) if retyped and op.context.limits.are_eased_by(op.graph, node, retyped) else ([], [])


RULES = [select_integer_extreme, power_of_one_type, compute_in_wider_type]
