"""Which steps run in one attempt: those that the user wants, less those that were found at fault."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from onnxsim_guard.options import Options

# The passes that are also known outside their own files, and the two parts of onnxsim that are not passes.
FOLDING = "fold_constants"
SHRINKING = "shrink"
ONNXSIM = "onnxsim"
ONNXSIM_INFERENCE = "onnxsim's shape inference"
ONNXSIM_FOLDING = "onnxsim's constant folding"
ONNXSIM_UNROLLING = "eliminate_loop_with_const_trip_count"

_LABELS = {FOLDING: "constant folding", SHRINKING: "--shrink"}


@dataclass(frozen=True)
class Switches:
    options: Options
    left_out: tuple[str, ...] = ()

    def without(self, steps: Iterable[str]) -> "Switches":
        return replace(self, left_out=(*self.left_out, *steps))

    def allows(self, step: str) -> bool:
        """Neither skipped by name, nor left out."""
        return step not in self.options.skipped_optimizers and step not in self.left_out

    def runs(self, optimizer: str) -> bool:
        """Whether this pass of onnxsim's runs."""
        return self.options.perform_optimization and self.allows(optimizer)

    @property
    def folds(self) -> bool:
        return not self.options.skip_constant_folding and self.allows(FOLDING)

    @property
    def has_foreign_rewrites(self) -> bool:
        """Whether onnxsim will run rewrites that may read any weight and change any declaration."""
        options = self.options
        has_rewriter = options.custom_rewriter or options.function_rewrite_rules
        return bool(has_rewriter or any(map(self.runs, options.extra_optimizers)))


def label_of(step: str) -> str:
    """What warnings and the report call a step that was left out."""
    return _LABELS.get(step, step)
