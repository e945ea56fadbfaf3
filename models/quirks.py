"""A small model for each bug in onnxsim_guard/legality/quirks.py. Each fails in its tools, though they take its ops."""

import numpy as np

from models.cases import parse, random

_NUMBERS = {name: np.float32(number) for name, number in (("root", 2**0.5), ("one", 1), ("half", 0.5))}


def _gelu(products):
    return parse(
        f"""g (float[1, 6, 8] x) => (float[1, 6, 8] y) {{
            a = MatMul(x, w)  scaled = Div(a, root)  erf = Erf(scaled)  step = Add(erf, one)  {products} }}""",
        w=random(8, 8),
        **_NUMBERS,
    )


def halved_erf_step():
    return _gelu("share = Mul(half, step)  y = Mul(a, share)")


def unsaved_gelu():
    return _gelu("double = Mul(a, step)  y = Mul(double, half)")


def hard_sigmoid_gate():
    return parse(
        """g (float[1, 3, 8, 8] x) => (float[1, 8, 6, 6] y) {
            a = Conv <kernel_shape = [3, 3]> (x, first)  pooled = GlobalAveragePool(a)
            e = Conv <kernel_shape = [1, 1]> (pooled, second)
            gate = HardSigmoid <alpha = 0.16666667, beta = 0.5> (e)  y = Mul(a, gate) }""",
        first=random(8, 3, 3, 3),
        second=random(8, 8, 1, 1),
    )


def joined_projections():
    return parse(
        """g (float[1, 8, 32] x) => (float[1, 8, 32] y)
            <int64[3] thirds = {32, 32, 32}, int64[4] heads = {1, 8, -1, 8}, int64[3] joined = {1, 8, -1}> {
            all = MatMul(x, w)  q, k, v = Split <axis = -1> (all, thirds)
            qh = Reshape(q, heads)  kh = Reshape(k, heads)  vh = Reshape(v, heads)
            qt = Transpose <perm = [0, 2, 1, 3]> (qh)  kt = Transpose <perm = [0, 2, 3, 1]> (kh)
            vt = Transpose <perm = [0, 2, 1, 3]> (vh)
            scores = MatMul(qt, kt)  shares = Softmax <axis = -1> (scores)  mixed = MatMul(shares, vt)
            back = Transpose <perm = [0, 2, 1, 3]> (mixed)  y = Reshape(back, joined) }""",
        w=random(32, 96, scale=0.1),
    )


def lost_batch():
    return parse(
        """g (float[1, 12, 8] x) => (float[1, 12, 8] y)
            <int64[3] rows = {4, 3, 8}, int64[5] five = {1, 4, 3, 2, 4}, int64[3] back = {1, 12, 8}> {
            a = LayerNormalization <axis = -1> (x, scale, scale)  b = Reshape(a, rows)  c = Softmax <axis = 0> (b)
            d = Reshape(c, five)  e = Add(d, mask)  f = Softmax <axis = -1> (e)  y = Reshape(f, back) }""",
        scale=random(8),
        mask=random(1, 4, 1, 2, 4),
    )


def unsqueezed_steps():
    return parse(
        """g (float[1, 6, 4] x) => (float[1, 6, 5] y) <int64[3] batch_first = {1, 6, 5}> {
            steps = Transpose <perm = [1, 0, 2]> (x)  h = LSTM <hidden_size = 5> (steps, w, r, b)
            y = Reshape(h, batch_first) }""",
        w=random(1, 20, 4),
        r=random(1, 20, 5),
        b=random(1, 40),
    )


# Each has the versions that show it.
QUIRK_MODELS = {
    "halved_erf_step": (halved_erf_step, ("opencv4", "opencv5")),
    "hard_sigmoid_gate": (hard_sigmoid_gate, ("opencv4", "opencv5")),
    "joined_projections": (joined_projections, ("rknn",)),
    "lost_batch": (lost_batch, ("ncnn",)),
    "unsqueezed_steps": (unsqueezed_steps, ("ncnn",)),
    "unsaved_gelu": (unsaved_gelu, ("tract",)),
}
