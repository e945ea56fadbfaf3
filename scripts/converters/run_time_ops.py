"""Models that apply one op to an activation, to find the ops that a tool lacks."""

import numpy as np

from models.cases import random
from scripts.converters.samples import between_convolutions

SIZES = CHANNELS, HEIGHT, WIDTH = 8, 6, 10
_FEATURES = f"float[1, {CHANNELS}, {HEIGHT}, {WIDTH}]"
_PAIR = "other = Tanh(features)  pair = SequenceConstruct(features, other)"
_TURN = f"b (int64 turn, bool on, {_FEATURES} state) => (bool again, {_FEATURES} next)"

# The ops that each sample tries, its opset, and the nodes that make `mixed` from `features`.
SAMPLES = [
    (
        "If",
        17,
        f"""peak = ReduceMax <keepdims = 0> (features)  flag = Greater(peak, filler)
        mixed = If(flag) <then_branch = t () => ({_FEATURES} a) {{ a = Tanh(features) }},
            else_branch = e () => ({_FEATURES} b) {{ b = Sigmoid(features) }}>""",
    ),
    ("Loop", 17, f"mixed = Loop(three, yes, features) <body = {_TURN} {{ again = Identity(on)  next = Tanh(state) }}>"),
    (
        "Scan",
        17,
        """start = ReduceMean <axes = [2], keepdims = 0> (features)
        last, mixed = Scan(start, features) <num_scan_inputs = 1, scan_input_axes = [2], scan_output_axes = [2],
            body = b (float[1, 8, 10] sum, float[1, 8, 10] row) => (float[1, 8, 10] next, float[1, 8, 10] out) {
                next = Add(sum, row)  out = Tanh(next) }>""",
    ),
    ("SequenceConstruct SequenceAt", 17, f"{_PAIR}  mixed = SequenceAt(pair, one)"),
    (
        "SplitToSequence SequenceAt",
        17,
        """parts = SplitToSequence <axis = 1> (features, halves)  a = SequenceAt(parts, zero)
        b = SequenceAt(parts, one)  mixed = Concat <axis = 1> (b, a)""",
    ),
    (
        "SplitToSequence ConcatFromSequence",
        17,
        "parts = SplitToSequence <axis = 1> (features, halves)  mixed = ConcatFromSequence <axis = 1> (parts)",
    ),
    (
        "SequenceEmpty SequenceInsert",
        17,
        "none = SequenceEmpty()  some = SequenceInsert(none, features)  mixed = SequenceAt(some, zero)",
    ),
    (
        "SequenceInsert",
        17,
        f"{_PAIR}  a = Abs(features)  more = SequenceInsert(pair, a)  mixed = SequenceAt(more, two)",
    ),
    (
        "ConcatFromSequence",
        17,
        f"{_PAIR}  both = ConcatFromSequence <axis = 1> (pair)  a, b = Split <axis = 1> (both)  mixed = Sub(a, b)",
    ),
    ("SequenceErase", 17, f"{_PAIR}  rest = SequenceErase(pair, zero)  mixed = SequenceAt(rest, zero)"),
    (
        "SequenceLength",
        17,
        f"{_PAIR}  count = SequenceLength(pair)  factor = Cast <to = 1> (count)  mixed = Mul(other, factor)",
    ),
    (
        "SequenceMap",
        17,
        f"""{_PAIR}  mapped = SequenceMap(pair) <body = b ({_FEATURES} a) => ({_FEATURES} b) {{ b = Abs(a) }}>
        mixed = SequenceAt(mapped, one)""",
    ),
    ("HardSigmoid", 17, "mixed = HardSigmoid <alpha = 0.25> (features)"),
    ("HardSwish", 17, "mixed = HardSwish(features)"),
    ("Gelu", 20, "mixed = Gelu(features)"),
    ("Mish", 18, "mixed = Mish(features)"),
    ("LayerNormalization", 17, "mixed = LayerNormalization <axis = -1> (features, row_scale, row_shift)"),
    ("RMSNormalization", 23, "mixed = RMSNormalization <axis = -1> (features, row_scale)"),
    ("GroupNormalization", 21, "mixed = GroupNormalization <num_groups = 2> (features, scale, shift)"),
    ("LpNormalization", 17, "mixed = LpNormalization <axis = 1, p = 2> (features)"),
    ("Attention", 23, "keys = Tanh(features)  values = Sigmoid(features)  mixed = Attention(features, keys, values)"),
    ("RotaryEmbedding", 23, "mixed = RotaryEmbedding(features, cosines, sines)"),
    ("Trilu", 17, "mixed = Trilu(features)"),
    (
        "Gemm",
        17,
        """flat = Flatten(features)  product = Gemm <transB = 1> (flat, matrix, bias)
        mixed = Reshape(product, whole)""",
    ),
]


def models():
    """By the ops that each tries."""
    angles, elements = random(1, HEIGHT, WIDTH // 2), CHANNELS * HEIGHT * WIDTH
    weights = {
        "zero": 0,
        "one": 1,
        "two": 2,
        "three": 3,
        "yes": True,
        "halves": [4, 4],
        "whole": [1, *SIZES],
        "row_scale": random(WIDTH),
        "row_shift": random(WIDTH, seed=1),
        "scale": random(CHANNELS),
        "shift": random(CHANNELS, seed=1),
        "cosines": np.cos(angles),
        "sines": np.sin(angles),
        "matrix": random(elements, elements, scale=0.1),
        "bias": random(elements),
    }
    found = {}
    for ops, opset, nodes in SAMPLES:
        model = found[ops] = between_convolutions(nodes, SIZES, **weights)
        model.opset_import[0].version, model.ir_version = opset, 8 if opset <= 18 else 10
    return found
