"""What a schema does not tell of the step from one version of an op to the next.

An adapter edits a node's form, or raises an ObstacleError. Nodes that it drafts are of the target opset.
"""

import math
from collections.abc import Callable, Collection, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import FLOATS, dtype_bits, to_numpy
from onnxsim_guard.passes.engine import Builder, Node, Value
from onnxsim_guard.passes.engine.drafting import cast, like
from onnxsim_guard.passes.opsets.empties import risk_of
from onnxsim_guard.passes.opsets.forms import Form, ObstacleError
from onnxsim_guard.symbolic.expressions import Size

Adapt = Callable[[Builder, Form], None]

# Older opsets have these under another name.
WITH_FORERUNNERS = frozenset({"Resize", "ScatterElements"})
_NOTHING = np.zeros(0, np.float32)
_OLD_HAMMING = {"alpha": 25 / 46, "beta": 21 / 46}
_WITHOUT_NEGATIVE_ZERO = (TensorProto.FLOAT8E4M3FNUZ, TensorProto.FLOAT8E5M2FNUZ)
_PAST_FLOAT8 = 1 << 16


class Adapter(NamedTuple):
    """For a conversion that passes `version`, in one direction or in both."""

    adapt: Adapt
    ops: Collection[str] | None
    version: int
    up: bool
    down: bool
    # For any target below it, whatever the source: a pass may have written what the target lacks.
    below: bool = False

    def is_for(self, source: int, target: int) -> bool:
        if target < self.version:
            return self.below or (self.down and self.version <= source)
        return self.up and source < self.version


_ADAPTERS: list[Adapter] = []


def adapter(
    ops: Collection[str] | None, version: int, *, up: bool = False, down: bool = False, below: bool = False
) -> Callable[[Adapt], Adapt]:
    def register(adapt: Adapt) -> Adapt:
        _ADAPTERS.append(Adapter(adapt, ops, version, up, down, below))
        return adapt

    return register


def adapters_for(op: str, source: int, target: int) -> list[Adapter]:
    """In the order in which the conversion meets them."""
    found = [each for each in _ADAPTERS if (each.ops is None or op in each.ops) and each.is_for(source, target)]
    return sorted(found, key=lambda each: each.version, reverse=target < source)


def warn_of_two_readings(op: Builder, form: Form, version: int, matter: str) -> None:
    """For a step up, where onnxruntime gives the old version the new meaning too."""
    op.warn(
        f"opset {version} changed {form.op_type} as to {matter}; "
        "the result follows the new text, as onnxruntime does at any opset"
    )


# Both ways


@adapter(ops.SOFTMAXES, 13, up=True, down=True)
def softmax_of_one_axis(op: Builder, form: Form) -> None:
    """Before 13 it covers every axis from the given one on."""
    axis, sizes = form.get("axis"), form.node.input(0).sizes
    if axis == -1:
        return
    if sizes is None:
        raise ObstacleError("its axis may not be the last")
    long = [place for place in range(axis % len(sizes), len(sizes)) if sizes[place] != 1]
    if op.opset >= 13 and len(long) == 1:
        form.set(axis=long[0])
    elif long not in ([], [axis % len(sizes)]):
        raise ObstacleError("its axis is not the last")


@adapter({"GridSample"}, 20, up=True, down=True)
def rename_grid_modes(op: Builder, form: Form) -> None:
    mode = form.get("mode").removeprefix("bi")
    if op.opset < 20 and 4 not in (form.node.input(0).rank, form.node.input(1).rank):
        raise ObstacleError("its input may not have 4 axes")
    form.set(mode=f"bi{mode}" if op.opset < 20 and mode != "nearest" else mode)


@adapter({"RoiAlign"}, 16, up=True, down=True)
def unshifted_regions(op: Builder, form: Form) -> None:
    if op.opset >= 16:
        form.set(coordinate_transformation_mode="output_half_pixel")
    elif form.get("coordinate_transformation_mode") == "output_half_pixel":
        form.drop("coordinate_transformation_mode")
    else:
        raise ObstacleError("it shifts its regions by half a pixel")


