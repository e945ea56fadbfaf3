"""Each op in terms of others: the rule that is named must be the one that does the work."""

import onnx
import pytest

from onnxsim_guard import GuardError, simplify_safe
from scripts.converters.op_models import op_model
from tests.helpers import assert_close, ops, run

# The options, the rule, and a model as scripts/converters/op_forms.py writes one.
# fmt: off
CASES = [
    ("Abs", "spell_out_function", "Abs(a)"),
    ("Ceil", "spell_out_function", "Ceil(a)"),
    ("Floor", "spell_out_function", "Floor(a)"),
    ("HardSwish", "spell_out_function", "HardSwish(a)"),
    ("Neg", "spell_out_function", "t = Tanh(a); y = Neg(t)"),
    ("Reciprocal", "spell_out_function", "Reciprocal(unit)"),
    ("Relu", "spell_out_function", "Relu(a)"),
    ("Sigmoid", "spell_out_function", "Sigmoid(a)"),
    ("Softplus", "spell_out_function", "Softplus(a)"),
    ("Softsign", "spell_out_function", "Softsign(a)"),
    ("Sqrt", "spell_out_function", "Sqrt(unit)"),
    ("Tan", "spell_out_function", "Tan(unit)"),
    ("Tanh", "spell_out_function", "Tanh(a)"),
    ("Shrink", "inline_definition", "Shrink(a)"),
    ("Selu Where", "spell_out_elu", "Selu(a)"),
    ("Softmax", "spell_out_softmax", "@11 Softmax <axis = 2> (a)"),
    ("LogSoftmax", "spell_out_softmax", "LogSoftmax(a)"),
    ("HardSigmoid", "spell_out_hard_sigmoid", "HardSigmoid <alpha = 0.25> (a)"),
    ("LeakyRelu", "spell_out_leaky_relu", "LeakyRelu <alpha = 0.3> (a)"),
    ("PRelu", "spell_out_leaky_relu", "PRelu(a, W(8, 1, 1))"),
    ("Clip", "clip_by_extremes", "Clip(a, {-1}, {0.5})"),
    ("Min", "bound_by_clip", "Min(a, {0.5})"),
    ("Mean", "combine_in_pairs", "Mean(a, b, unit)"),
    ("Sub", "subtract_by_adding", "Sub(a, b)"),
    ("Div", "divide_by_reciprocal", "Div(a, unit)"),
    ("Pow", "power_by_products", "Pow(a, {3})"),
    ("Pow", "power_by_products", "Pow(unit, {-0.5})"),
    ("CastLike", "cast_to_known_type", "CastLike(ids, a)"),
    ("Gemm", "gemm_as_matmul", "Gemm <transA = 1, alpha = 0.5, beta = 2.0> (matrix, W(12, 8), W(8))"),
    ("MatMul", "matmul_as_gemm", "MatMul(tokens, W(16, 8))"),
    ("ReduceL2", "reduce_by_sum", "ReduceL2 <axes = [1, 3]> (a)"),
    ("ReduceMean", "reduce_by_sum", "ReduceMean <axes = [-1]> (a)"),
    ("ReduceSum", "sum_by_mean", "ReduceSum(a, [1])"),
    ("ReduceMin", "reduce_by_opposite", "ReduceMin <axes = [1]> (a)"),
    ("CumSum", "running_sum_by_product", "CumSum <reverse = 1, exclusive = 1> (a, [[1]])"),
    ("OneHot", "one_hot_by_gather", "i = Sub(ids, [8]); y = OneHot(i, [[6]], {2, 5})"),
    ("IsInf", "compare_with_infinity", "q = Div(a, whole); y = IsInf <detect_negative = 0> (q)"),
    ("IsNaN", "compare_with_itself", "q = Log(a); y = IsNaN(q)"),
    ("Less", "mirror_comparison", "Less(a, b)"),
    ("GatherND", "gather_rows", "GatherND(a, pairs)"),
    ("GatherND", "gather_by_flat_index", "i = Mod(ids, [1]); j = Reshape(i, [6, 2]); k = Sub(j, [0, 3]); y = GatherND(a, k)"),
    ("GatherElements", "gather_elements_by_gather", "GatherElements <axis = 3> (a, places)"),
    ("Gather", "gather_by_list", "Gather <axis = 2> (tokens, table)"),
    ("Gather", "gather_by_slices", "Gather <axis = 2> (tokens, [5, 6, 0, 0, 9])"),
    ("Gather Slice", "gather_by_product", "Gather <axis = 1> (tokens, [5, 0, 0, 9])"),
    ("Slice", "slice_by_gather", "Slice(a, [-1], [-99], [3], [-3])"),
    ("Split", "split_into_slices", "!p, q = Split <axis = 1> (a, [3, 5]); y = Concat <axis = 1> (q, p)"),
    ("ScatterND", "scatter_by_joining", "u = Slice(b, [0], [3], [1]); y = ScatterND(a, pairs, u)"),
    ("ScatterElements", "scatter_by_joining", "ScatterElements <axis = 1> (vector, spots, first_three)"),
    ("Unsqueeze", "reshape_plainly", "Unsqueeze(tokens, [1])"),
    ("Expand", "expand_by_tile", "Expand(by_channel, [1, 8, 6, 10])"),
    ("Tile", "repeat_by_concat", "Tile(a, [1, 1, 2, 3])"),
    ("Expand Tile Concat", "expand_by_product", "Expand(by_channel, [1, 8, 6, 10])"),
    ("DepthToSpace", "move_blocks_by_transpose", "DepthToSpace <blocksize = 2> (a)"),
    ("DepthToSpace", "move_blocks_by_transpose", 'DepthToSpace <blocksize = 2, mode = "CRD"> (a)'),
    ("SpaceToDepth", "move_blocks_by_transpose", "SpaceToDepth <blocksize = 2> (a)"),
    ("Pad", "crop_by_slice", "Pad(a, [0, 0, -1, 2, 0, 0, 0, -2])"),
    ("Pad", "pad_by_copies", 'Pad <mode = "reflect"> (a, [0, 0, 1, 2, 0, 0, 2, 1])'),
    ("Pad", "pad_by_copies", "Pad(a, [0, 0, 1, 2, 0, 0, 2, 1], {3})"),
    ("GlobalMaxPool", "pool_by_reducing", "GlobalMaxPool(a)"),
    ("InstanceNormalization", "decompose_instance_norm", "InstanceNormalization(a, W(8), W(8))"),
    ("BatchNormalization", "decompose_batch_norm", "t = Tanh(a); y = BatchNormalization(t, W(8), W(8), W(8), {1, 2, 3, 4, 5, 6, 7, 8})"),
    ("LpNormalization", "decompose_lp_norm", "r = Relu(whole); y = LpNormalization <axis = 2> (r)"),
    ("Resize", "resize_axis_by_axis", 'Resize <mode = "cubic"> (a, , , [1, 8, 9, 15])'),
    ("Resize", "resize_axis_by_axis", "Resize(a, , {1, 1, 2, 1.5})"),
    ("QuantizeLinear", "round_in_floats", "q = QuantizeLinear(a, {0.01}, middle); y = DequantizeLinear(q, {0.01}, middle)"),
]
FOR_TOOLS = [
    ("opencv", "write_out_defaults", "Resize(a, , {1, 1, 2, 2})"),
    ("opencv", "write_out_pads", 'Conv <strides = [2, 2], auto_pad = "SAME_UPPER"> (a, W(4, 8, 3, 3))'),
    ("opencv", "pad_apart", "AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1], count_include_pad = 1> (a)"),
    ("opencv", "slide_in_two_axes", "ConvTranspose <kernel_shape = [4], strides = [2]> (tokens, W(12, 4, 4))"),
    ("opencv", "broadcast_by_expand", "Add(a, by_channel)"),
    ("opencv", "multiply_vector_as_matrix", "MatMul(tokens, W(16))"),
    ("opencv", "multiply_transposed", "t = Reshape(a, [1, 8, 10, 6]); p = MatMul(plane, t); u = Tanh(t); q = MatMul(plane, u); y = Sub(p, q)"),
    ("ncnn", "leave_out_defaults", "Gather <axis = 0> (W(16, 8), ids)"),
    ("ncnn", "write_out_bias", "LayerNormalization(tokens, W(16))"),
    ("ncnn", "slice_axis_by_axis", "Slice(a, [1, 0], [99, 99], [2, 3], [2, 2])"),
    ("ncnn", "stride_by_reshape", "Slice(a, [0], [99], [3], [3])"),
    ("ncnn", "concat_behind_first_axis", "t = Tanh(vector); y = Concat <axis = 0> (t, vector)"),
    ("ncnn", "reduce_axis_by_axis", "ReduceMax <axes = [1, 3]> (a)"),
    ("mnn", "name_every_result", "h = LSTM <hidden_size = 5> (steps, W(1, 20, 16), W(1, 20, 5)); y = Squeeze(h, [1])"),
]
# fmt: on


def assert_lowered(line, rule, **options):
    sample = op_model(line)

    result = simplify_safe(sample.model, **options)

    onnx.checker.check_model(result.model, full_check=True)
    assert rule in {entry.rule for entry in result.report.legalized}
    assert not result.report.illegal
    assert_close([sample.expected], run(result.model, sample.feed))
    return result.model


@pytest.mark.parametrize(("names", "rule", "line"), CASES)
def test_op_is_spelt_in_others(names, rule, line):
    assert set(names.split()).isdisjoint(ops(assert_lowered(line, rule, without=names.split())))


@pytest.mark.parametrize(("tool", "rule", "line"), FOR_TOOLS)
def test_form_that_a_tool_refuses_is_respelt(tool, rule, line):
    assert_lowered(line, rule, target=tool)


def test_formula_that_loses_small_results_is_not_put_before_a_logarithm():
    with pytest.raises(GuardError, match="1 Softplus"):
        simplify_safe(op_model("s = Softplus(a); y = Log(s)").model, without="Softplus")
