"""A Scan of a fixed length, unrolled."""

import pytest

from models.cases import parse
from onnxsim_guard import GuardError, simplify_safe
from tests.helpers import assert_right_at_every_size, stored
from tests.passes.lowerings.forbidding import signed, without


def scanning(length, settings=""):
    model = parse(f"""g (float[N,32] first, float[{length},N,32] a, float[N,{length},32] b)
        => (float[N,32] last, float[?,?,?] rows, float[?,?,?] copies) {{
        last, rows, copies = Scan<num_scan_inputs = 2, scan_input_axes = [0, -2] {settings},
            body = step (float[N,32] state, float[N,32] p, float[N,32] q)
                => (float[N,32] next, float[N,32] row, float[N,32] copy) {{
                mixed = MatMul(state, w)  sum = Add(mixed, p)  next = Tanh(sum)  row = Mul(next, q)  copy = Identity(p)
        }}>(first, a, b) }}""", w=signed(32, 32))  # fmt: skip
    body = next(entry.g for entry in model.graph.node[0].attribute if entry.name == "body")
    body.initializer.append(model.graph.initializer.pop())
    return model


@pytest.mark.parametrize(
    "settings", ["", ", scan_input_directions = [1, 0], scan_output_directions = [0, 1], scan_output_axes = [-1, 1]"]
)
def test_scan_is_unrolled_and_its_weight_stored_once(settings):
    model = scanning(4, settings)

    result = without(model, "Scan")

    assert assert_right_at_every_size(model, result, (1, 2)) == 2
    assert [array.shape for array in stored(result).values() if array.size > 8] == [(32, 32)]


def test_scan_of_a_free_length_is_refused():
    with pytest.raises(GuardError, match="Scan"):
        simplify_safe(scanning("T"), without=["Scan"])
