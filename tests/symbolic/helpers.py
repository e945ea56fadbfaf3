import operator
import os
from fractions import Fraction

import numpy as np
from onnx import numpy_helper

from models.text import parse_model
from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.dispatch import infer
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.tensors import Tensor

# SYMBOLIC_EFFORT=20 makes every seeded search twenty times as long.
EFFORT = int(os.environ.get("SYMBOLIC_EFFORT", "1"))


def parse(text, opset=17):
    return parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "com.microsoft": 1]> {text}')


def sweep(model, sweeps=2):
    """The tensors of a model without bodies, by name, and the facts that it teaches."""
    shapes = {value.name: value.type.tensor_type for value in model.graph.input}
    facts = Facts(dim.dim_param for kind in shapes.values() for dim in kind.shape.dim)
    tensors = {tensor.name: Tensor.of_array(numpy_helper.to_array(tensor)) for tensor in model.graph.initializer}
    for name, kind in shapes.items():
        shape = tuple(ex.symbol(dim.dim_param) if dim.dim_param else dim.dim_value for dim in kind.shape.dim)
        tensors[name] = Tensor(kind.elem_type, shape)
    for node in [*model.graph.node] * sweeps:
        op, inputs = f"{node.domain}.{node.op_type}".lstrip("."), [tensors.get(name) for name in node.input]
        results = infer(node, op, model.opset_import[0].version, inputs, facts) or [Tensor()] * len(node.output)
        tensors.update(zip(node.output, results, strict=True))
    return tensors, facts


def falsehoods(tensor, array, sizes, facts):
    """What the tensor says that is not true of the array. A fresh symbol is added to `sizes` where it is first met."""
    if tensor.dtype and tensor.dtype != Tensor.of_array(array).dtype:
        yield f"dtype {tensor.dtype} is {array.dtype}"
    if tensor.shape is None:
        return
    for size, actual in zip(tensor.shape, array.shape, strict=False):
        if facts.is_fresh(str(size)):
            sizes.setdefault(str(size), actual)
    claims = [*zip(tensor.shape, array.shape, strict=False), (len(tensor.shape), array.ndim)]
    claims += zip(tensor.elements or (), array.ravel().tolist(), strict=False)
    for size, actual in claims:
        if size is not None and ex.symbols(size) <= sizes.keys() and ex.evaluate(size, sizes) != actual:
            yield f"{size} is {actual} in {array.shape}"
    for ratio, actual in zip(tensor.ratios or (), array.ravel(), strict=False):
        if ratio and not np.isclose(float(Fraction(*(ex.evaluate(size, sizes) for size in ratio))), actual):
            yield f"{ratio} is {actual}"


def false_facts(facts, sizes):
    """The facts that do not hold at these sizes."""
    claims = [(size - floor, False) for size, floor in facts._bounds.floors.items()]
    claims += [(ex.from_atom(atom) - size, True) for atom, size in facts._simplifier.equals.items()]
    claims += [(n * ex.from_atom(atom) - size, True) for atom, (n, size) in facts._simplifier.multiples.items()]
    values = [(size, is_zero, ex.evaluate(size, sizes)) for size, is_zero in claims if ex.symbols(size) <= sizes.keys()]
    return [f"{size} {'==' if is_zero else '>='} 0" for size, is_zero, n in values if n < 0 or (is_zero and n)]


_OPERATIONS = [
    *[(operation, operation) for operation in (operator.add, operator.sub, operator.mul, operator.floordiv) * 2],
    (operator.mod, operator.mod),
    (ex.minimum, min),
    (ex.maximum, max),
    (lambda x, y: ex.select(ex.symbol("a"), x, y), None),
]


def random_size(rng, depth):
    """A size in a, b and c, and a function that computes it with plain integers."""
    if depth == 0 or rng.random() < 0.15:
        leaf = rng.choice(["a", "b", "c", "a", rng.randint(1, 4), rng.randint(-3, 8)])
        return (ex.symbol(leaf), lambda point: point[leaf]) if isinstance(leaf, str) else (leaf, lambda point: leaf)
    symbolic, concrete = rng.choice(_OPERATIONS)
    (left, first), (right, second) = random_size(rng, depth - 1), random_size(rng, rng.randrange(depth))
    if right == 0:
        return left, first
    if concrete is None:
        return symbolic(left, right), lambda point: (second(point), first(point))[point["a"] > 0]
    return symbolic(left, right), lambda point: concrete(first(point), second(point))
