"""Small models that a plain constant folder blows up, one for each cause, in ONNX's text syntax."""

import numpy as np

from models.text import parse_model
from onnxsim_guard.ir.arrays import from_array


def parse(graph, opset=17, ir=8, domains=(), **weights):
    """A model from the text of its graph (and functions), with the keywords as initializers."""
    imports = ", ".join([f'"": {opset}', *(f'"{domain}": 1' for domain in domains)])
    model = parse_model(f"<ir_version: {ir}, opset_import: [{imports}]>\n{graph}")
    model.graph.initializer.extend(from_array(np.asarray(array), name) for name, array in weights.items())
    return model


def random(*shape, seed=0, scale=1.0, dtype=np.float32):
    """Normal noise that differs with the shape and the seed."""
    return (np.random.default_rng([seed, *shape]).standard_normal(shape) * scale).astype(dtype)


def stereo(height=720, width=1280, disparities=320, layers=14):
    """A stereo cost volume, as PyTorch exports one. At this size, 8 MB of weights and a 2.36 GB index."""
    head = "\n".join(
        f"conv{k} = Conv <pads = [1, 1, 1, 1]> (head{k}, w{k})  head{k + 1} = LeakyRelu(conv{k})" for k in range(layers)
    )
    image = f"float[1, 3, {height}, {width}]"
    return parse(
        f"""stereo ({image} left, {image} right) => (float[1, {height // 4}, {width // 4}] disparity) {{
            left_conv = Conv <strides = [4, 4]> (left, stem)
            right_conv = Conv <strides = [4, 1], pads = [0, 1, 0, 2]> (right, stem)
            coarse = LeakyRelu(left_conv)
            fine = LeakyRelu(right_conv)
            coarse_shape = Shape(coarse)
            fine_shape = Shape(fine)
            coarse_width = Gather(coarse_shape, three)
            fine_width = Gather(fine_shape, three)

            shifts = Range(zero, count, one)
            shift = Reshape(shifts, along_depth)
            columns = Range(zero, coarse_width, one)
            fine_columns = Mul(columns, four)
            shifted = Sub(fine_columns, shift)
            centred = Add(shifted, one)
            last = Sub(fine_width, one)
            index = Clip(centred, zero, last)

            batch_channels = Shape <end = 2> (fine)
            rows = Shape <start = 2, end = 3> (fine)
            repeats = Concat <axis = 0> (batch_channels, single, rows, single)
            rank = Shape(repeats)
            ones = ConstantOfShape <value = int64[1] {{1}}> (rank)
            expanded = Expand(index, ones)
            ["tile_index"] full_index = Tile(expanded, repeats)

            fine_5d = Unsqueeze(fine, depth_axis)
            ["tile_features"] stacked = Tile(fine_5d, depth_repeats)
            matched = GatherElements <axis = -1> (stacked, full_index)
            coarse_5d = Unsqueeze(coarse, depth_axis)
            error = Sub(coarse_5d, matched)
            cost = ReduceL1 <axes = [1], keepdims = 0> (error)
            best = ReduceMin <axes = [1]> (cost)
            head0 = Conv(best, widen)
            {head}
            flat = Conv(head{layers}, collapse)
            batch = Shape <end = 1> (cost)
            plane = Shape <start = 2> (cost)
            target = Concat <axis = 0> (batch, plane)
            disparity = Reshape(flat, target)
        }}""",
        zero=0,
        one=1,
        three=3,
        four=4,
        count=disparities,
        single=[1],
        depth_axis=[2],
        along_depth=[1, 1, -1, 1, 1],
        depth_repeats=[1, 1, disparities, 1, 1],
        stem=random(16, 3, 4, 4, scale=0.1),
        widen=random(128, 1, 1, 1),
        collapse=random(1, 128, 1, 1, scale=0.1),
        **{f"w{k}": random(128, 128, 3, 3, seed=k, scale=0.04) for k in range(layers)},
    )


def stereo_small():
    """The same network at a size that runs in a second. Its index folds to 39 MB."""
    return stereo(192, 320, 80, layers=1)


def expand_then_sqrt(side=4096):
    """The growth is stored one node after the Expand."""
    return parse(
        f"""g (float[{side}, {side}] x) => (float[{side}, {side}] y) {{
            wide = Expand(row, shape)  root = Sqrt(wide)  y = Mul(x, root)
        }}""",
        row=np.abs(random(1, side)),
        shape=[side, side],
    )


