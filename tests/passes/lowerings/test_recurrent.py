"""GRU, LSTM and RNN, written out step by step."""

import re

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from models.cases import parse
from onnxsim_guard import GuardError, simplify_safe
from tests.helpers import all_ops, assert_close, assert_right_at_every_size, feeds_at, run, stored
from tests.passes.lowerings.forbidding import signed, without
from tests.versions import needs, skip_without

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
STEPS, WIDTH, HIDDEN = 3, 4, 5
BOTH_WAYS = ', direction = "bidirectional"'


def recurrent(op, settings="", given="", steps=STEPS, opset=17, hidden=HIDDEN, batch="N", **constants):
    """`given` has a letter for each further input: bias, lengths, h, c and peepholes."""
    sides, rows, is_batch_first = 1 + (BOTH_WAYS in settings), GATES[op] * hidden, "layout" in settings
    shapes = {"w": (sides, rows, WIDTH), "r": (sides, rows, hidden), "b": (sides, 2 * rows), "p": (sides, 3 * hidden)}
    weights = {name: signed(*shape) for name, shape in shapes.items() if name in "wr" + given}
    state = f"float[N,{sides},{hidden}]" if is_batch_first else f"float[{sides},N,{hidden}]"
    sequence = f"float[N,{steps},{WIDTH}]" if is_batch_first else f"float[{steps},N,{WIDTH}]"
    types = {"x": sequence, "l": "int32[N]", "h": state, "c": state}
    inputs = ", ".join(f"{type_} {name}" for name, type_ in types.items() if name in {"x", *given} - {*constants})
    further = ", ".join(name if name in given else '""' for name in ("blhcp" if op == "LSTM" else "blh"))
    lasts = ["last_h", "last_c"][: 1 + (op == "LSTM")]
    text = f"""g ({inputs}) => (float[?,?,?,?] y, {", ".join(f"{state} {name}" for name in lasts)}) {{
        y, {", ".join(lasts)} = {op}<hidden_size = {hidden} {settings}>(x, w, r, {further}) }}"""
    return parse(re.sub(r"\bN\b", batch, text), opset, **weights, **constants)


def test_short_gru_keeps_its_batch_free():
    model = recurrent("GRU", ", linear_before_reset = 1")

    assert assert_right_at_every_size(model, without(model, "GRU"), (1, 2, 5)) == 3


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(
    ("settings", "given"), [("", ""), (BOTH_WAYS, "bhcp"), (', direction = "reverse", clip = 0.5', "bp")]
)
def test_directions_states_and_biases(op, settings, given):
    without(recurrent(op, settings, given if op == "LSTM" else given.rstrip("cp")), op)


@pytest.mark.parametrize(
    ("op", "settings", "given"),
    [
        ("GRU", ", linear_before_reset = 1", "b"),
        ("LSTM", ", input_forget = 1", "bcp"),
        ("RNN", BOTH_WAYS + ', activations = ["Relu", "Tanh"]', "b"),
        (
            "GRU",
            ', activations = ["HardSigmoid", "ScaledTanh"], activation_alpha = [0.3,0.7], activation_beta = [0.4,1.5]',
            "b",
        ),
        ("GRU", ', activations = ["Sigmoid", "Affine"], activation_alpha = [0.3], activation_beta = [0.4]', ""),
        ("LSTM", ', activations = ["HardSigmoid", "LeakyRelu", "Softsign"]', "b"),
    ],
)
def test_variants_of_a_cell(op, settings, given):
    without(recurrent(op, settings, given), op)


@pytest.mark.parametrize(("op", "opset"), [("RNN", 17), ("GRU", 9), ("LSTM", 17)])
def test_each_sample_stops_at_its_own_length(op, opset):
    if op == "RNN":
        skip_without(onnxruntime="1.32", to="agree with the standard on a short sequence")
    without(recurrent(op, BOTH_WAYS, "blh", opset=opset), op, feeds={"l": np.int32([STEPS, 0, 2])})


def test_stored_lengths_need_masks_only_if_one_is_short():
    full, short = (
        without(recurrent("RNN", given="l", batch="3", l=np.int32([STEPS, n, STEPS])), "RNN") for n in (STEPS, 1)
    )

    assert "Mul" not in all_ops(full)
    assert "Mul" in all_ops(short)


@needs(onnx="1.24", to="run layout=1 in its reference")
@pytest.mark.parametrize("op", GATES)
def test_batch_first_agrees_with_the_reference(op):
    model = recurrent(op, ", layout = 1", "b")
    feeds = feeds_at(model, {"N": 2})

    result = simplify_safe(model, without=[op]).model

    assert op not in all_ops(result)
    assert_close(ReferenceEvaluator(model).run(["y", "last_h"], feeds), run(result, feeds)[:2])


def test_weights_are_stored_once_and_the_inputs_take_one_product():
    model = recurrent("LSTM", given="bh", steps=6, hidden=32)

    result = without(model, "LSTM")

    before, after = (sum(a.size for a in stored(each).values() if a.dtype == np.float32) for each in (model, result))
    assert after <= before
    assert all_ops(result)["MatMul"] == 1 + 6


def test_free_length_is_refused():
    with pytest.raises(GuardError, match="GRU"):
        simplify_safe(recurrent("GRU", steps="T"), without=["GRU"])
