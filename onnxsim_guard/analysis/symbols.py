"""The symbols of a model's free dimensions, and what a run has learnt about them."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable

from onnx import GraphProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Dim, Type
from onnxsim_guard.symbolic.expressions import symbol
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.symbolic.solving import substituted

# Exporters and inference write these for "any size". Two of them promise nothing, even if they are equal.
_PLACEHOLDER = re.compile(r"None|-1|unk__\d+")


def is_placeholder(dim: Dim) -> bool:
    return dim is None or (isinstance(dim, str) and _PLACEHOLDER.fullmatch(dim) is not None)


def is_made_up(dim: Dim, output: str, axis: int) -> bool:
    """PyTorch names a size that it was not told about after the op, the output and the axis."""
    return is_placeholder(dim) or re.fullmatch(rf"[A-Z]\w*?{re.escape(output)}_dim_{axis}", str(dim)) is not None


class Symbols:
    """Each free axis of an input has a symbol of its own, since people give one name to sizes that differ.

    It outlives the analyses of a run, so that a fact stays known after the node that taught it has gone.
    """

    def __init__(self, main: GraphProto, *, takes_hints: bool = False) -> None:
        self._main = GraphProto(input=main.input)
        declared = {value.name: Type.from_proto(value.type) for value in main.input}
        shapes = [type_.shape or type_.if_present().shape or () for type_ in declared.values()]
        self._uses = Counter(dim for shape in shapes for dim in shape if isinstance(dim, str))
        # Every name on the inputs.
        self.declared = frozenset(self._uses)
        # The symbols that are the user's names. Each stands for the first axis that has it.
        self.named: dict[str, None] = {}
        # The symbols that are made up for the other free axes, with the input and the axis of each.
        self.made_up: dict[str, tuple[str, int]] = {}
        # Those of them whose axis has the name of an earlier one, with that name. It is a hint that they are equal.
        self.namesakes: dict[str, str] = {}
        self._names, self._takes_hints = scopes.Names(self._uses), takes_hints
        self.inputs = {name: self._with_symbols(name, type_) for name, type_ in declared.items()}
        # What each optional input holds, if it is given.
        self.if_present = {name: self._with_symbols(name, t.if_present()) for name, t in declared.items() if t.other}
        self.free = [*self.named, *self.made_up]
        self.facts = Facts([*self.free, *self._uses], takes_hints=takes_hints)
        self.facts.namesakes = self.namesakes
        for type_ in self.inputs.values():
            self.facts.floats.note_input(type_.shape or ())
        self._bodies: dict[Hashable, Facts] = {}
        # After onnxsim, a value's name may stand for something else, so the next analysis forgets what is tied to it.
        self.names_have_moved = False

    def retype(self, name: str, dtype: int) -> None:
        """An input has another element type from now on."""
        self.inputs[name] = self.inputs[name]._replace(dtype=dtype)
        next(value for value in self._main.input if value.name == name).type.tensor_type.elem_type = dtype

    def by_name(self) -> "Symbols":
        """Symbols that take hints, with one for each name, and with what is known of these."""
        merged = Symbols(self._main, takes_hints=True)
        renames = {name: symbol(label) for name, label in self.namesakes.items()}
        merged.facts.learn(substituted((each for each in self.facts.about_inputs() if not each.is_soft), renames))
        return merged

    def facts_in(self, body: Hashable, outer: Facts) -> Facts:
        """For a body, starting with what the last sweep learnt there."""
        key = body, outer.scope
        facts = self._bodies[key] = outer.child(earlier=self._bodies.get(key))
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
            label = str(dim)
            is_name = not is_placeholder(dim) or (self._uses[label] == 1 and label.startswith("unk__"))
            if is_name and label not in self.named:
                self.named[label] = None
                return symbol(label)
            own = self._names.fresh(re.sub(r"\W|^(?=\d)", "_", f"{name}_{axis}"))
            if is_name and self._takes_hints:
                return symbol(label)
            self.made_up[own] = name, axis
            if is_name:
                self.namesakes[own] = label
            return symbol(own)

        if type_.other:
            return type_ if self._takes_hints else type_.without_shape()
        return type_._replace(shape=type_.shape and tuple(size(*pair) for pair in enumerate(type_.shape)))