@adapter({"DFT"}, 20, up=True, down=True)
def write_dft_axis(op: Builder, form: Form) -> None:
    """The default went from the first axis of the signal to the last."""
    axis, rank = form.get("axis"), form.node.input(0).rank
    axis = -2 if axis is None else int(np.ravel(axis)[0])
    form.drop("axis")
    form.set(axis=axis % rank if rank else axis)


@adapter({"GroupNormalization"}, 21, up=True, down=True)
def scale_by_group_or_channel(op: Builder, form: Form) -> None:
    raise ObstacleError("its scale is by group before opset 21, and by channel from there on")


@adapter({"HammingWindow"}, 29, up=True, down=True)
def keep_hamming_coefficients(op: Builder, form: Form) -> None:
    """They were fixed, and at other values than the new defaults."""
    if op.opset >= 29:
        form.set(**_OLD_HAMMING)
    elif all(math.isclose(form.get(name), old, rel_tol=1e-6) for name, old in _OLD_HAMMING.items()):
        form.drop(*_OLD_HAMMING)
    else:
        raise ObstacleError("its coefficients came with opset 29")


@adapter({"Cast", "CastLike"}, 24, up=True, down=True)
def saturate_infinities(op: Builder, form: Form) -> None:
    """Before 24, a saturating Cast to a float8 type without a negative zero made NaN of them."""
    x = form.node.input(0)
    if form.node.output.type.dtype not in _WITHOUT_NEGATIVE_ZERO or form.get("saturate") == 0:
        return
    if x.type.dtype and x.type.dtype not in {*FLOATS, TensorProto.FLOAT8E5M2}:
        return
    if op.opset >= 24:
        warn_of_two_readings(op, form, 24, "infinities in float8")
    elif op.opset >= 19:
        form.is_structural = False
        dtype = TensorProto.DOUBLE if x.type.dtype == TensorProto.DOUBLE else TensorProto.FLOAT
        bounds = (np.array(bound, to_numpy(dtype)) for bound in (-_PAST_FLOAT8, _PAST_FLOAT8))
        form.inputs["input"] = op.Clip(cast(op, x, x.type.dtype, dtype), *bounds)


@adapter({"Scan"}, 9, up=True, down=True)
def scan_with_a_batch(op: Builder, form: Form) -> None:
    raise ObstacleError("it has a batch axis in opset 8 only")


@adapter({"Dropout"}, 12, up=True, down=True)
@adapter({"Dropout"}, 10, up=True, down=True)
def drop_out_without_a_mask(op: Builder, form: Form) -> None:
    if any(mask.consumers or mask.exported for mask in form.node.outputs[1:]):
        raise ObstacleError("its mask changed with opsets 10 and 12")
    del form.outputs[1:]


# Up


@adapter({"GlobalLpPool", "LpPool"}, 2, up=True)
def whole_exponent(op: Builder, form: Form) -> None:
    if form.get("p") % 1:
        raise ObstacleError("its exponent is not a whole number")
    form.set(p=int(form.get("p")))


@adapter({"GRU"}, 3, up=True)
def respell_direction(op: Builder, form: Form) -> None:
    if form.get("direction") == "foward":
        form.set(direction="forward")


@adapter({"Concat"}, 4, up=True)
def write_concat_axis(op: Builder, form: Form) -> None:
    if not form.has("axis"):
        form.set(axis=1)


@adapter({"Cast"}, 6, up=True)
def number_the_type(op: Builder, form: Form) -> None:
    if isinstance(form.get("to"), str):
        form.set(to=TensorProto.DataType.Value(form.get("to")))


