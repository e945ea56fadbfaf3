"""Everything that the user can ask for, carried as one frozen value."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from onnxsim_guard.errors import GuardError
from onnxsim_guard.sizes import KIB, MIB, Growth

if TYPE_CHECKING:
    from onnx import NodeProto

Shapes = Mapping[str | None, Sequence[int]]

PRICE_PER_NODE = 256 * KIB
DEFAULT_GROWTH = Growth(share=0.1, floor=MIB)
INPUT_FILLS = ("random", "ones", "zeros", "arange")

# Besides onnxsim's passes, the steps that can be left out when a run goes wrong.
FOLDING = "constant folding"
SHRINKING = "--shrink"
ONNXSIM = "onnxsim"
ONNXSIM_INFERENCE = "onnxsim's shape inference"
ONNXSIM_FOLDING = "onnxsim's constant folding"


@dataclass(frozen=True)
class Fold:
    """A node that could be folded, as `should_fold` sees it. The nodes are copies."""

    node: NodeProto
    readers: tuple[NodeProto, ...]
    output_bytes: int
    added_bytes: int


@dataclass(frozen=True)
class Options:
    # The policy.
    max_size: int | None = None
    max_growth: Growth = DEFAULT_GROWTH
    tensor_size_threshold: int | None = None
    never_fold: frozenset[str] = frozenset()
    always_fold: frozenset[str] = frozenset()
    allow_bloat: bool = False
    should_fold: Callable[[Fold], bool | None] | None = None
    narrow: bool = True
    downcast_float64: bool = False
    shrink: bool = False

    # What is done to the model before it is projected.
    overwrite_input_shapes: Shapes = field(default_factory=dict)
    unused_output: frozenset[str] = frozenset()
    mutable_initializer: bool = False
    initializers_as_constants: bool = True
    inline_functions: bool = False
    target_opset_version: int | str | None = None
    onnxruntime_optimization: bool = False

    # How onnxsim simplifies.
    perform_optimization: bool = True
    skipped_optimizers: frozenset[str] = frozenset()
    extra_optimizers: tuple[str, ...] = ()
    skip_constant_folding: bool = False
    skip_shape_inference: bool = False
    include_subgraph: bool = False
    import_custom_schemas: bool = True
    custom_rewriter: Callable[[Any], Any] | None = None
    function_rewrite_rules: Sequence[Any] | None = None
    providers: Sequence[Any] | None = None
    gemm_fusion_backend: str = "ort_cpu"
    profile: str | None = None
    ort_profile: str | None = None
    merge_ort_profile: bool = False

    # How the result is checked.
    check_n: int = 0
    test_input_shapes: Shapes = field(default_factory=dict)
    input_data: Mapping[str, Any] | None = None
    input_fill: str = "random"
    custom_lib: str | None = None
    check_rtol: float = 1e-4
    check_atol: float = 1e-5
    certify: bool | None = None
    check_hazards: bool = False
    check_gradients: bool = False
    gradient_precision: str = "fp32"
    range_opt: bool = False

    # How it is stored.
    external_data_threshold: int = 100 * MIB
    save_as_external_data: bool = False

    # The steps that were found at fault on this model.
    left_out: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if both := self.always_fold & self.never_fold:
            raise GuardError(f"{min(both)!r} is under both --always-fold and --never-fold; pick one")
        if self.custom_rewriter and self.function_rewrite_rules:
            raise GuardError("custom_rewriter and function_rewrite_rules cannot be combined; pass one")
        if self.input_fill not in INPUT_FILLS:
            raise GuardError(f"input_fill is {self.input_fill!r}; use one of {', '.join(INPUT_FILLS)}")
        if self.check_n < 0:
            raise GuardError(f"CHECK_N is {self.check_n}; give a count of test inputs, 0 or more")

    def runs(self, optimizer: str) -> bool:
        """Whether this onnxsim pass, and so any work of ours that does the same, is wanted."""
        return self.perform_optimization and optimizer not in self.skipped_optimizers and optimizer not in self.left_out

    def without(self, steps: Iterable[str]) -> Options:
        left_out = (*self.left_out, *steps)
        return replace(
            self,
            left_out=left_out,
            skip_constant_folding=self.skip_constant_folding or FOLDING in left_out,
            shrink=self.shrink and SHRINKING not in left_out,
        )

    @property
    def wants_analysis(self) -> bool:
        return bool(self.certify or self.check_hazards or self.check_gradients or self.range_opt)

    @property
    def has_foreign_rewrites(self) -> bool:
        """Whether onnxsim will run rewrites that may read any weight and change any declaration."""
        return bool(self.custom_rewriter or self.function_rewrite_rules or any(map(self.runs, self.extra_optimizers)))

    def fold_limit(self, nodes_removed: int) -> int:
        """The most that one fold may add."""
        if self.tensor_size_threshold is not None:
            return self.tensor_size_threshold
        return PRICE_PER_NODE * nodes_removed
