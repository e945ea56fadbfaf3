"""The fused ops that onnxruntime saves in an optimized model. onnx has no schemas for them, and so no defaults."""

from typing import Any

from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, Value, rule
from onnxsim_guard.passes.engine.drafting import like, plus, results_of
from onnxsim_guard.passes.lowerings import layers
from onnxsim_guard.passes.lowerings.activations import PARAMETERS, NamedActivation

_FIRST_LAYER_NORM, _FIRST_GELU, _FIRST_RMS_NORM = 17, 20, 23
_EPSILON, _EPSILON_OF_SKIPS = 1e-5, 1e-12
_QUICK_GELU_ALPHA = 1.702


def _microsoft(*op_types: str) -> set[str]:
    return {f"com.microsoft.{op_type}" for op_type in op_types}


def _is_typed(node: Node) -> bool:
    return node.has_input(0) and bool(node.input(0).type.dtype)


def _attribute(node: Node, name: str, default: Any = None) -> Any:
    return scopes.attribute_value(node.proto, name, default)


def _activated(op: Builder, node: Node, tensor: Operand, numbers: dict[str, float]) -> Rewritten:
    if not (name := _attribute(node, "activation")):
        return tensor
    activation = NamedActivation(name, numbers)
    return activation.of(op, tensor, node.input(0)) if activation.is_known else None


def _own_settings(node: Node) -> dict[str, Any]:
    return {entry.name: scopes.plain(entry) for entry in node.proto.attribute if "activation" not in entry.name}


@rule(_microsoft("FusedConv"), when=_is_typed)
def unfuse_conv(op: Builder, node: Node) -> Rewritten:
    """A fourth input is added before the activation."""
    total = plus(op, op.Conv(*filter(None, node.inputs[:3]), **_own_settings(node)), node.optional(3))
    names = PARAMETERS.get(_attribute(node, "activation"), ())
    return _activated(op, node, total, dict(zip(names, _attribute(node, "activation_params", ()), strict=False)))


@rule(_microsoft("FusedGemm"), when=_is_typed)
def unfuse_gemm(op: Builder, node: Node) -> Rewritten:
    numbers = {
        name: _attribute(node, f"activation_{name}") for name in PARAMETERS.get(_attribute(node, "activation"), ())
    }
    # Before opset 11, a Gemm needs its bias.
    bias = [node.input(2)] if node.has_input(2) else [like(node.input(0), [0])] * (op.opset < 11)
    product = op.Gemm(*node.inputs[:2], *bias, **_own_settings(node))
    return _activated(op, node, product, {name: number for name, number in numbers.items() if number is not None})


@rule(_microsoft("FusedMatMul", "TransposeMatMul"), when=_is_typed)
def unfuse_matmul(op: Builder, node: Node) -> Rewritten:
    """`transBatch` moves the first axis behind the other batch axes, and `trans` then swaps the last two."""
    operands: list[Operand] = []
    for value, letter in zip((node.input(0), node.input(1)), "AB", strict=True):
        rotates, swaps = _attribute(node, f"transBatch{letter}"), _attribute(node, f"trans{letter}")
        if value.rank is None and (rotates or swaps):
            return None
        order = list(range(value.rank or 0))
        if rotates and len(order) > 2:
            order = [*order[1:-1], 0, order[-1]]
        if swaps:
            order[-2:] = order[-2:][::-1]
        operands.append(value if order == sorted(order) else op.Transpose(value, perm=order))
    product, alpha = op.MatMul(*operands), _attribute(node, "alpha", 1)
    return product if alpha == 1 else op.Mul(product, like(node.input(0), alpha))


@rule(_microsoft("Gelu", "BiasGelu", "FastGelu"), when=_is_typed)
def unfuse_gelu(op: Builder, node: Node) -> Rewritten:
    x, approximate = node.input(0), "tanh" if node.proto.op_type == "FastGelu" else "none"
    total = plus(op, x, node.optional(1))
    return (
        op.Gelu(total, approximate=approximate) if op.opset >= _FIRST_GELU else layers.gelu(op, total, x, approximate)
    )


