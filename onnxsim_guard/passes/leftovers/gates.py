"""Spelling HardSigmoid so that OpenCV reads it.

OpenCV 4 and 5 take any Mul(a, HardSigmoid(e)) for HardSwish(e), if both alpha=1/6 and beta=0.5 are written out.
"""

import numpy as np

from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.engine import Builder, Node, Rewritten, Value, rule

_DEFAULT_BETA = 0.5


def hard_sigmoid(op: Builder, x: Value, alpha: float, beta: float) -> str:
    is_default = np.float32(beta) == _DEFAULT_BETA
    return op.HardSigmoid(x, alpha=alpha) if is_default else op.HardSigmoid(x, alpha=alpha, beta=beta)


@rule("HardSigmoid(x, alpha=alpha, beta=0.5)")
def omit_default_beta(op: Builder, node: Node, x: Value, alpha: float) -> Rewritten:
    """The input's own may come to stand before a Mul, once the nodes between them go."""
    is_mistaken = scopes.attribute(node.proto, "beta") and np.float32(alpha) == np.float32(1 / 6)
    return hard_sigmoid(op, x, alpha, _DEFAULT_BETA) if is_mistaken else None
