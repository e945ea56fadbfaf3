"""What a run did and why, as plain data. The summary, the JSON and the page are views of it."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import Any

from onnxsim_guard.sizes import KIB

FORMAT_VERSION = 1
NOTICEABLE_BYTES = 16 * KIB
# How far a float16 result may be off, as a share of its largest value.
FLOAT16_TOLERANCE = 0.02
# The key of `bytes_by_reader` for all that is not a tensor: nodes, names and shapes.
GRAPH = "(graph)"


class Action(StrEnum):
    FOLDED = "folded"
    HELD = "held"
    LEFT = "left"
    NARROWED = "narrowed"
    REWRITTEN = "rewritten"
    MERGED = "merged"
    SHRUNK = "shrunk"


class Reason(StrEnum):
    # Why a node is held.
    MAX_SIZE = "max-size"
    SHOULD_FOLD = "should-fold"
    NEVER_FOLD = "never-fold"
    OVERSIZED = "oversized"
    LARGE_INTERMEDIATE = "large-intermediate"
    MAX_GROWTH = "max-growth"
    FUSION_GROWTH = "fusion-growth"
    CAST_BACK = "cast-back"
    UNROLLING = "unrolling"
    # Why it is left, whatever it would cost.
    DECLINED = "declined"
    IN_SUBGRAPH = "in-subgraph"
    UNKNOWN_SIZE = "unknown-size"
    CANNOT_RUN = "cannot-run"
    READS_UNFOLDED = "reads-unfolded"
    NOT_CONSTANT = "not-constant"
    FOLDING_OFF = "folding-off"
    # Why it is folded.
    NO_GROWTH = "no-growth"
    WITHIN_BUDGET = "within-budget"
    ALWAYS_FOLD = "always-fold"
    ALLOW_BLOAT = "allow-bloat"
    # Why it is changed.
    FITS_INT32 = "fits-int32"
    DOWNCAST = "downcast"
    CHEAPER = "cheaper"
    DUPLICATE = "duplicate"
    PATTERN = "pattern"
    # Why it is folded or rewritten, under --for.
    TARGET = "target"


@dataclass(frozen=True)
class Decision:
    """What became of one node or stored tensor, and why.

    `bytes` is what the change added to the model (negative: saved). For a node that is held, left
    or rewritten, it is what folding would have added, or None where that is not known.
    `module` and `source` say where the user's program made the node, if the exporter noted that.
    """

    node: str
    op_type: str
    action: Action
    reason: Reason
    bytes: int | None
    detail: str
    remedy: str = ""
    module: str = ""
    source: str = ""


@dataclass(frozen=True)
class Snapshot:
    """A model in figures. `bytes_by_reader` splits `bytes` by the op that reads each tensor."""

    bytes: int
    nodes: int
    ops: Mapping[str, int]
    bytes_by_reader: Mapping[str, int]


class Verdict(StrEnum):
    NOT_REQUESTED = "not-requested"
    SAME = "same"
    DIFFERENT = "different"
    UNCHECKED = "unchecked"


@dataclass(frozen=True)
class Check:
    verdict: Verdict = Verdict.NOT_REQUESTED
    detail: str = ""
    random_outputs: tuple[str, ...] = ()
    # Where the models part, if they differ.
    value: str | None = None
    node: str | None = None
    distance: float | None = None


@dataclass(frozen=True)
class Comparison:
    """What `compare` finds. If the models differ, `value` is the first that does, and `node` makes it in the second.

    `distance` is the largest difference of its elements. It is infinite for another shape, or a NaN on one side.
    """

    ok: bool
    value: str | None
    node: str | None
    distance: float | None
    detail: str
    random_outputs: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.ok


@dataclass(frozen=True)
class BlankStart:
    """A node, or an input, at which a shape stops following from the named dimensions of the inputs."""

    node: str
    op_type: str
    why: str


@dataclass(frozen=True)
class Undone:
    """A rewrite that was wrong, could not be checked, or made onnxsim fail. Its nodes stay as they were."""

    nodes: tuple[str, ...]
    difference: str
    pass_name: str


@dataclass(frozen=True)
class Unfused:
    """A formula that ends at this node, and that stays spelled out."""

    node: str
    op_type: str
    into: str
    why: str


@dataclass(frozen=True)
class Rewrites:
    """How the rewrites fared at the gate. The `exact` and the `undone` are among the `checked`."""

    checked: int = 0
    # Shapes alone are no evidence, so there are none.
    by_shape_only: int = 0
    not_run: int = 0
    undone: tuple[Undone, ...] = ()
    exact: int = 0
    # The `not_run`, which were left out too.
    declined: tuple[Undone, ...] = ()


@dataclass(frozen=True)
class Conversion:
    """The projected size of a converter's file, and how much of that comes from folding held nodes again."""

    tool: str
    bytes: int
    refolded_bytes: int


@dataclass(frozen=True)
class IllegalNode:
    """A node that a tool of --for, or the flag --without or --max-rank, does not take in this `form`.

    With no `node`, it is the model's opset that is not taken.
    """

    node: str
    op_type: str
    refused_by: str
    form: str
    # The rule that rewrote it, if one did.
    rule: str = ""
    # Under --inspect, whether a run with the same flags would be rid of it.
    is_curable: bool = False


@dataclass(frozen=True)
class RetypedValue:
    """An input or an output, as `role` says, to which --without gave another element type."""

    name: str
    role: str
    before: str
    after: str


@dataclass(frozen=True)
class Declaration:
    """An input or an output. `shape` is None if it has no rank, and holds None for a size that is blank."""

    name: str
    type: str
    shape: tuple[int | str | None, ...] | None


