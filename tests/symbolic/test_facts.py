import itertools
import pickle
import random

import pytest

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import evaluate, maximum, minimum, symbol
from onnxsim_guard.symbolic.facts import ContradictionError, Facts
from onnxsim_guard.symbolic.fresh import Unknowable
from onnxsim_guard.symbolic.solving import Relation, Requirement
from onnxsim_guard.symbolic.tensors import Tensor, common
from tests.symbolic.helpers import EFFORT, false_facts, random_size

a, b, c = map(symbol, "abc")
POINTS = [dict(zip("abc", point, strict=True)) for point in itertools.product((0, 1, 2, 3, 4, 9), repeat=3)]
TEACHERS = {
    Relation.EQUAL: Facts.require_equal,
    Relation.AT_MOST: Facts.require_at_most,
    Relation.BROADCASTS: Facts.broadcast,
}


def where_defined(points, *functions):
    def is_defined(point):
        try:
            return [function(point) for function in functions]
        except ZeroDivisionError:
            return False

    return list(filter(is_defined, points))


@pytest.mark.parametrize("seed", range(10))
def test_conclusions_hold_wherever_the_requirements_do(seed):
    rng = random.Random(seed)
    for _ in range(25 * EFFORT):
        facts, points, taught = Facts("abc"), POINTS, []
        for _ in range(3):
            (left, first), (right, second) = random_size(rng, 2), random_size(rng, rng.randint(0, 2))
            relation = rng.choice(list(Relation))
            if relation is Relation.BROADCASTS:
                left, right = maximum(left, 0), maximum(right, 0)
            taught.append(Requirement(left, relation, right))
            points = list(filter(taught[-1].holds, where_defined(points, first, second)))
            try:
                result = TEACHERS[relation](facts, left, right)
            except (ContradictionError, ZeroDivisionError):
                assert not points, taught
                break
            for point in points if result is not None else ():
                stays = right if evaluate(left, point) == 1 else left
                assert evaluate(result, point) == evaluate(stays, point), (taught, point)
        assert not any(false_facts(facts, point) for point in points), taught
        for _ in range(4):
            size, function = random_size(rng, 3)
            for point in where_defined(points, function):
                assert evaluate(facts.simplify(size), point) == function(point), (taught, size, point)
                assert not facts.is_positive(size) or function(point) > 0, (taught, size, point)
                assert not facts.differ(size, 1) or function(point) != 1, (taught, size, point)


def test_a_cut_is_the_whole_once_it_broadcasts_with_it():
    facts = Facts("a")
    assert facts.simplify(minimum(a, 1024)) != a

    assert facts.broadcast(minimum(a, 1024), a) == a
    assert facts.at_most(a, 1024)


def test_a_broadcast_is_neither_size():
    facts = Facts("ab")

    assert str(facts.broadcast(a, b)) == "max(a, b)*min(a, b, 1)"
    facts.require_at_most(1, a * b)
    assert facts.broadcast(a, b) == maximum(a, b)


def test_the_pieces_of_a_cut_add_up():
    assert Facts().simplify(minimum(a, 3) + maximum(a - 3, 0)) == a


def test_a_sum_replaces_the_total():
    facts = Facts("cab")

    facts.require_equal(c, a + b)

    assert [facts.simplify(size) for size in (a, b, c)] == [a, b, a + b]


def test_only_news_counts_as_learnt():
    facts = Facts("ab")
    facts.require_equal(a, b)
    learnt = facts.learnt

    facts.require_equal(b, a)

    assert facts.learnt == learnt > 0


def test_a_child_inherits_and_does_not_leak():
    facts = Facts("ab")
    facts.require_at_most(1, a)
    child = facts.child()

    child.require_equal(b, 4)

    assert child.is_positive(a * b)
    assert facts.simplify(b) == b
    assert facts.solve({"a": 1, "b": 2}, {}) == {"a": 1, "b": 2}


def test_a_body_starts_its_next_sweep_with_what_it_learnt():
    facts = Facts("ab")
    first = facts.child()
    first.require_equal(b, 4)
    facts.require_equal(a, 3)

    second = facts.child(earlier=first)
    facts.prefer_to_run(second)

    assert second.simplify(a * b) == 12
    assert facts.solve({"b": 2}, {}) == {"a": 3, "b": 4}
    assert facts.solve({}, {"b": 2}) == {"a": 3, "b": 2}


def test_fresh_symbols_follow_their_key_and_avoid_the_inputs_names():
    facts = Facts(["nonzero_1"])

    first = facts.fresh(("y", 1), Unknowable.DATA, "nonzero")

    assert str(first) == "nonzero_2"
    assert facts.fresh(("y", 1)) == facts.child().fresh(("y", 1)) == first
    assert len({first, facts.fresh(("y", 0)), facts.child("call").fresh(("y", 1))}) == 3
    assert facts.origin("nonzero_2")[:2] == (("y", 1), Unknowable.DATA)
    assert not facts.is_fresh("nonzero_1")


def test_forgetting_fresh_symbols_keeps_what_is_known_of_the_inputs():
    facts = Facts("a")
    facts.require_equal(facts.fresh(("y", 0)), a)
    facts.require_at_most(3, facts.fresh(("y", 0)))

    facts.forget_fresh()

    assert facts.at_most(3, a)
    assert not facts.is_positive(facts.fresh(("y", 0)))
    assert facts.solve({"a": 1}, {}) == {"a": 3}


def test_a_disputed_size_never_becomes_a_number():
    facts = Facts()
    size = facts.fresh(("y", 0), Unknowable.DISPUTED)

    facts.require_equal(size, 7)

    assert facts.simplify(size) == size


def test_facts_survive_pickling():
    facts = Facts("ab")
    facts.require_equal(a, b)

    assert pickle.loads(pickle.dumps(facts)).simplify(a + b) == 2 * a


def test_solving_finds_a_total_and_a_large_divisible_image():
    facts = Facts(["past", "sequence", "total", "height", "width"])
    past, sequence, total, height, width = map(symbol, ["past", "sequence", "total", "height", "width"])
    facts.require_equal(total, past + sequence)
    facts.require_at_most(40, height)
    facts.require_equal(height * width, 1024 * (height // 32) * (width // 32))

    sizes = facts.solve({"total": 2, "sequence": 5, "height": 3, "width": 3, "batch": 2}, {"past": 4})

    assert sizes == {"past": 4, "sequence": 5, "total": 9, "height": 64, "width": 32, "batch": 2}
    assert facts.solve({}, {"past": 4, "total": 3}) is None


def test_branches_share_what_either_proves():
    facts = Facts("abc")
    inside = facts.child(), facts.child()
    inside[0].require_equal(b, 1)

    merged = common(Tensor(1, (a, 1, 2)), Tensor(1, (a, b, c)), facts, "y", inside)

    assert merged.shape == (a, b, facts.fresh(("y", 2)))
    assert common(Tensor(1, (a,)), Tensor(1, (a, 1)), facts, "z").shape is None
    assert ex.symbols(merged.shape[2]) == {"if_1"}


@pytest.mark.parametrize("learner", [0, 1])
def test_parent_and_child_do_not_hear_what_the_other_works_out_later(learner):
    parent = Facts("ab")
    assert parent.simplify(minimum(a, 3)) == minimum(a, 3)
    pair = parent, parent.child()

    pair[learner].require_at_most(5, a)
    pair[learner].require_equal(b, 2)
    found = [(facts.simplify(minimum(a, 3) + b), facts.at_most(4, a)) for facts in (pair[learner], pair[1 - learner])]

    assert found == [(5, True), (minimum(a, 3) + b, False)]
