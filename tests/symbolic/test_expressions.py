import itertools
import operator
import pickle
import random

import pytest

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import evaluate, maximum, minimum, substitution, symbol, symbols
from tests.symbolic.helpers import EFFORT, random_size

a, b, c, height = map(symbol, ("a", "b", "c", "height"))
POINTS = [dict(zip("abc", point, strict=True)) for point in itertools.product((0, 1, 2, 7), (0, 1, 5), (0, 3, 12))]


def defined(function):
    for point in POINTS:
        try:
            yield point, function(point)
        except ZeroDivisionError:
            continue


@pytest.mark.parametrize("seed", range(10))
def test_a_size_and_its_text_evaluate_like_the_integers(seed):
    rng = random.Random(seed)
    for _ in range(100 * EFFORT):
        size, function = random_size(rng, 4)
        code = compile(str(size), "size", "eval")

        for point, expected in defined(function):
            assert evaluate(size, point) == eval(code, dict(point)) == expected, (size, point)
        assert pickle.loads(pickle.dumps(size)) == size


def test_substituting_numbers_is_evaluating():
    rng = random.Random(0)
    for _ in range(100 * EFFORT):
        size, function = random_size(rng, 3)

        for point, expected in defined(function):
            found = substitution(point)(substitution({"a": b + point["a"] - point["b"]})(size))
            assert type(found) is int and found == expected


def test_the_ring_laws_give_identical_sizes():
    rng = random.Random(0)
    for _ in range(200 * EFFORT):
        x, y, z = (random_size(rng, 2)[0] for _ in range(3))

        assert x * (y + z) == z * x + y * x
        assert (x + y) - y == x
        assert y == 0 or x * y // y == x
        assert minimum(x, y) == minimum(y, x)


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (b * a, "a*b"),
        (b + a, "a + b"),
        (((height - 1) // 2 + 1 - 1) // 2 + 1, "(height + 3)//4"),
        (4 * ((height + 3) // 4) // 4, "(height + 3)//4"),
        (height + (7 - height % 7) % 7, "7*((height + 6)//7)"),
        ((a * a - b * b) // (a + b), "a - b"),
        (6 * a * b // (4 * a), "b + b//2"),
        (5 - a // 2, "5 - a//2"),
        (-(a // 2), "-(a//2)"),
        (minimum(a, a + 1, 9), "min(a, 9)"),
        (maximum(a * b, 0), "a*b"),
        (ex.broadcast(b, a, 1), "max(a, b)*min(a, b, 1)"),
        (symbol("length / 2"), "length / 2"),
        (symbol("length / 2") * 2 + 1, "2*(length / 2) + 1"),
    ],
)
def test_text(size, text):
    assert str(size) == text


def test_a_name_is_never_parsed():
    assert symbol("a + b") != a + b
    assert symbols(symbol("a + b") * c) == {"a + b", "c"}


@pytest.mark.parametrize("divide", [operator.floordiv, operator.mod])
def test_division_by_zero_raises(divide):
    with pytest.raises(ZeroDivisionError):
        divide(a, 0)