@dataclass(frozen=True)
class Cut:
    """The result's inputs and outputs, under --inputs or --outputs."""

    inputs: tuple[Declaration, ...]
    outputs: tuple[Declaration, ...]


@dataclass(frozen=True)
class Batch:
    """What --batch did. `inputs` and `outputs` have the axis of each that carries the batch."""

    size: int | str
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
    shared_inputs: tuple[str, ...]
    # The model took a batch already, so only its declarations changed.
    was_free: bool


@dataclass(frozen=True)
class OutputError:
    """The largest distance of an output from the input model's, and the largest value that it has there."""

    output: str
    error: float
    peak: float
    is_finite: bool
    has_same_shape: bool

    @property
    def share(self) -> float:
        return self.error / (self.peak or 1)

    @property
    def is_sound(self) -> bool:
        return self.is_finite and self.has_same_shape


class Float32Reason(StrEnum):
    ASKED = "asked"
    # What measuring found.
    RANGE = "range"
    ERROR = "error"
    NOT_RUN = "not-run"
    # The fixed rules.
    LARGE = "large"
    DELICATE = "delicate"
    EXACT = "exact"
    NO_FORM = "no-float16-form"


@dataclass(frozen=True)
class Float32Node:
    node: str
    op_type: str
    reason: Float32Reason


@dataclass(frozen=True)
class Float16:
    """What --fp16-quantize did. There are `errors` only if the model was measured."""

    saved_bytes: int
    too_large: tuple[str, ...]
    float32_nodes: tuple[str, ...]
    errors: tuple[OutputError, ...] = ()
    kept: tuple[Float32Node, ...] = ()

    @property
    def worst(self) -> OutputError | None:
        return max(self.errors, key=lambda entry: (not entry.is_sound, entry.share), default=None)

    @property
    def fault(self) -> str | None:
        """Why the result is not good enough."""
        if (worst := self.worst) is None or (worst.is_sound and worst.share <= FLOAT16_TOLERANCE):
            return None
        if not worst.is_finite:
            return f"in float16, output {worst.output!r} has NaN or infinity where the input model has a number"
        how = f"is off by {worst.share:.1%} of its largest value" if worst.has_same_shape else "changes its shape"
        return f"in float16, output {worst.output!r} {how}"


@dataclass(frozen=True)
class Report:
    before: Snapshot
    after: Snapshot
    unguarded: Snapshot
    decisions: tuple[Decision, ...]
    check: Check = Check()
    warnings: tuple[str, ...] = ()
    skipped_steps: tuple[str, ...] = ()
    unknown_shapes: tuple[str, ...] = ()
    shrinkable_bytes: int = 0
    max_size: int | None = None
    max_size_met: bool = True
    dry_run: bool = False
    input: str | None = None
    output: str | None = None
    side_file: str | None = None
    blank_starts: tuple[BlankStart, ...] = ()
    rewrites: Rewrites = Rewrites()
    targets: tuple[str, ...] = ()
    conversions: tuple[Conversion, ...] = ()
    computed_weights: tuple[str, ...] = ()
    strict_check: bool = False
    free_dimensions: tuple[str, ...] = ()
    dropped_debug_bytes: int = 0
    cut: Cut | None = None
    float16: Float16 | None = None
    unfused: tuple[Unfused, ...] = ()
    legalized: tuple[IllegalNode, ...] = ()
    illegal: tuple[IllegalNode, ...] = ()
    # The opset that --for chose.
    opset_for_tools: int | None = None
    retyped: tuple[RetypedValue, ...] = ()
    narrowed_types: tuple[str, ...] = ()
    batch: Batch | None = None
    # Declared as free, though the shapes prove that each can only be 1.
    unit_dimensions: tuple[str, ...] = ()

    @property
    def fails_check(self) -> bool:
        verdict = self.check.verdict
        is_inaccurate = bool(self.float16 and self.float16.fault)
        return is_inaccurate or verdict is Verdict.DIFFERENT or (self.strict_check and verdict is Verdict.UNCHECKED)

    @property
    def held(self) -> tuple[Decision, ...]:
        return tuple(decision for decision in self.decisions if decision.action is Action.HELD)

    def to_dict(self) -> dict[str, Any]:
        """The report as docs/report.md describes it, ready for `json.dump`."""
        return {"version": FORMAT_VERSION, **_plain(asdict(self))}


@dataclass(frozen=True)
class StoredTensor:
    name: str
    type: str
    shape: tuple[int, ...]
    bytes: int
    kind: str = "weight"
    readers: tuple[str, ...] = ()
    # Its one pattern is that it fits in a narrower type.
    is_narrowable: bool = False


@dataclass(frozen=True)
class Saving:
    flag: str
    bytes: int
    is_lossy: bool


@dataclass(frozen=True)
class Inspection:
    """What --inspect finds. `weight_bytes` and `other_bytes` add up to `bytes`."""

    input: str
    bytes: int
    side_file_bytes: int
    producer: str
    ir_version: int
    opsets: Mapping[str, int]
    inputs: tuple[Declaration, ...]
    outputs: tuple[Declaration, ...]
    ops: Mapping[str, int]
    weight_bytes: Mapping[str, int]
    other_bytes: Mapping[str, int]
    largest: tuple[StoredTensor, ...]
    saved_by_default: int
    savings: tuple[Saving, ...]
    # The part of the patterned bytes that is in such tensors.
    narrowable_bytes: int = 0
    # The tools and flags that it was held against, and what they do not take.
    targets: tuple[str, ...] = ()
    illegal: tuple[IllegalNode, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {"version": FORMAT_VERSION, **_plain(asdict(self))}


def _plain(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, tuple):
        return [_plain(item) for item in data]
    if isinstance(data, float) and not math.isfinite(data):  # JSON has no such numbers.
        return None
    return data.value if isinstance(data, StrEnum) else data