@adapter(None, 7, up=True)
def drop_legacy_attributes(op: Builder, form: Form) -> None:
    if form.has("is_test") and not form.get("is_test") and form.get("ratio") != 0:
        raise ObstacleError("it is in training mode")
    if form.op_type == "PRelu" and form.node.input(1).type.elements != 1 and form.node.input(0).rank != 2:
        raise ObstacleError("its slope is by channel")
    if form.get("broadcast") and (axis := form.get("axis")) is not None:
        # The second operand lined up from this axis on, and now does from the last one back.
        first, second = form.node.input(0).rank, form.node.input(1).rank
        if first is None or second is None:
            raise ObstacleError("it broadcasts from an axis, and the rank of an input is unknown")
        if missing := list(range(second, first - axis % first)):
            name = list(form.inputs)[1]
            form.inputs[name] = op.Unsqueeze(form.inputs[name], axes=missing)
        form.drop("axis")
    form.drop("consumed_inputs", "is_test", "output_sequence", "broadcast")


@adapter({"Upsample"}, 10, up=True)
def upsample_as_resize(op: Builder, form: Form) -> None:
    form.op_type = "Resize"
    if form.get("mode") == "bilinear":
        form.set(mode="linear")


@adapter({"Upsample", "Resize"}, 11, up=True)
def write_old_sampling(op: Builder, form: Form) -> None:
    """It sampled from the corner. The nearest pixel was the one before when enlarging, and after when shrinking."""
    form.set(coordinate_transformation_mode="asymmetric")
    roi = _NOTHING if op.opset < 13 else None
    if roi is not None:
        form.inputs["roi"] = roi
    if form.get("mode") != "nearest":
        return
    form.is_structural = False
    shrinks, enlarges = (False, True) if form.node.op == "Upsample" else _directions(op, form.node)
    if shrinks and enlarges:
        if not _may_resize_in_turn(op, form.node):
            raise ObstacleError("it may shrink one axis and enlarge another", form.node.input(0).sizes or ())
        scales, one = form.inputs["scales"], np.ones(1, np.float32)
        settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "ceil"}
        form.inputs["X"] = op.Resize(form.inputs["X"], roi, op.Min(scales, one), **settings)
        form.inputs["scales"] = op.Max(scales, one)
    form.set(nearest_mode="floor" if enlarges else "ceil")


def _directions(op: Builder, resize: Node) -> tuple[bool, bool]:
    """Whether it may shrink an axis, and whether it may enlarge one."""
    if (scales := op.graph.evaluator.probe(resize.input(1))) is not None:
        return bool((scales < 1).any()), bool((scales > 1).any())
    known = resize.input(1).symbolic
    ratios = known.ratios if known and known.ratios else [None]
    return not all(r and resize.facts.at_most(r.denominator, r.numerator) for r in ratios), True


def _may_resize_in_turn(op: Builder, resize: Node) -> bool:
    """onnxruntime copies an input whose shape stays, so the enlarging step must not round down to that."""
    scales, known = op.graph.evaluator.probe(resize.input(1)), resize.input(1).symbolic
    if scales is None:
        return bool(known and known.ratios and all(known.ratios))
    sizes = resize.input(0).sizes or (0,) * scales.size
    pairs = zip(scales.tolist(), sizes, strict=False)
    return any(scale >= 2 or (isinstance(size, int) and int(scale * size) > size) for scale, size in pairs)


@adapter({"Scatter"}, 11, up=True)
def scatter_as_scatter_elements(op: Builder, form: Form) -> None:
    form.op_type = "ScatterElements"


@adapter({"Resize"}, 13, up=True)
def omit_empty_resize_inputs(op: Builder, form: Form) -> None:
    form.drop(*(name for name, value in form.inputs.items() if name != "X" and _is_empty(value)))
    if form.get("coordinate_transformation_mode") == "tf_half_pixel_for_nn":
        if (form.get("mode"), form.get("nearest_mode")) != ("nearest", "floor"):
            raise ObstacleError("it has the mode 'tf_half_pixel_for_nn'")
        form.is_structural = False
        form.set(coordinate_transformation_mode="half_pixel", nearest_mode="round_prefer_ceil")


@adapter({"MeanVarianceNormalization"}, 13, up=True)
def write_normalized_axes(op: Builder, form: Form) -> None:
    """From 13 on, the checker infers through the op's body, and forgets the default on the way."""
    form.set(axes=form.get("axes") or _every_axis(form))


