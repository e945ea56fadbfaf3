"""A Loop whose condition only counts has a known number of turns."""

import numpy as np
import pytest

from models.cases import parse, random
from onnxsim_guard import GuardError, simplify_safe
from tests.helpers import all_ops, assert_right_at_every_size, guard

# As tf2onnx writes it: a counter and its bound are carried, and compared as floats.
COUNTING = """bound = Cast<to = 1>(end)  now = Cast<to = 1>(later)  more = Less(now, bound)
    turn = Cast<to = 1>(i)  within = Less(turn, hundred)  again = And(within, more)"""


def keras_loop(condition=COUNTING, trips=6, end=6, inputs="trips, yes", stacks=True):
    row = ", float[N,4] row" if stacks else ""
    text = f"""g (float[6,N,4] x, float[N,4] first) => (float[N,4] last {", float[?,N,4] rows" if stacks else ""}) {{
        count, last, unused {", rows" if stacks else ""} = Loop<body = step
            (int64 i, bool on, int32 time, float[N,4] state, int32 end)
            => (bool again, int32 later, float[N,4] next, int32 same {row}) {{
            later = Add(time, one)  same = Identity(end)  given = Gather(x, time)  mixed = MatMul(state, w)
            sum = Add(mixed, given)  next = Tanh(sum)  row = Identity(next)  {condition}
        }}>({inputs}, zero, first, length) }}"""
    numbers = {"zero": np.int32(0), "one": np.int32(1), "length": np.int32(end), "hundred": np.float32(100)}
    return parse(text, trips=np.int64(trips), yes=True, w=random(4, 4), **numbers)


@pytest.mark.parametrize(
    ("form", "turns"),
    [({}, 6), ({"end": 4}, 4), ({"trips": 3}, 3), ({"trips": 2**63 - 1}, 6), ({"inputs": '"", yes', "end": 2}, 2)],
)
def test_turns_end_at_the_bound_or_the_trip_count(form, turns):
    model = keras_loop(**form)

    result = guard(model, without=["Loop"]).model

    assert all_ops(result)["Tanh"] == turns
    assert all_ops(result).keys().isdisjoint(("Loop", "Cast", "Less", "And"))
    assert assert_right_at_every_size(model, result, (1, 2)) == 2


def test_tool_that_lacks_loop_gets_it_unrolled():
    assert "Loop" not in all_ops(guard(keras_loop(), target=["tract"]).model)


@pytest.mark.parametrize("flags", [{}, {"allow_bloat": True}])
def test_it_is_not_unrolled_unasked(flags):
    assert "Loop" in all_ops(guard(keras_loop(stacks=False), **flags).model)


@pytest.mark.parametrize(
    "form",
    [
        {"condition": "peak = ReduceMax<keepdims = 0>(next)  again = Less(peak, hundred)"},
        {"condition": "again = Equal(time, time)", "inputs": '"", yes'},
        {"inputs": 'trips, ""', "end": 4},
    ],
    ids=["reads data", "never ends", "runtimes disagree"],
)
def test_unknown_number_of_turns_is_refused(form):
    with pytest.raises(GuardError, match="Loop"):
        simplify_safe(keras_loop(**form), without=["Loop"])
