"""A sequence whose members are known is not built."""

import numpy as np
import pytest

from models.cases import parse
from onnxsim_guard import ops as families
from onnxsim_guard import simplify_safe
from tests.helpers import all_ops, assert_right_at_every_size, guard, ops, run

APPENDED = "a = Relu(x)  b = Tanh(x)  e = SequenceEmpty()  one = SequenceInsert(e, a)  two = SequenceInsert(one, b) "
PLACES = {"front": np.int64(0), "back": np.int64(-1), "third": np.int64(2)}


def model_of(text, outputs="float[?,?] y", inputs="", opset=17):
    return parse(f"g (float[N,4] x {inputs}) => ({outputs}) {{ {text} }}", opset, **PLACES)


def without_sequences(model):
    result = guard(model).model
    assert families.SEQUENCES.isdisjoint(all_ops(result))
    assert assert_right_at_every_size(model, result) >= 3
    return result


@pytest.mark.parametrize(("axis", "opset"), [(0, 17), (-1, 17), (1, 11)])
def test_list_that_is_appended_to_and_stacked(axis, opset):
    text = f"{APPENDED} y = ConcatFromSequence<axis = {axis}, new_axis = 1>(two)"

    result = without_sequences(model_of(text, "float[?,?,?] y", opset=opset))

    assert sorted(ops(result)) == ["Concat", "Relu", "Tanh", "Unsqueeze", "Unsqueeze"]


@pytest.mark.parametrize(
    "edit",
    ["Insert(two, x, front)", "Insert(two, x, back)", "Insert(two, x, third)", "Erase(two)", "Erase(two, front)"],
)
def test_edits_at_known_places(edit):
    without_sequences(model_of(f"{APPENDED} s = Sequence{edit}  y = ConcatFromSequence<axis = -1>(s)"))


def test_member_that_is_read_back_and_appended():
    text = f"""{APPENDED} last = SequenceAt(two, back)  c = Neg(last)  s = SequenceInsert(two, c)
        n = SequenceLength(s)  y = SequenceAt(s, third)"""

    assert ops(without_sequences(model_of(text, "float[?,?] y, int64 n"))) == ["Tanh", "Neg"]


@pytest.mark.parametrize("split", ["<axis = 1, keepdims = 0>(x)", "<axis = -1>(x, third)"])
def test_parts_that_are_edited_and_joined_take_one_split(split):
    text = f"""s = SplitToSequence{split}  a = SequenceAt(s, front)  b = Tanh(a)  rest = SequenceErase(s, front)
        all = SequenceInsert(rest, b)  y = ConcatFromSequence<axis = 0>(all)"""

    result = without_sequences(model_of(text, "float[?] y" if "keepdims" in split else "float[?,?] y"))

    assert all_ops(result)["Split"] == 1


def test_long_list():
    steps = (f"v{n + 1} = Sin(v{n})  s{n + 1} = SequenceInsert(s{n}, v{n + 1})" for n in range(150))
    text = f"v0 = Neg(x)  s0 = SequenceConstruct(v0)  {' '.join(steps)}  y = ConcatFromSequence<axis = 0>(s150)"

    assert all_ops(without_sequences(model_of(text)))["Concat"] == 1


def test_list_that_an_unrolled_loop_fills():
    text = """e = SequenceEmpty()  s, last = Loop<body = step (int64 i, bool on, seq(float[N,4]) list, float[N,4] state)
        => (bool again, seq(float[N,4]) longer, float[N,4] next) {
        again = Identity(on)  next = Tanh(state)  longer = SequenceInsert(list, next) }>(third, "", e, x)
        y = ConcatFromSequence<axis = 0>(s)"""

    assert ops(without_sequences(model_of(text))) == ["Tanh", "Tanh", "Concat"]


def test_place_that_is_an_input_keeps_the_sequence():
    model = model_of(
        f"{APPENDED} s = SequenceInsert(two, x, at)  y = ConcatFromSequence<axis = 0>(s)", inputs=", int64 at"
    )

    assert "ConcatFromSequence" in ops(guard(model).model)


def test_place_past_the_end_still_fails():
    result = simplify_safe(model_of(f"{APPENDED} y = SequenceAt(two, third)")).model

    with pytest.raises(Exception, match="SequenceAt"):
        run(result, {"x": np.ones((1, 4), np.float32)})