def _every_axis(form: Form) -> list[int]:
    if not (rank := form.node.input(0).rank):
        raise ObstacleError("it has no axes, and the rank of its input is unknown")
    return list(range(rank))


@adapter({"BatchNormalization"}, 14, up=True)
def normalize_for_inference(op: Builder, form: Form) -> None:
    if len(form.node.outputs) > 1:
        raise ObstacleError("it is in training mode")


@adapter({"Split"}, 18, up=True)
def count_split_outputs(op: Builder, form: Form) -> None:
    if not form.has("split"):
        form.set(num_outputs=len(form.node.proto.output))


@adapter({"ReduceLogSumExp"}, 28, up=True)
def log_sum_exp_without_overflow(op: Builder, form: Form) -> None:
    raise ObstacleError("onnxruntime runs it by its body from opset 28 on, and that overflows")


# Down


@adapter({"Gemm"}, 29, down=True)
def gemm_of_matrices(op: Builder, form: Form) -> None:
    if form.node.input(0).rank != 2:
        raise ObstacleError("its input may not be a matrix")
    if form.get("beta") == 0:  # Or a NaN in the bias would reach the result.
        form.drop("C")


@adapter({"MeanVarianceNormalization"}, 29, down=True)
def variance_of_centred_values(op: Builder, form: Form) -> None:
    raise ObstacleError("its variance is a difference of means before opset 29, and may then be negative")


@adapter({"GatherND", "ScatterND"}, 29, down=True)
def widen_indices(op: Builder, form: Form) -> None:
    if form.node.input(1).type.dtype == TensorProto.INT32:
        form.inputs["indices"] = op.Cast(form.inputs["indices"], to=TensorProto.INT64)


@adapter({"BitShift"}, 28, down=True)
def shift_out_every_bit(op: Builder, form: Form) -> None:
    """From 28 on, a shift by the type's width or more gives 0. Two shifts by half of it do so in any version."""
    x, amounts = form.node.input(0), op.graph.evaluator.probe(form.node.input(1))
    if not x.type.dtype or to_numpy(x.type.dtype).kind != "u":
        raise ObstacleError("its input may be signed")
    width = dtype_bits(x.type.dtype)
    if amounts is not None and (amounts < width).all():
        return
    form.is_structural = False
    power = width.bit_length() - 1
    is_too_far = op.Cast(op.BitShift(form.inputs["Y"], like(x, power), direction="RIGHT"), to=TensorProto.BOOL)
    half = op.BitShift(op.Cast(is_too_far, to=x.type.dtype), like(x, power - 1), direction="LEFT")
    form.inputs["X"] = op.BitShift(op.BitShift(x, half, direction="RIGHT"), half, direction="RIGHT")


@adapter({"Mod"}, 28, down=True)
def floored_mod_of_integers(op: Builder, form: Form) -> None:
    dtype = form.node.output.type.dtype
    if not form.get("fmod") and not (dtype and to_numpy(dtype).kind in "iu"):
        raise ObstacleError("it has fmod=0 on floats")


@adapter({"Cast", "CastLike", "QuantizeLinear"}, 24, down=True)
@adapter({"Cast", "CastLike", "QuantizeLinear"}, 19, down=True)
def drop_float8_settings(op: Builder, form: Form) -> None:
    """Each matters only for types that the target lacks too."""
    form.drop("round_mode", *["saturate"] * (op.opset < 19))


@adapter(ops.QUANTIZING, 23, down=True)
@adapter(ops.QUANTIZING, 21, down=True)
def imply_quantized_type(op: Builder, form: Form) -> None:
    dtype, scale = form.node.output.type.dtype, form.node.input(1)
    if form.op_type == "DequantizeLinear":
        form.drop(*["output_dtype"] * (dtype == scale.type.dtype))
    elif op.opset < 21 and form.get("output_dtype"):
        if "y_zero_point" not in form.inputs:
            if scale.type.static is None:
                raise ObstacleError("it has an output_dtype, and its scale has no fixed shape", scale.sizes or ())
            form.inputs["y_zero_point"] = np.zeros(scale.type.static, to_numpy(dtype))
        form.drop("output_dtype")


