"""The symbols of a model's free dimensions, and what a run has learnt about them."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable

from onnx import GraphProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Dim, Type
from onnxsim_guard.symbolic.expressions import symbol
from onnxsim_guard.symbolic.facts import Facts

# Exporters and inference write these for "any size". Two of them promise nothing, even if they are equal.
_PLACEHOLDER = re.compile(r"None|-1|unk__\d+")


def is_placeholder(dim: Dim) -> bool:
    return dim is None or (isinstance(dim, str) and _PLACEHOLDER.fullmatch(dim) is not None)


def is_made_up(dim: Dim, output: str, axis: int) -> bool:
    """PyTorch names a size that it was not told about after the op, the output and the axis."""
    return is_placeholder(dim) or re.fullmatch(rf"[A-Z]\w*?{re.escape(output)}_dim_{axis}", str(dim)) is not None


class Symbols:
    """It outlives the analyses of a run, so that a fact stays known after the node that taught it has gone."""

    def __init__(self, main: GraphProto) -> None:
        declared = {value.name: Type.from_proto(value.type) for value in main.input}
        shapes = [type_.shape or () for type_ in declared.values()]
        uses = Counter(dim for shape in shapes for dim in shape if isinstance(dim, str))
        repeated = {dim for shape in shapes for dim in shape if shape.count(dim) > 1}
        # The names on the inputs, and those of them that each stand for one size.
        self.declared = frozenset(uses)
        self.named = {
            name: None
            for name, count in uses.items()
            if name not in repeated and (not is_placeholder(name) or (count == 1 and name.startswith("unk__")))
        }
        # The symbols that are made up for the other free dimensions, with the input and the axis of each.
        self.made_up: dict[str, tuple[str, int]] = {}
        self._names = scopes.Names(uses)
        self.inputs = {name: self._with_symbols(name, type_) for name, type_ in declared.items()}
        self.facts = Facts([*self.named, *self.made_up, *uses])
        self._bodies: dict[Hashable, Facts] = {}
        # After onnxsim, a value's name may stand for something else, so the next analysis forgets what is tied to it.
        self.names_have_moved = False

    def facts_in(self, body: Hashable, outer: Facts) -> Facts:
        """For a body, starting with what the last sweep learnt there."""
        facts = self._bodies[body] = outer.child(earlier=self._bodies.get(body))
        return facts

    def forget_values(self) -> None:
        for facts in (self.facts, *self._bodies.values()):
            facts.forget_fresh()
        self.names_have_moved = False

    def are_named(self, names: Iterable[str]) -> bool:
        return all(name in self.named for name in names)

    def _with_symbols(self, name: str, type_: Type) -> Type:
        def size(axis: int, dim: Dim) -> Dim:
            if isinstance(dim, int):
                return dim
            if dim not in self.named:
                dim = self._names.fresh(re.sub(r"\W|^(?=\d)", "_", f"{name}_{axis}"))
                self.made_up[dim] = name, axis
            return symbol(str(dim))

        return type_._replace(shape=type_.shape and tuple(size(*pair) for pair in enumerate(type_.shape)))
