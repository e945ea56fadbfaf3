"""The generators: one for each of onnxsim's default passes, and some for exact arithmetic. A seed picks by position."""

from scripts.fuzz.patterns import arithmetic, control, layers, layout, steps, transformer

BY_PASS = {
    "nop": arithmetic.identities,
    "eliminate_common_subexpression": arithmetic.twin_nodes,
    "eliminate_consecutive_idempotent_ops": arithmetic.repeated_op,
    "eliminate_deadend": arithmetic.unused_values,
    "eliminate_duplicate_initializer": arithmetic.twin_constants,
    "eliminate_identity": arithmetic.identities,
    "eliminate_if_with_const_cond": control.constant_if,
    "eliminate_loop_with_const_trip_count": control.counted_loop,
    "eliminate_nop_cast": arithmetic.casts,
    "eliminate_nop_concat": layout.concats,
    "eliminate_nop_dropout": arithmetic.dropout,
    "eliminate_nop_expand": layout.expand,
    "eliminate_nop_flatten": layout.flatten,
    "eliminate_nop_monotone_argmax": arithmetic.argmax_of_monotone,
    "eliminate_nop_pad": layout.pad,
    "eliminate_nop_reduce": arithmetic.reduction_of_one,
    "eliminate_nop_reshape": layout.one_reshape,
    "eliminate_nop_softmax": arithmetic.softmax_of_one,
    "eliminate_nop_split": layout.split,
    "eliminate_nop_transpose": layout.one_transpose,
    "eliminate_nop_with_unit": arithmetic.op_with_unit,
    "eliminate_optional_get_element": control.optional_element,
    "eliminate_optional_has_element": control.optional_presence,
    "eliminate_reshape_around_elementwise": layout.reshapes_around_elementwise,
    "eliminate_reshape_family_on_constant": layout.reshaped_constant,
    "eliminate_sequence_at_construct": control.sequence_at,
    "eliminate_sequence_length_construct": control.sequence_length,
    "eliminate_shape_gather": layout.gather_from_shape,
    "eliminate_shape_op": layout.shape_of,
    "eliminate_slice_after_shape": layout.slice_of_shape,
    "eliminate_unused_initializer": arithmetic.unused_values,
    "extract_constant_to_initializer": arithmetic.constant_node,
    "fuse_add_bias_into_conv": layers.conv_then_add,
    "fuse_attention": transformer.attention,
    "fuse_bn_into_conv": layers.conv_then_batch_norm,
    "fuse_concat_into_reshape": layout.reshape_to_concat,
    "fuse_consecutive_concats": layout.concats,
    "fuse_consecutive_log_softmax": arithmetic.log_of_softmax,
    "fuse_consecutive_mul": arithmetic.multiplications,
    "fuse_consecutive_reduce": arithmetic.reductions,
    "fuse_consecutive_reduce_unsqueeze": arithmetic.reduction_then_unsqueeze,
    "fuse_consecutive_reshapes": layout.reshapes,
    "fuse_consecutive_slices": layout.slices,
    "fuse_consecutive_squeeze_unsqueeze": layout.squeeze_and_unsqueeze,
    "fuse_consecutive_squeezes": layout.squeezes,
    "fuse_consecutive_transposes": layout.transposes,
    "fuse_consecutive_unsqueezes": layout.unsqueezes,
    "fuse_gelu": transformer.gelu,
    "fuse_gqa": transformer.grouped_attention,
    "fuse_layer_norm": transformer.layer_norm,
    "fuse_lp_normalization": transformer.lp_norm,
    "fuse_matmul_add_bias_into_gemm": layers.matmul_then_add,
    "fuse_matmul_add_bias_into_gemm_batched": layers.batched_matmul_then_add,
    "fuse_mul_into_conv": layers.conv_then_mul,
    "fuse_pad_into_conv": layers.pad_then_conv,
    "fuse_pad_into_pool": layers.pad_then_pool,
    "fuse_preceding_mul_into_conv": layers.mul_then_conv,
    "fuse_qkv": layers.three_projections,
    "fuse_reshape_family": layout.reshape_family,
    "fuse_rms_norm": transformer.rms_norm,
    "fuse_rope": transformer.rotary_embedding,
    "fuse_split_gather_concat": layout.gathers_of_split_indices,
    "fuse_transpose_into_gemm": layers.transpose_then_gemm,
    "rewrite_arg_reduce_select_last_index": arithmetic.argmax_of_last_index,
    "rewrite_bool_where": arithmetic.where_of_bools,
    "rewrite_where": arithmetic.where,
}

# These aim at the guard's own rules.
BEFORE_STEPS = {
    f"{exact.__name__}_before_a_step": steps.before_a_step(exact)
    for exact in (steps.filters, steps.votes, steps.means, steps.ramps)
}
# One graph in five is of those.
TURNS = [*BY_PASS, *list(BEFORE_STEPS) * 4]
GENERATORS = BY_PASS | BEFORE_STEPS

# Their generators still run, in case another version of onnxsim or onnxruntime differs.
NEVER_FIRE = {
    "nop": "it does nothing",
    "eliminate_shape_gather": "onnxsim lists it, but does not run it",
    "extract_constant_to_initializer": "onnxsim lists it, but does not run it",
    "rewrite_bool_where": "onnxruntime cannot run its pattern",
}
