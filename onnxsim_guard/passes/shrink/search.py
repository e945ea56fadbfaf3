"""The cheapest composition of rules that rebuilds a tensor bit for bit."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from onnxsim_guard.analysis.runtime import Kernels, RunError
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.ir.types import from_numpy
from onnxsim_guard.options.targets import Profile
from onnxsim_guard.passes.shrink.rules import ENCODINGS, STRUCTURES, Assembly, Rule
from onnxsim_guard.passes.shrink.samples import equal
from onnxsim_guard.policy.fit import takes

_DEPTH = 6
# About what a node, its name and its saved shape take in the file.
NODE_BYTES = 128


@dataclass(frozen=True)
class Recipe:
    """A node and its operands: arrays to store, further recipes, or names of existing values."""

    op: str
    operands: list["np.ndarray | Recipe | str"]
    attributes: dict[str, Any] = field(default_factory=dict)

    @property
    def ops(self) -> list[str]:
        return [op for operand in self.operands if isinstance(operand, Recipe) for op in operand.ops] + [self.op]

    @property
    def nbytes(self) -> int:
        return NODE_BYTES + sum(operand.nbytes for operand in self.operands if not isinstance(operand, str))


@dataclass(frozen=True)
class RecipeSearch:
    kernels: Kernels
    # The bytes that a node must save to be worth running at every load.
    price: int
    forbidden_ops: Collection[str]
    next_tool: Profile = field(default_factory=Profile)

    def cost(self, stored: np.ndarray | Recipe) -> int:
        return stored.nbytes + (self.price * len(stored.ops) if isinstance(stored, Recipe) else 0)

    def cheapest(self, array: np.ndarray, depth: int = 0, parent: Rule | None = None) -> np.ndarray | Recipe:
        """The array itself, if no recipe is worth its nodes."""
        best: np.ndarray | Recipe = array
        if array.nbytes <= self.price + NODE_BYTES or depth == _DEPTH:
            return best
        for rule in STRUCTURES:
            for offer in rule(array):
                recipe = self._cook(offer.form(), array, depth, rule)
                if recipe and self.cost(recipe) < array.nbytes:
                    return recipe
        offers = [(offer, rule) for rule in ENCODINGS if rule is not parent for offer in rule(array)]
        for offer, rule in sorted(offers, key=lambda pair: pair[0].remaining):
            # An offer that leaves as much as the best so far still has its own node to pay for.
            if offer.remaining + self.price + NODE_BYTES < self.cost(best):
                recipe = self._cook(offer.form(), array, depth, rule)
                best = recipe if recipe and self.cost(recipe) < self.cost(best) else best
        return best

    def rebuilds(self, form: Assembly, array: np.ndarray) -> bool:
        """Run the node under the model's opset in onnxruntime, and compare the bytes."""
        dtypes = from_numpy(form.operands[0].dtype), from_numpy(array.dtype)
        if form.op in self.forbidden_ops or not takes(self.next_tool, form.op, *dtypes):
            return False
        feeds = {f"operand{position}": operand for position, operand in enumerate(form.operands)}
        try:
            (rebuilt,) = self.kernels.run(make_node(form.op, list(feeds), ["rebuilt"], **form.attributes), feeds)
        except RunError:
            return False
        return equal(rebuilt, array)

    def _cook(self, form: Assembly | None, array: np.ndarray, depth: int, rule: Rule) -> Recipe | None:
        if form is None or not self.rebuilds(form, array):
            return None
        return Recipe(form.op, [self.cheapest(operand, depth + 1, rule) for operand in form.operands], form.attributes)