@adapter({"AveragePool"}, 19, down=True)
@adapter({"LpPool"}, 18, down=True)
@adapter({"MaxPool"}, 10, down=True)
def drop_unit_dilations(op: Builder, form: Form) -> None:
    if set(form.get("dilations") or ()) == {1}:
        form.drop("dilations")


@adapter({"Pad"}, 19, down=True)
def pad_without_wrapping(op: Builder, form: Form) -> None:
    if form.get("mode") == "wrap":
        raise ObstacleError("it has mode='wrap'")


@adapter({"Resize"}, 19, down=True)
def resize_without_symmetry(op: Builder, form: Form) -> None:
    """The symmetric mode makes up for a length that was rounded."""
    if form.get("coordinate_transformation_mode") == "half_pixel_symmetric":
        if "sizes" not in form.inputs and not all(scale == math.floor(scale) for scale in form.get("scales")):
            raise ObstacleError("it has the mode 'half_pixel_symmetric'")
        form.is_structural = False
        form.set(coordinate_transformation_mode="half_pixel")


@adapter({"Resize"}, 18, down=True)
def stretch_only(op: Builder, form: Form) -> None:
    if "sizes" not in form.inputs:
        form.drop("keep_aspect_ratio_policy")
    elif form.get("keep_aspect_ratio_policy") != "stretch":
        form.get("sizes")
        raise ObstacleError("it keeps the aspect ratio", form.node.input(0).sizes or ())


@adapter({"ScatterElements", "ScatterND"}, 29, down=True)
@adapter({"ScatterElements", "ScatterND"}, 18, down=True)
def scatter_by_older_reductions(op: Builder, form: Form) -> None:
    if form.get("reduction") not in ("none", "add", "mul", *("max", "min") * (op.opset >= 18)):
        raise ObstacleError(f"it has reduction={form.get('reduction')!r}")


@adapter(ops.REDUCING - {"ReduceSum"}, 18, down=True)
@adapter({"ReduceSum"}, 13, down=True)
def reduce_given_axes(op: Builder, form: Form) -> None:
    if _is_empty(form.inputs.get("axes")):
        form.drop("axes")
    elif form.get("axes") is not None:
        form.drop("noop_with_empty_axes")


