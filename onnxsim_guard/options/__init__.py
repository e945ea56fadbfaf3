"""Everything that the user can ask for, carried as one frozen value."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from onnxsim_guard.errors import GuardError, nearest
from onnxsim_guard.options.targets import PROFILES, Profile, combine
from onnxsim_guard.sizes import KIB, MIB, Growth

if TYPE_CHECKING:
    from onnx import NodeProto

Shapes = Mapping[str | None, Sequence[int]]

PRICE_PER_NODE = 256 * KIB
DEFAULT_GROWTH = Growth(share=0.1, floor=MIB)
_LARGEST_DIMENSION = 1 << 60
_LARGEST_BATCH = 1 << 31
COMPARED_INPUTS = 3
INPUT_FILLS = ("random", "ones", "zeros", "arange")


class DefaultTolerance(float):
    """One that the user did not give, which rounding alone may pass."""


DEFAULT_RTOL, DEFAULT_ATOL = DefaultTolerance(1e-4), DefaultTolerance(1e-5)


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
    target: tuple[str, ...] = ()
    without: frozenset[str] = frozenset()
    max_rank: int | None = None
    fp16_quantize: bool = False
    keep_float32: frozenset[str] = frozenset()

    # What is done to the model before it is projected.
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    overwrite_input_shapes: Shapes = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)
    constant_inputs: Mapping[str, Any] = field(default_factory=dict)
    batch: int | str | None = None
    batch_inputs: Mapping[str, int] = field(default_factory=dict)
    batch_outputs: Mapping[str, int] = field(default_factory=dict)
    unused_output: frozenset[str] = frozenset()
    mutable_initializer: bool = False
    initializers_as_constants: bool = True
    inline_functions: bool = False
    target_opset_version: int | str | None = None
    # Without that, the nearest opset that the tools of --for take, if the model's own is not one.
    opset_for_tools: int | None = None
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
    check_rewrites: bool = True
    check_n: int = 0
    test_input_shapes: Shapes = field(default_factory=dict)
    check_dims: Mapping[str, int] = field(default_factory=dict)
    strict_check: bool = False
    input_data: tuple[Mapping[str, Any], ...] = ()
    input_fill: str = "random"
    custom_lib: str | None = None
    check_rtol: float = DEFAULT_RTOL
    check_atol: float = DEFAULT_ATOL
    certify: bool | None = None
    check_hazards: bool = False
    check_gradients: bool = False
    gradient_precision: str = "fp32"
    range_opt: bool = False

    # How it is stored.
    keep_debug_info: bool = False
    external_data_threshold: int = 100 * MIB
    save_as_external_data: bool = False

    def __post_init__(self) -> None:
        if both := self.always_fold & self.never_fold:
            raise GuardError(f"{min(both)!r} is under both --always-fold and --never-fold; pick one")
        if self.custom_rewriter and self.function_rewrite_rules:
            raise GuardError("custom_rewriter and function_rewrite_rules cannot be combined; pass one")
        if self.input_fill not in INPUT_FILLS:
            raise GuardError(f"input_fill is {self.input_fill!r}; use one of {', '.join(INPUT_FILLS)}")
        if self.check_n < 0:
            raise GuardError(f"CHECK_N is {self.check_n}; give a count of test inputs, 0 or more")
        for name in (name for name in self.target if name not in PROFILES):
            way_out = f"{nearest(name, PROFILES)}; use {', '.join(PROFILES)}"
            raise GuardError(f"--for: there is no tool {name!r}{way_out}")
        if self.max_rank is not None and self.max_rank < 1:
            raise GuardError(f"--max-rank is {self.max_rank}; give the most axes that a value may have, such as 4")
        for flag, sizes in (("--set-dim", self.dims), ("--check-dim", self.check_dims)):
            for name in (name for name, size in sizes.items() if not 0 <= size < _LARGEST_DIMENSION):
                raise GuardError(f"{flag}: {name!r} cannot be {sizes[name]}; give a size from 0 to 2^60")
        if self.keep_float32 and not self.fp16_quantize:
            raise GuardError("--keep-float32 has no effect without --fp16-quantize; add that, or drop it")
        self._check_batch()
        if not self.is_compared and (self.strict_check or (self.check_dims and not self.measures_float16)):
            flag = "--strict-check" if self.strict_check else "--check-dim"
            raise GuardError(f"{flag} has no effect without CHECK_N; give a count of test inputs too, such as 3")

    def _check_batch(self) -> None:
        size = self.batch
        if size is None and (self.batch_inputs or self.batch_outputs):
            flag = "--batch-inputs" if self.batch_inputs else "--batch-outputs"
            raise GuardError(f"{flag} has no effect without --batch; add that, or drop it")
        if size is not None and not (0 < size <= _LARGEST_BATCH if isinstance(size, int) else size.isidentifier()):
            way_out = "give a whole number from 1 to 2^31, such as 8, or a name for a free size, such as batch"
            raise GuardError(f"--batch cannot be {size!r:.60}; {way_out}")

    @property
    def is_compared(self) -> bool:
        """Whether the result is run against the input model."""
        return bool(self.check_n or self.batch)

    @property
    def next_tool(self) -> Profile:
        """What suits every tool that the user named."""
        return combine(self.target)

    @property
    def has_limits(self) -> bool:
        """Whether some nodes are illegal, whatever the opset."""
        return bool(self.without or self.max_rank or self.next_tool.sources)

    @property
    def measures_float16(self) -> bool:
        return self.fp16_quantize and self.check_rewrites

    @property
    def cuts(self) -> bool:
        return bool(self.inputs or self.outputs)

    @property
    def pinning_flags(self) -> list[str]:
        """Those with which the user pinned something."""
        given = {
            "--overwrite-input-shape": self.overwrite_input_shapes,
            "--set-dim": self.dims,
            "--set-input": self.constant_inputs,
        }
        return [flag for flag, pins in given.items() if pins]

    @property
    def changes_inputs(self) -> bool:
        """If so, the sizes of outputs may follow."""
        return bool(self.pinning_flags)

    def optimizes(self, *onnxsim_passes: str) -> bool:
        """Whether the user wants optimization, and these passes. Skipping one also skips our pass for the same work."""
        return self.perform_optimization and self.skipped_optimizers.isdisjoint(onnxsim_passes)

    @property
    def has_default_tolerances(self) -> bool:
        return isinstance(self.check_rtol, DefaultTolerance) and isinstance(self.check_atol, DefaultTolerance)

    @property
    def wants_analysis(self) -> bool:
        return bool(self.certify or self.check_hazards or self.check_gradients or self.range_opt)

    def fold_limit(self, nodes_removed: int) -> int:
        """The most that one fold may add."""
        if self.tensor_size_threshold is not None:
            return self.tensor_size_threshold
        return PRICE_PER_NODE * nodes_removed
