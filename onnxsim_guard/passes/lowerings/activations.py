"""The activations that another op names in its attributes."""

from typing import NamedTuple

import numpy as np

from onnxsim_guard.passes.engine import Builder, Operand, Value
from onnxsim_guard.passes.engine.drafting import clamp, like

# The names of each one's numbers, in the order in which they are given.
PARAMETERS = {
    **dict.fromkeys(("Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"), ()),
    **dict.fromkeys(("Elu", "LeakyRelu", "ThresholdedRelu"), ("alpha",)),
    **dict.fromkeys(("Affine", "HardSigmoid", "ScaledTanh"), ("alpha", "beta")),
    "HardSwish": (),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
# These are no ops, and so have no defaults.
_FORMULAS = ("Affine", "ScaledTanh")


class NamedActivation(NamedTuple):
    name: str
    numbers: dict[str, float]

    @property
    def is_known(self) -> bool:
        needs_all = self.name in (*_FORMULAS, "Clip")
        return self.name in PARAMETERS and (not needs_all or len(self.numbers) == len(PARAMETERS[self.name]))

    def of(self, op: Builder, tensor: Operand, typed_as: Value) -> str:
        numbers: dict[str, np.ndarray] = {name: like(typed_as, number) for name, number in self.numbers.items()}
        if self.name == "Affine":
            return op.Add(op.Mul(tensor, numbers["alpha"]), numbers["beta"])
        if self.name == "ScaledTanh":
            return op.Mul(op.Tanh(op.Mul(tensor, numbers["beta"])), numbers["alpha"])
        if self.name == "Clip":
            return clamp(op, tensor, numbers["min"], numbers["max"])
        if self.name == "HardSwish" and op.opset < 14:
            return op.Mul(tensor, op.HardSigmoid(tensor, alpha=1 / 6, beta=0.5))
        return op.node_with(1, self.name, tensor, name="", **self.numbers)[0]
