"""The sizes on which ONNX's inference and onnxruntime disagree.

Neither number can be saved: one is false at run time, and the ONNX checker rejects the other.
"""

import numpy as np

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.ir import ops, scopes
from onnxsim_guard.ir.types import Type


def without_disputes(node: Node, types: tuple[Type, ...]) -> tuple[Type, ...]:
    """The inferred types with those sizes blank. It sets `node.disputed`."""
    axes = _disputed_axes(node, types[0])
    node.disputed = bool(axes)
    return tuple(
        type_._replace(shape=type_.shape and tuple(None if axis in axes else d for axis, d in enumerate(type_.shape)))
        for type_ in types
    )


def _disputed_axes(node: Node, inferred: Type) -> list[int]:
    given = node.input(0).type.shape if node.has_input(0) else None
    if given is None or inferred.shape is None or len(given) != len(inferred.shape):
        return []
    pairs = enumerate(zip(given, inferred.shape, strict=True))
    sizes = {axis: (old, new) for axis, (old, new) in pairs if isinstance(old, int) and isinstance(new, int)}
    return _pooled(node, sizes) if node.op in ops.POOLING else _scaled(node, sizes, len(given))


def _scaled(node: Node, sizes: dict[int, tuple[int, int]], rank: int) -> list[int]:
    """onnxruntime multiplies in float32, so 10 times 0.7 is 7. Inference makes it 6."""
    position = 1 if len(node.inputs) == 2 else 2
    attribute = scopes.attribute(node.proto, "scales")
    scales = attribute.floats if attribute else node.input(position).content if node.has_input(position) else None
    axes = [axis % rank for axis in scopes.ints_attribute(node.proto, "axes")] or range(rank)
    return [
        axis
        for axis, scale in zip(axes, () if scales is None else np.ravel(scales), strict=False)
        if axis in sizes and int(np.float32(scale) * np.float32(sizes[axis][0])) != sizes[axis][1]
    ]


def _pooled(node: Node, sizes: dict[int, tuple[int, int]]) -> list[int]:
    """onnxruntime drops a last window that starts past the data, and pads as if there were no dilation."""
    padding = scopes.attribute(node.proto, "auto_pad")
    pads_itself = padding is not None and padding.s.startswith(b"SAME")
    rounds_up = scopes.int_attribute(node.proto, "ceil_mode")

    def setting(name: str, axis: int, default: int) -> int:
        return next(iter(scopes.ints_attribute(node.proto, name)[axis - 2 :]), default)

    return [
        axis
        for axis, (old, new) in sizes.items()
        if axis >= 2
        and (
            (pads_itself and setting("dilations", axis, 1) > 1)
            or (rounds_up and (new - 1) * setting("strides", axis, 1) >= old + setting("pads", axis, 0))
        )
    ]
