"""The small models that docs/recipes.md shows.

`python -m models.recipes` writes them into the current folder.
"""

import numpy as np
import onnx

from models.cases import parse, random


def detector():
    """Two heads, and the decoding that an NPU cannot take."""
    return parse(
        """detector (float[batch, 3, height, width] image) => (float[batch, 6, boxes] detections) {
            c1 = Conv <strides = [4, 4], pads = [1, 1, 1, 1]> (image, stem)  fine = HardSwish(c1)
            c2 = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (fine, down)  coarse = HardSwish(c2)
            head_4 = Conv(fine, fine_head)  head_8 = Conv(coarse, coarse_head)
            flat_4 = Reshape(head_4, flat)  flat_8 = Reshape(head_8, flat)
            all = Concat <axis = 2> (flat_4, flat_8)  detections = Sigmoid(all) }""",
        opset=18,
        stem=random(64, 3, 3, 3, scale=0.2),
        down=random(128, 64, 3, 3, scale=0.05),
        fine_head=random(6, 64, 1, 1, scale=0.1),
        coarse_head=random(6, 128, 1, 1, scale=0.1),
        flat=[0, 6, -1],
    )


def decoder():
    """One attention layer, whose cache is used from the second step on."""
    return parse(
        """decoder (float[batch, sequence, 32] x, float[batch, past, 32] cache, bool use_cache)
                => (float[batch, sequence, 32] y, float[batch, total, 32] new_cache) {
            keys = MatMul(x, projection)
            new_cache = If(use_cache) <
                then_branch = later () => (float[batch, ?, 32] joined) { joined = Concat <axis = 1> (cache, keys) },
                else_branch = first () => (float[batch, ?, 32] alone) { alone = Identity(keys) }>
            turned = Transpose <perm = [0, 2, 1]> (new_cache)  scores = MatMul(x, turned)
            shares = Softmax(scores)  y = MatMul(shares, new_cache) }""",
        projection=random(32, 32, scale=0.2),
    )


def classifier():
    """Exported for one image: the class token and both Reshapes have a 1 for the batch."""
    return parse(
        """classifier (float[1, 3, 32, 32] image) => (float[1, 10] scores) {
            patches = Conv <strides = [8, 8]> (image, stem)  flat = Reshape(patches, by_patch)
            tokens = Concat <axis = 2> (token, flat)  active = Relu(tokens)
            row = Reshape(active, one_row)  scores = Gemm(row, head) }""",
        stem=random(8, 3, 8, 8, scale=0.1),
        token=random(1, 8, 1),
        head=random(136, 10, scale=0.1),
        by_patch=[1, 8, 16],
        one_row=[1, 136],
    )


def bloated():
    """A causal mask that an exporter has already folded."""
    return parse(
        """bloated (float[1024, 64] x) => (float[1024, 1024] y) {
            ["project"] scores = MatMul(x, weight)  ["hide_future"] y = Add(scores, mask) }""",
        weight=random(64, 1024),
        mask=np.triu(np.full((1024, 1024), -np.inf, np.float32), 1),
    )


def encoder(activation="Relu"):
    """Its second product passes 65504, as one in T5 does."""
    return parse(
        f"""encoder (float[tokens, 64] x) => (float[tokens, 64] y) {{
            ["up"] wide = MatMul(x, w_up)  ["activate"] active = {activation}(wide)
            ["down"] update = MatMul(active, w_down)
            ["residual"] sum = Add(x, update)  ["norm"] y = LayerNormalization(sum, gain) }}""",
        w_up=random(64, 256, scale=40),
        w_down=random(256, 64, scale=40),
        gain=random(64),
    )


def attention():
    """As PyTorch exports one: a mask of bools, read through a stored index, and a guard against NaN."""
    return parse(
        """attention (float[1, 6, 16] x, int64[1, 6] mask) => (float[1, 6, 16] y) <float zero = {0}> {
            given = Cast <to = 9> (mask)  row = GatherND(given, places)  seen = And(causal, row)
            bias = Where(seen, zero, least)
            q = MatMul(x, w_q)  k = MatMul(x, w_k)
            turned = Transpose <perm = [0, 2, 1]> (k)  scores = MatMul(q, turned)
            masked = Add(scores, bias)  shares = Softmax <axis = -1> (masked)
            bad = IsNaN(shares)  safe = Where(bad, zero, shares)  y = MatMul(safe, x) }""",
        opset=18,
        places=np.stack(np.indices((1, 6)), -1)[None].astype(np.int64),
        causal=np.tril(np.ones((1, 6, 6), bool)),
        least=np.finfo(np.float32).min,
        w_q=random(16, 16, scale=0.3),
        w_k=random(16, 16, seed=1, scale=0.3),
    )


def edited():
    return encoder("Abs")


def write_all():
    for build in (detector, decoder, classifier, bloated, encoder, edited, attention):
        onnx.save(build(), f"{build.__name__}.onnx")


if __name__ == "__main__":
    write_all()