@rule(_microsoft("BiasGelu", "FastGelu"), when=lambda node: node.has_input(1))
def unfuse_gelu_bias(op: Builder, node: Node) -> Rewritten:
    """For where the last bit of the sum is watched. This step keeps every bit, and the next has no sum."""
    op_type = node.proto.op_type.removeprefix("Bias")
    name = op.graph.names.fresh(f"{node.name}/{op_type}")  # What the gate declined goes by the old name.
    return op.node(op_type, op.Add(node.input(0), node.input(1)), name=name, domain=node.proto.domain)


@rule(_microsoft("QuickGelu"), when=_is_typed)
def unfuse_quick_gelu(op: Builder, node: Node) -> Rewritten:
    x, alpha = node.input(0), _attribute(node, "alpha", _QUICK_GELU_ALPHA)
    return op.Mul(x, op.Sigmoid(x if alpha == 1 else op.Mul(x, like(x, alpha))))


@rule(_microsoft("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), when=_is_typed)
def unfuse_skip_norm(op: Builder, node: Node) -> Rewritten:
    """Its second and third results are for training, and onnxruntime leaves them unset."""
    _, *statistics = (op.graph.values[name] for name in node.proto.output[:3] if name)
    if any(value.consumers or value.exported for value in statistics):
        return None
    x, scale, is_centred = node.input(0), node.input(2), node.proto.op_type == "SkipLayerNormalization"
    total = plus(op, op.Add(x, node.input(1)), node.optional(4 if is_centred else 3))
    epsilon = _attribute(node, "epsilon", _EPSILON_OF_SKIPS)
    normal: Operand
    if not is_centred:
        normal = _rms_norm(op, total, x, scale, [-1], epsilon)
    elif op.opset >= _FIRST_LAYER_NORM:
        normal = op.LayerNormalization(total, *filter(None, node.inputs[2:4]), axis=-1, epsilon=epsilon)
    else:
        normal = plus(op, layers.layer_norm(op, total, x, scale, [-1], epsilon).scaled, node.optional(3))
    results = results_of(node, lambda: normal, lambda: None, lambda: None, lambda: total)
    return {value: result for value, result in results.items() if result is not None}


@rule({"SimplifiedLayerNormalization"}, when=_is_typed)
def unfuse_simplified_norm(op: Builder, node: Node) -> Rewritten:
    """onnxruntime puts it in ONNX's own domain."""
    x, scale = node.input(0), node.input(1)
    axes = layers.axes_from(_attribute(node, "axis", -1), x)
    if axes is None or not scale.type.dtype or any(value.consumers or value.exported for value in node.outputs[1:]):
        return None
    return _rms_norm(op, x, x, scale, axes, _attribute(node, "epsilon", _EPSILON))


@rule({"LayerNormalization"})
def unfuse_early_layer_norm(op: Builder, node: Node) -> Rewritten:
    """onnxruntime writes it at any opset."""
    if op.opset >= _FIRST_LAYER_NORM:
        return None
    axis, epsilon = _attribute(node, "axis", -1), _attribute(node, "epsilon", _EPSILON)
    return layers.decompose_layer_norm.rewrite(op, node, node.input(0), node.input(1), axis, epsilon)


def _rms_norm(op: Builder, tensor: Operand, typed_as: Value, scale: Value, axes: list[int], epsilon: float) -> str:
    if op.opset >= _FIRST_RMS_NORM:
        return op.RMSNormalization(tensor, scale, axis=axes[0], epsilon=epsilon)
    return layers.rms_norm(op, tensor, typed_as, scale, axes, epsilon)


RULES = [
    unfuse_conv,
    unfuse_gemm,
    unfuse_matmul,
    unfuse_gelu,
    unfuse_gelu_bias,
    unfuse_quick_gelu,
    unfuse_skip_norm,
    unfuse_simplified_norm,
    unfuse_early_layer_norm,
]
