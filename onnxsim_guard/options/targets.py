"""What the user's next tool does with held nodes, and which ops it lacks.

`python -m scripts.converters.probe` checks the table against the tools themselves. Dtypes go by their
lower-case ONNX names, so float32 is "float".
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TypeVar

from onnxsim_guard import ops
from onnxsim_guard.options.support import Support, support_in

_Member = TypeVar("_Member")


@dataclass(frozen=True)
class Profile:
    """The defaults describe onnxruntime, which runs a model as it is. A set that is None holds everything."""

    # The files under `support` that say which nodes it takes, other than constant ones. With none, it takes all.
    sources: tuple[str, ...] = ()
    # The (op, dtype) pairs that it takes with all inputs constant.
    held: frozenset[tuple[str, str]] | None = None
    # Exceptions, for a tool that takes all else.
    refused: frozenset[tuple[str, str]] = frozenset()
    # Ops whose weight (for Gather, the table) must be an initializer when another input is an activation.
    plain_weights: frozenset[str] = frozenset()
    # It folds a held node again if the result has at most this many bytes, and these ops at any size.
    refolds_up_to: float = 0
    always_refolds: frozenset[str] = frozenset()
    # An int32 index works wherever an int64 one does, and never makes the converted file larger.
    narrows: bool = True
    # The highest rank of constant index with which it gathers from an activation, on any axis. From 2 on, it
    # also takes the Transpose of a result of rank 5.
    gather_index_rank: float = math.inf
    # The ops that it gets right when they broadcast a small constant against an activation.
    broadcasting: frozenset[str] | None = None
    # It does so too where the first operand is one element that has axes.
    broadcasts_lone_first: bool = True
    # It leaves (x + row) + column as two nodes, and does not store their sum. Ask `broadcasts` too:
    # where Add is unsafe, two Subs of the negated constants give the same result.
    keeps_two_adds: bool = True
    # It drops a first axis of 1, and loses track of that once it is merged with another.
    strips_batch: bool = False
    # It stores a kernel once for each Conv that reads it.
    copies_kernels: bool = False
    # The bytes in which it stores one element.
    int64_bytes: int = 8
    bool_bytes: int = 1

    @property
    def supports(self) -> list[Support]:
        return [*map(support_in, self.sources)]

    @cached_property
    def lacks(self) -> frozenset[str]:
        """The ops of the standard that it takes in no form."""
        return frozenset(
            op
            for each in self.supports
            for op in ops.STANDARD
            if op not in each.takes or [] in each.refuses.get(op, ())
        )

    @property
    def opsets(self) -> range | None:
        ranges = [each.opsets for each in self.supports]
        return range(max(each.start for each in ranges), min(each.stop for each in ranges)) if ranges else None

    def takes(self, op: str, *dtypes: str) -> bool:
        """Give the result's dtype; for a comparison, the input's; for a Cast, both."""
        pairs = {(op, dtype) for dtype in dtypes}
        return pairs.isdisjoint(self.refused) and (self.held is None or pairs <= self.held)

    def refolds(self, op: str, result_bytes: int) -> bool:
        return op in self.always_refolds or 0 < result_bytes <= self.refolds_up_to

    def broadcasts(self, op: str) -> bool:
        return self.broadcasting is None or op in self.broadcasting

    def stored_bytes(self, dtype: str, onnx_bytes: int) -> int:
        """The converted size of a folded tensor that takes `onnx_bytes` in ONNX."""
        if dtype == "int64":
            return onnx_bytes // 8 * self.int64_bytes
        return onnx_bytes * self.bool_bytes if dtype == "bool" else onnx_bytes


def _each(names: str, dtypes: str) -> frozenset[tuple[str, str]]:
    return frozenset((op, dtype) for op in names.split() for dtype in dtypes.split())


_NUMBERS = "float int32 int64"
_COPYING = "Concat ConstantOfShape Expand Gather Pad Reshape Slice Squeeze Tile Transpose Trilu Unsqueeze"
_ARITHMETIC = "Add Div Max Min Mul Sub"
# All that the probe tries. Anything else counts as not taken.
_TRIED = (
    _each(_COPYING, f"{_NUMBERS} float16 bool")
    | _each("Where", f"{_NUMBERS} float16")
    | _each(f"{_ARITHMETIC} Equal Greater GreaterOrEqual Less LessOrEqual Range", _NUMBERS)
    | _each("Abs Ceil Clip Cos Erf Exp Floor Log MatMul Neg Reciprocal Relu Sigmoid Sin Sqrt Tanh", "float")
    | _each("And Not Or", "bool")
    | _each("Cast", f"{_NUMBERS} float16 bool int8 uint8 int16")
)
_BROADCASTING = ops.named(f"{_ARITHMETIC} Where")

PROFILES = {
    "onnxruntime": Profile(),
    "openvino": Profile(sources=("openvino",), held=_TRIED, gather_index_rank=2, broadcasting=_BROADCASTING),
    "mnn": Profile(
        sources=("mnn",),
        copies_kernels=True,
        held=_TRIED - _each("Where", f"{_NUMBERS} float16") - _each("ConstantOfShape Trilu", "float16"),
        refolds_up_to=math.inf,
        gather_index_rank=2,
        # After a Conv, it mistakes an added constant with as many elements as there are channels for a bias.
        broadcasting=_BROADCASTING - ops.named("Add Where"),
        broadcasts_lone_first=False,
        int64_bytes=4,
        bool_bytes=4,
    ),
    "ncnn": Profile(
        sources=("ncnn",),
        strips_batch=True,
        held=_TRIED,
        plain_weights=ops.named("Gemm"),
        refolds_up_to=math.inf,
        narrows=False,
        gather_index_rank=0,  # Such a Gather converts without complaint, and gives wrong results.
        broadcasting=ops.named(_ARITHMETIC),
        int64_bytes=4,
    ),
    "tract": Profile(
        sources=("tract",),
        held=_TRIED - _each("Pad", "bool"),
        refolds_up_to=4 << 20,
        always_refolds=ops.named("ConstantOfShape Range"),  # Also an Expand of one element.
        narrows=False,  # Halving an index can bring it under the size that tract folds.
        gather_index_rank=2,
        broadcasting=_BROADCASTING,
    ),
    # It guesses each constant's layout from its sizes, so other ops work in one model and fail in the next.
    "onnx2tf": Profile(
        sources=("onnx2tf",),
        held=_each("ConstantOfShape", f"{_NUMBERS} float16"),
        plain_weights=ops.named("Conv ConvTranspose"),
        refolds_up_to=math.inf,
        narrows=False,
        gather_index_rank=2,
        broadcasting=frozenset(),
        keeps_two_adds=False,
    ),
    # Version 5 takes nearly every held node. These are the limits of 4.
    "opencv": Profile(
        sources=("opencv4", "opencv5"),
        held=frozenset(
            (op, dtype)
            for op, dtype in _TRIED - _each("Range", "int32 int64")
            if dtype != "bool" and op not in ops.named("Abs Cast Clip Gather Neg Pad Relu Tanh Trilu Where")
        ),
        gather_index_rank=2,
        broadcasting=ops.named(_ARITHMETIC),
    ),
    "rknn": Profile(
        sources=("rknn",),
        held=_TRIED - _each("Trilu", "int32"),
        refolds_up_to=math.inf,
        gather_index_rank=1,
        broadcasting=_BROADCASTING,
        keeps_two_adds=False,
    ),
    # Not run, but read from NVIDIA's table of operators for 10.15. That has the 8-bit types only as quantized
    # values, inputs or outputs, and does not say what is folded. The table for 8.4 wants plain kernels.
    "tensorrt": Profile(
        sources=("tensorrt",),
        held=_TRIED - _each("Cast", "int8 uint8 int16") - _each("Pad", "bool"),
        plain_weights=ops.named("Conv ConvTranspose"),
    ),
    # A quantizer passes over the ops that it does not know, and onnxruntime runs its result.
    "quantize": Profile(refused=_each("Gather", "float16"), plain_weights=ops.named("Conv Gather Gemm MatMul")),
}
# These passes of onnxsim's make ops of onnxruntime's own, which converters lack and the 4-bit quantizer passes over.
ONNXRUNTIME_FUSIONS = ops.named("fuse_attention fuse_gqa")
# These make one standard op out of several simpler ones.
_OP_OF_FUSION = {
    "fuse_gelu": "Gelu",
    "fuse_layer_norm": "LayerNormalization",
    "fuse_lp_normalization": "LpNormalization",
    "fuse_rms_norm": "RMSNormalization",
    "fuse_rope": "RotaryEmbedding",
}
# The tools whose files were weighed, so that their size can be projected.
CONVERTERS = ("openvino", "mnn", "ncnn", "tract", "onnx2tf")


@cache
def combine(names: tuple[str, ...]) -> Profile:
    """The profile that suits all these tools: what each takes, and the most that any folds or stores."""
    profiles = [PROFILES[name] for name in names] or [Profile()]
    return Profile(
        sources=tuple(source for profile in profiles for source in profile.sources),
        held=_common(profile.held for profile in profiles),
        refused=frozenset(pair for profile in profiles for pair in profile.refused),
        plain_weights=frozenset(op for profile in profiles for op in profile.plain_weights),
        refolds_up_to=max(profile.refolds_up_to for profile in profiles),
        always_refolds=frozenset(op for profile in profiles for op in profile.always_refolds),
        narrows=all(profile.narrows for profile in profiles),
        gather_index_rank=min(profile.gather_index_rank for profile in profiles),
        broadcasting=_common(profile.broadcasting for profile in profiles),
        broadcasts_lone_first=all(profile.broadcasts_lone_first for profile in profiles),
        keeps_two_adds=all(profile.keeps_two_adds for profile in profiles),
        strips_batch=any(profile.strips_batch for profile in profiles),
        int64_bytes=max(profile.int64_bytes for profile in profiles),
        bool_bytes=max(profile.bool_bytes for profile in profiles),
    )


def unwanted_fusions(names: tuple[str, ...], without: frozenset[str]) -> frozenset[str]:
    """onnxsim's passes that make an op which these tools lack. Only onnxruntime, named alone, gets its own ops."""
    lacking = frozenset(name for name, op in _OP_OF_FUSION.items() if op in combine(names).lacks | without)
    return lacking if names == ("onnxruntime",) else lacking | ONNXRUNTIME_FUSIONS


def _common(sets: Iterable[frozenset[_Member] | None]) -> frozenset[_Member] | None:
    limited = [members for members in sets if members is not None]
    return frozenset.intersection(*limited) if limited else None
