"""What can be wrong with one attempt's result."""

from dataclasses import dataclass
from enum import Enum, auto

from onnx import ModelProto

from onnxsim_guard.ir.types import Type
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.policy.accounts import bookkeeping_bytes
from onnxsim_guard.policy.budget import Budget
from onnxsim_guard.sizes import KIB, format_size
from onnxsim_guard.storage.encoding import encode
from onnxsim_guard.verify import contract
from onnxsim_guard.verify.reference import Finding

# Shape arithmetic, and the small operands that fusions add, are allowed on any budget.
_TOLERATED_GROWTH = KIB


class FaultKind(Enum):
    CRASH = auto()
    FAILURE = auto()
    BREACH = auto()
    DIFFERENCE = auto()
    GROWTH = auto()


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    description: str
    finding: Finding | None = None

    @property
    def is_fatal(self) -> bool:
        """Whether it leaves no result that is fit to hand over, even with a warning."""
        return self.kind in (FaultKind.CRASH, FaultKind.FAILURE, FaultKind.BREACH)


def breach(original: ModelProto, context: Context, *, full: bool) -> Fault | None:
    """A wrong declaration, or a graph that never fitted the new shapes, is not the result's fault."""
    overridden, declared = context.options.changes_inputs, context.declared
    found = None
    if not context.findings.redeclared:
        found = contract.signature_breach(declared.inputs, declared.outputs, context.model, overridden)
    is_excused = overridden or bool(context.findings.contradicted_outputs)
    found = found or contract.validity_breach(original, context.model, full=full and not is_excused)
    return Fault(FaultKind.BREACH, found) if found else None


def reshaped_output(start: Context, result: Context) -> Fault | None:
    """An output that had its declared shape in the input, and has another now."""
    for name in () if result.switches.has_foreign_rewrites else result.findings.contradicted_outputs:
        declared = next(Type.from_proto(value.type).shape for value in start.declared.outputs if value.name == name)
        given = start.graph.values[name].type.shape
        if declared is not None and given is not None and len(declared) == len(given):
            pairs = zip(declared, given, strict=True)
            if all(a == b for a, b in pairs if isinstance(a, int)):
                return Fault(FaultKind.BREACH, f"output {name!r} changes its shape")
    return None


def overgrowth(original: ModelProto, context: Context, size: int, at_start: Budget) -> Fault | None:
    """Growth past the limit that no fold explains, such as a fusion's."""
    budget = context.budget
    if size <= budget.limit:
        return None
    bookkeeping = bookkeeping_bytes(context.model) - bookkeeping_bytes(original)
    content = encode(context.model, context.weights).size - max(bookkeeping, 0)
    if content <= max(budget.limit, budget.input_size + at_start.ordered) + _TOLERATED_GROWTH:
        return None
    return Fault(
        FaultKind.GROWTH, f"the model grows to {format_size(size)}, past the limit of {format_size(budget.limit)}"
    )
