"""Which steps run in one attempt: those that the user wants, less those that were found at fault."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace

from onnxsim_guard.options import Options

# The passes that are also known outside their own files, and the two parts of onnxsim that are not passes.
DEAD_CODE = "remove_dead_code"
FOLDING = "fold_constants"
SHRINKING = "shrink"
ONNXSIM = "onnxsim"
ONNXSIM_INFERENCE = "onnxsim's shape inference"
ONNXSIM_FOLDING = "onnxsim's constant folding"
ONNXSIM_UNROLLING = "eliminate_loop_with_const_trip_count"

# onnxsim runs it by default, but does not list it with the default passes.
ONNXSIM_BATCHED_GEMM = "fuse_matmul_add_bias_into_gemm_batched"
_LABELS = {FOLDING: "constant folding", SHRINKING: "--shrink"}

# onnxsim's optional passes that mean to keep what a model computes. The rest quantize, prune, change the signature,
# or stand in for a custom op, and whoever enables one waives its check.
_LOSSLESS = re.compile(
    r"(adjust|eliminate|explicit|fuse|replace)_\w+|rewrite_(?!bev_pool|input_dtype|msdeformattn|trt_)\w+"
    r"|cross_layer_equalization|dilated_conv_to_taps|extract_constant_to_initializer|gemm_transA_to_transpose"
    r"|maxpool_rowmajor_when_indices_unused|neg_to_mul|nop|pow2_to_mul|split_large_gather"
)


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

    def extra_passes(self, *, lossless: bool) -> list[str]:
        """Of those that the user enabled in onnxsim."""
        enabled = filter(self.runs, self.options.extra_optimizers)
        return [name for name in enabled if bool(_LOSSLESS.fullmatch(name)) == lossless]

    @property
    def has_foreign_rewrites(self) -> bool:
        """Whether the user chose rewrites that may change what the model computes, and any declaration."""
        options = self.options
        return bool(options.custom_rewriter or options.function_rewrite_rules or self.extra_passes(lossless=False))


def label_of(step: str) -> str:
    """What warnings and the report call a step that was left out."""
    return _LABELS.get(step, step)
