"""Sizes that involve hundreds of names neither exhaust the stack nor swell the file."""

import pytest

from models.cases import parse, random
from onnxsim_guard import simplify_safe
from onnxsim_guard.symbolic.expressions import LONGEST_TEXT
from tests.helpers import assert_right_at_every_size, assert_same_outputs, dims, guard, saved_dims


def inputs_named_apart(count):
    return ", ".join(f"float[unk__{k}, 4] x{k}" for k in range(count))


def test_five_hundred_batches_that_are_named_apart_can_be_joined():
    nodes = " ".join(f"r{k} = Relu(x{k})" for k in range(500))
    parts = ", ".join(f"r{k}" for k in range(500))
    model = parse(f"g ({inputs_named_apart(500)}) => (float[?, ?] y) {{ {nodes} y = Concat <axis = 1> ({parts}) }}")

    assert saved_dims(guard(model).model, "y")[1] == 2000


def test_three_hundred_batches_that_are_added_take_few_bytes_a_value():
    nodes = " ".join(f"a{k} = Add(h{k - 1}, x{k})  h{k} = Relu(a{k})" for k in range(1, 300))
    model = parse(f"g ({inputs_named_apart(300)}) => (float[?, 4] h299) {{ h0 = Relu(x0)  {nodes} }}")

    result = guard(model)

    saved = result.model.graph.value_info
    assert len(saved) == 598
    assert sum(value.ByteSize() for value in saved) <= 100 * len(saved)
    assert max(len(str(dim)) for value in saved for dim in dims(value)) <= LONGEST_TEXT
    assert "a size is too long an expression" in str(result.report.blank_starts)


@pytest.mark.parametrize("order", [1, -1])
def test_long_chain_of_equal_sizes_ends_in_the_first(order):
    steps = [f"t{k} = Gemm <transA = 1> (x{k}, x{k + 1})" for k in range(499)][::order]
    parts = ", ".join(f"t{k}" for k in range(499))
    model = parse(
        f"""g ({inputs_named_apart(500)}) => (float[4, 4] y, float[?, 4] z) {{
            {" ".join(steps)}  y = Sum({parts})  z = Neg(x499) }}"""
    )

    assert saved_dims(guard(model).model, "z") == ["unk__0", 4]


def test_long_name_that_the_user_chose_is_kept():
    name = "n" * (LONGEST_TEXT + 1)
    model = parse(f"g (float[{name}] x) => (float[?] y) {{ r = Sin(x)  y = Neg(r) }}")

    result = simplify_safe(model).model

    assert saved_dims(result, "r") == [name]
    assert_same_outputs(model, result, x=random(2))


def test_length_of_an_unrolled_decoder_does_not_double_with_each_step():
    steps = " ".join(
        f"s{k} = Slice(h{k}, last, end, one)  t{k} = Tanh(s{k})  h{k + 1} = Concat <axis = 1> (h{k}, t{k})"
        for k in range(40)
    )
    model = parse(f"g (float[batch, n] h0) => (float[?, ?] h40) {{ {steps} }}", last=[-1], end=[2**63 - 1], one=[1])

    result = guard(model).model

    assert saved_dims(result, "h40") == ["batch", "n + 40*min(n, 1)"]
    assert assert_right_at_every_size(model, result, choices=(0, 2))
