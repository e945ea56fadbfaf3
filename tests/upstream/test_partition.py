"""A graph that goes to onnxsim in pieces comes out as it does whole."""

import numpy as np
import pytest
from onnx.shape_inference import infer_shapes

from models.cases import parse, random
from onnxsim_guard.storage import tuning
from onnxsim_guard.upstream import partition
from tests.helpers import all_ops, guard, ops

LAYERS = 24
LAYER = """p{k} = MatMul(x{k}, w{k})  a{k} = Add(p{k}, bias)  m{k} = Mul(a{k}, scale)  n{k} = Mul(m{k}, scale)
    t{k} = Transpose <perm = [1, 0]> (n{k})  u{k} = Transpose <perm = [1, 0]> (t{k})
    x{n} = If(flag) <then_branch = t () => (float[n, 4] b{k}) {{ b{k} = Tanh(u{k}) }},
        else_branch = e () => (float[n, 4] c{k}) {{ c{k} = Identity(x0) }}>"""


def layers():
    nodes = "\n".join(LAYER.format(k=k, n=k + 1) for k in range(LAYERS))
    weights = {f"w{k}": random(4, 4, seed=k) for k in range(LAYERS)}
    text = f"g (float[n, 4] x0, bool flag) => (float[n, 4] x{LAYERS}, float[n, 4] x7) {{ {nodes} }}"
    return parse(text, bias=random(4), scale=random(4, seed=1), **weights)


@pytest.mark.parametrize("load", [100, 137, 200])
def test_no_fusion_is_lost_at_a_cut(monkeypatch, load):
    whole = guard(layers())
    monkeypatch.setattr(tuning, "WHOLE_LOAD", 0)
    monkeypatch.setattr(tuning, "PARTITION_LOAD", load)

    cut = guard(layers())

    assert all_ops(cut.model) == all_ops(whole.model)
    assert all_ops(cut.model)["Gemm"] == LAYERS


@pytest.mark.parametrize("load", [2, 3, 5])
def test_graph_is_cut_at_values_of_unknown_rank(monkeypatch, load):
    layer = "m{k} = Mul(x{k}, w{k})  n{k} = Mul(m{k}, w{k})  i{k} = Identity(n{k})  x{n} = Sin(i{k})"
    nodes = "  ".join(layer.format(k=k, n=k + 1) for k in range(12))
    weights = {f"w{k}": random(seed=k) for k in range(12)}
    model = parse(f"g (float[n, m] x) => (float[n, m] y) {{ x0 = Squeeze(x)  {nodes}  y = Add(x, x12) }}", **weights)
    whole, sizes = guard(model), []
    monkeypatch.setattr(tuning, "WHOLE_LOAD", 0)
    monkeypatch.setattr(tuning, "PARTITION_LOAD", load)

    assert all_ops(guard(model).model) == all_ops(whole.model)
    partition.simplify_in_partitions(model, lambda piece: sizes.append(len(piece.graph.node)))
    assert max(sizes) < len(model.graph.node) / 2


def test_piece_whose_input_onnxsim_renames_is_not_taken(monkeypatch):
    text = "g (float[3] x) => (float[3] y) { list = SequenceConstruct(x, x)  y = SequenceAt(list, one) }"
    monkeypatch.setattr(tuning, "WHOLE_LOAD", 0)

    result = guard(parse(text, one=np.int64(1)))

    assert [value.name for value in result.model.graph.input] == ["x"]


def test_graph_that_no_piece_changes_is_not_rebuilt(monkeypatch):
    monkeypatch.setattr(tuning, "WHOLE_LOAD", 0)
    monkeypatch.setattr(tuning, "PARTITION_LOAD", 100)
    model = guard(layers(), perform_optimization=False).model

    assert partition.simplify_in_partitions(model, lambda piece: None) is None


def test_very_wide_node_is_not_shown_and_its_neighbours_are_simplified(monkeypatch):
    monkeypatch.setattr(partition, "_WIDEST_SHOWN", 8)
    weights = {f"w{k}": random(4, seed=k) for k in range(8)}
    text = f"a = Identity(x)  b = Neg(a)  c = Sum(b, {', '.join(weights)})  d = Identity(c)  y = Sin(d)"
    model, shown = parse(f"g (float[4] x) => (float[4] y) {{ {text} }}", **weights), []
    monkeypatch.setattr(tuning, "WHOLE_LOAD", 0)

    assert ops(guard(model).model) == ["Neg", "Sum", "Sin"]
    partition.simplify_in_partitions(infer_shapes(model), lambda piece: shown.extend(ops(piece)))
    assert set(shown) == {"Identity", "Neg", "Sin"}


def test_each_piece_is_bounded(monkeypatch):
    monkeypatch.setattr(tuning, "WHOLE_LOAD", 0)
    monkeypatch.setattr(tuning, "PARTITION_LOAD", 100)
    model, sizes = guard(layers(), perform_optimization=False).model, []

    result = partition.simplify_in_partitions(model, lambda piece: sizes.append(len(piece.graph.node)) or piece)

    assert max(sizes) < len(model.graph.node) / 3
    assert result.graph.node == model.graph.node