@adapter({"Split"}, 18, down=True)
def split_by_sizes(op: Builder, form: Form) -> None:
    """Without sizes, an older Split needs a length that divides evenly."""
    count, sizes = form.get("num_outputs"), form.node.input(0).sizes
    if not count or sizes is None:
        return
    length = sizes[form.get("axis")]
    if form.node.facts.are_equal(length % count, 0):
        form.drop("num_outputs")
    elif isinstance(length, int):
        form.drop("num_outputs")
        form.inputs["split"] = np.diff(np.minimum(np.arange(count + 1, dtype=np.int64) * -(-length // count), length))


@adapter({"Reshape"}, 14, down=True)
def drop_allowzero(op: Builder, form: Form) -> None:
    if form.get("allowzero"):
        nonzero, edit = risk_of(op.context, form.node)
        if edit or 0 in (form.node.input(0).sizes or ()):
            raise ObstacleError("its input may well be empty")
        op.assume_nonzero(nonzero)
    form.drop("allowzero")


@adapter(ops.QUANTIZING, 13, down=True)
def quantize_by_tensor(op: Builder, form: Form) -> None:
    if form.node.input(1).type.elements != 1:
        raise ObstacleError("it has a scale for each channel")
    form.drop("axis")
    for name, value in list(form.inputs.items())[1:]:
        if isinstance(value, Value) and value.rank:
            content = op.graph.evaluator.probe(value)
            form.inputs[name] = op.Reshape(value, np.zeros(0, np.int64)) if content is None else content.reshape(())


@adapter({"Resize"}, 13, down=True)
def give_empty_resize_inputs(op: Builder, form: Form) -> None:
    form.inputs = {"roi": _NOTHING, "scales": _NOTHING, **form.inputs}


@adapter({"Dropout"}, 12, down=True)
def drop_out_for_inference(op: Builder, form: Form) -> None:
    if np.any(form.get("training_mode")):
        raise ObstacleError("it is in training mode")
    form.drop("training_mode", "ratio", "seed")


@adapter({"If"}, 11, down=True)
def branch_to_one_shape(op: Builder, form: Form) -> None:
    def differ(one: Value, other: Value) -> bool:
        if one.sizes is None or other.sizes is None:
            return False
        return one.rank != other.rank or any(map(form.node.facts.differ, one.sizes, other.sizes))

    results = ([op.graph.values[value.name] for value in body.output] for body in scopes.bodies(form.node.proto))
    if any(map(differ, *results)):
        raise ObstacleError("its branches give different shapes")


@adapter({"ScatterElements"}, 11, down=True)
def scatter_elements_as_scatter(op: Builder, form: Form) -> None:
    form.op_type = "Scatter"


@adapter({"Gemm"}, 11, down=True)
def give_zero_bias(op: Builder, form: Form) -> None:
    form.inputs.setdefault("C", np.zeros(1, to_numpy(form.node.output.type.dtype or TensorProto.FLOAT)))


@adapter({"Resize"}, 11, down=True)
def resize_from_the_corner(op: Builder, form: Form) -> None:
    is_floor = (
        form.get("mode") == "nearest" and form.get("nearest_mode") == "floor" and min(form.get("scales") or [0]) >= 1
    )
    if form.get("coordinate_transformation_mode") != "asymmetric" or not (is_floor or form.get("mode") == "linear"):
        raise ObstacleError("it samples in a way that came with opset 11")
    form.is_structural = False
    form.drop("roi", "coordinate_transformation_mode", "nearest_mode", "cubic_coeff_a")


@adapter({"Resize"}, 10, down=True)
def resize_as_upsample(op: Builder, form: Form) -> None:
    if min(form.get("scales")) < 1:
        raise ObstacleError("it shrinks its input")
    form.op_type = "Upsample"


@adapter({"Slice"}, 10, down=True)
def drop_unit_steps(op: Builder, form: Form) -> None:
    if set(form.get("steps") or ()) == {1}:
        form.drop("steps")


@adapter({"BatchNormalization"}, 9, down=True)
def normalize_with_a_channel_axis(op: Builder, form: Form) -> None:
    if form.node.input(0).rank == 1:
        raise ObstacleError("its input has one axis")


@adapter(ops.VARIADIC, ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS, below=True)
def spread_operands(op: Builder, form: Form) -> None:
    """These did not broadcast, and Expand came with the same opset. Taking away zeros changes no bit."""
    node, first = form.node, next(iter(form.inputs))
    shapes = [value.sizes for value in node.reads]
    is_alike = node.facts.are_equal
    if form.source < ops.FIRST_OPSET_THAT_ALWAYS_BROADCASTS:  # There, free sizes can be taken to agree.
        shapes = [tuple(int(size == 1) for size in shape) for shape in shapes if shape is not None]

    def are_alike(one: Sequence[Size] | None, other: Sequence[Size] | None) -> bool:
        return one is not None and other is not None and len(one) == len(other) and all(map(is_alike, one, other))

    if all(are_alike(shapes[0], shape) for shape in shapes[1:]):
        return
    form.is_structural = False
    whole = [value for value in node.reads if are_alike(value.sizes, node.output.sizes)]
    # Nothing is less than itself, not even NaN.
    flags = reduce(op.Or, [op.Less(value, value) for value in whole[:1] or node.reads])
    zeros = op.Cast(flags, to=node.output.type.dtype or TensorProto.FLOAT)
    form.inputs[first], *form.further = (value if value in whole else op.Sub(value, zeros) for value in node.inputs)


def _is_empty(operand: object) -> bool:
    return isinstance(operand, Value) and operand.type.elements == 0
