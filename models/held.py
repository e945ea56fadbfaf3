"""Models small enough for any converter, one for each kind of node that the guard holds."""

import numpy as np

from models.cases import parse, random, stereo


def _between_convolutions(body, channels=64, **weights):
    """`body` makes `mixed` from `features`. The convolutions make a converter choose its layout for images."""
    return parse(
        f"""g (float[1, 3, 64, 64] x) => (float[1, 4, 64, 64] y) {{
            features = Conv <kernel_shape = [1, 1]> (x, widen)
            {body}
            y = Conv <kernel_shape = [1, 1]> (mixed, collapse)
        }}""",
        widen=random(64, 3, 1, 1),
        collapse=random(4, channels, 1, 1),
        **weights,
    )


def window_positions():
    """A Tile of a constant."""
    return _between_convolutions(
        "positions = Tile(window, repeats)  mixed = Add(features, positions)",
        window=random(1, 64, 8, 8),
        repeats=[1, 1, 8, 8],
    )


def row_plus_column():
    """An Add of two constants."""
    return _between_convolutions(
        "positions = Add(row, column)  mixed = Add(features, positions)",
        row=random(1, 64, 1, 64),
        column=random(1, 64, 64, 1),
    )


def expanded_rows():
    """An Expand that no broadcast replaces."""
    return _between_convolutions(
        "rows = Expand(row, shape)  mixed = Concat <axis = 1> (features, rows)",
        channels=128,
        row=random(1, 64, 1, 64),
        shape=[1, 64, 64, 64],
    )


def triangle():
    """ConstantOfShape and Trilu."""
    return parse(
        """g (float[1, 512, 512] x) => (float[1, 512, 512] y) {
            full = ConstantOfShape <value = float[1] {-1e4}> (shape)
            mask = Trilu <upper = 1> (full, one)
            masked = Add(x, mask)
            y = Softmax(masked)
        }""",
        shape=[512, 512],
        one=1,
    )


def tied_head():
    """A Transpose of a shared weight."""
    return parse(
        """g (int64[1, 8] ids) => (float[1, 8, 4000] y) {
            rows = Gather(table, ids)  head = Transpose <perm = [1, 0]> (table)  y = MatMul(rows, head)
        }""",
        table=random(4000, 128),
    )


def half_kernel():
    """A Cast of a float16 kernel."""
    return parse(
        """g (float[1, 256, 16, 16] x) => (float[1, 256, 16, 16] y) {
            kernel = Cast <to = 1> (half)
            features = Conv <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x, kernel)
            y = Relu(features)
        }""",
        half=random(256, 256, 3, 3, scale=0.02, dtype=np.float16),
    )


def cost_volume():
    """A tiled index."""
    return stereo(96, 160, 40, layers=1)


CASES = {
    case.__name__: case
    for case in (window_positions, row_plus_column, expanded_rows, triangle, tied_head, half_kernel, cost_volume)
}