def broadcast(side=4096):
    """A column minus a row, with no Tile or Expand at all."""
    return parse(
        f"""g (float[{side}, {side}] x) => (float[{side}, {side}] y) {{
            ["outer"] grid = Sub(column, row)  y = Add(x, grid)
        }}""",
        column=random(side, 1),
        row=random(1, side),
    )


def causal_mask(side=4096):
    """A triangular mask, sized by the input."""
    return parse(
        f"""g (float[{side}, {side}] x) => (float[{side}, {side}] y) {{
            shape = Shape(x)
            full = ConstantOfShape <value = float[1] {{-1e9}}> (shape)
            mask = Trilu <upper = 1> (full, one)
            masked = Add(x, mask)
            y = Softmax(masked)
        }}""",
        one=1,
    )


def tied_weights(words=32000, width=256):
    """One table as both the embedding and, transposed, the output layer."""
    return parse(
        f"""g (int64[1, 8] ids) => (float[1, 8, {words}] y) {{
            rows = Gather(table, ids)  head = Transpose(table)  y = MatMul(rows, head)
        }}""",
        table=random(words, width),
    )


def half_weights(rows=2048, columns=4096):
    """Weights stored as float16 and cast up."""
    return parse(
        f"g (float[1, {rows}] x) => (float[1, {columns}] y) {{ wide = Cast <to = 1> (half)  y = MatMul(x, wide) }}",
        half=random(rows, columns, dtype=np.float16),
    )


def big_then_small(side=4096):
    """A large intermediate that reduces to one row, and so should fold."""
    return parse(
        f"""g (float[{side}] x) => (float[{side}] y) {{
            ["tile"] tiled = Tile(row, repeats)
            grid = Mul(tiled, column)
            peak = ReduceMax <axes = [0], keepdims = 0> (grid)
            y = Add(x, peak)
        }}""",
        row=random(1, side),
        column=random(side, 1),
        repeats=[side, 1],
    )


def many_medium(count=400):
    """Folds of 128 KiB each: none is oversized, and together they are 52 MB."""
    layers = "\n".join(
        f"grid{k} = Mul(column{k}, row{k})  sum{k} = Add(x{k}, grid{k})  x{k + 1} = Tanh(sum{k})" for k in range(count)
    )
    return parse(
        f"g (float[128, 256] x0) => (float[128, 256] x{count}) {{ {layers} }}",
        **{f"column{k}": random(128, 1, seed=k) for k in range(count)},
        **{f"row{k}": random(1, 256, seed=k) for k in range(count)},
    )


def terabyte():
    """A 4 TB constant, which must never be allocated."""
    side = 1 << 20
    return parse(
        f"""g (float[{side}, {side}] x) => (float[{side}, {side}] y) {{
            wide = Expand(half, shape)  floor = Exp(wide)  y = Max(x, floor)
        }}""",
        half=np.float32([0.5]),
        shape=[side, side],
    )


def branch_constants(count=1000):
    """One constant, repeated throughout the main graph and both branches of an If."""
    ramp = ", ".join(map(str, np.linspace(0, 1, 64, dtype=np.float32)))

    def chain(name, start):
        lines = (
            f"{name}_c{k} = Constant <value = float[64] {{{ramp}}}> ()  "
            f"{name}_s{k} = Add({name}{k}, {name}_c{k})  {name}{k + 1} = Tanh({name}_s{k})"
            for k in range(count)
        )
        return "\n".join([f"{name}0 = Identity({start})", *lines])

    return parse(f"""g (float[64] x, bool flag) => (float[64] y) {{
        {chain("main", "x")}
        y = If(flag) <
            then_branch = yes () => (float[64] a{count}) {{ {chain("a", f"main{count}")} }},
            else_branch = no () => (float[64] negated) {{ {chain("b", f"main{count}")}  negated = Neg(b{count}) }}
        >
    }}""")


CASES = {
    case.__name__: case
    for case in (
        stereo, stereo_small, expand_then_sqrt, broadcast, causal_mask, tied_weights, half_weights, big_then_small,
        many_medium, terabyte, branch_constants,
    )
}  # fmt: skip
