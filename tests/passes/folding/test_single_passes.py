"""Each small pass alone."""

import numpy as np

from models.cases import broadcast, parse, random
from onnxsim_guard.passes.finishing.finish import finish
from onnxsim_guard.passes.folding.branches import inline_constant_ifs
from onnxsim_guard.passes.folding.common_subexpressions import merge_constant_nodes
from onnxsim_guard.passes.folding.dead_code import remove_dead_code
from onnxsim_guard.passes.folding.duplicates import merge_duplicates, merge_duplicates_across_scopes
from onnxsim_guard.passes.folding.fold import fold_constants
from onnxsim_guard.passes.folding.narrow import insert_narrowing_casts
from onnxsim_guard.passes.folding.sink import sink_constants
from tests.helpers import apply, blank_shapes, ops, stored

BRANCHES = """y = If(flag) <then_branch = t () => (float[4] a) <float[4] k = {1, 2, 3, 4}> { a = Add(x, k) },
    else_branch = e () => (float[4] b) { b = Sub(x, w) }>"""


def branching(inputs=", bool flag", **constants):
    return parse(f"g (float[4] x {inputs}) => (float[4] y) {{ {BRANCHES} }}", w=np.float32([1, 2, 3, 4]), **constants)


def dead_end():
    return parse("g (float[4] x) => (float[4] y) { dead = Add(x, w)  y = Neg(x) }", w=random(4), unused=random(2))


def test_dead_code_goes():
    result = apply(remove_dead_code, dead_end())

    assert (ops(result), stored(result)) == (["Neg"], {})


def test_unused_initializer_goes_even_where_dead_nodes_stay():
    result = apply(remove_dead_code, dead_end(), skipped_optimizers="remove_dead_code")

    assert (ops(result), list(stored(result))) == (["Add", "Neg"], ["w"])


def test_constant_if_becomes_its_branch():
    assert ops(apply(inline_constant_ifs, branching("", flag=False))) == ["Sub"]


def test_equal_constant_nodes_are_merged():
    text = "g (float[64, 64] x) => (float[64, 64] y) { a = Sub(c, r)  b = Sub(c, r)  y = Max(x, a, b) }"

    assert ops(apply(merge_constant_nodes, parse(text, c=random(64, 1), r=random(64)))) == ["Sub", "Max"]


def test_small_duplicates_leave_their_scope_only_at_the_end():
    assert len(stored(apply(merge_duplicates, branching()))) == 2
    assert len(stored(apply(merge_duplicates_across_scopes, branching()))) == 1


def test_constant_sinks_into_the_body_that_reads_it():
    assert not apply(sink_constants, branching(), include_subgraph=True).graph.initializer


def test_cast_goes_in_front_of_a_large_index():
    text = "g (float[128, 128] x) => (float[128, 128] y) { wide = Tile(row, repeats)  y = GatherElements(x, wide) }"
    model = parse(text, row=np.arange(128).reshape(1, 128), repeats=[128, 1])

    assert ops(apply(insert_narrowing_casts, model)) == ["Cast", "Tile", "GatherElements"]


def test_fold_follows_the_plan():
    assert [ops(apply(fold_constants, broadcast(side))) for side in (4, 512)] == [["Add"], ["Sub", "Add"]]


def test_finish_saves_every_shape():
    assert blank_shapes(apply(finish, broadcast(4))) == []
