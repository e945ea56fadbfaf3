"""Pools and transposed convolutions, whose windows lie otherwise from one version to the next."""

from typing import Any, NamedTuple

import numpy as np

from onnxsim_guard import ops
from onnxsim_guard.ir.types import FLOATS
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, rule
from onnxsim_guard.passes.engine.drafting import like
from onnxsim_guard.passes.opsets.adapters import adapter, warn_of_two_readings
from onnxsim_guard.passes.opsets.forms import Form, ObstacleError
from onnxsim_guard.symbolic.expressions import Size


class _PoolWindow(NamedTuple):
    """Along one axis."""

    span: int
    stride: int
    before: int
    after: int

    @property
    def may_start_in_padding(self) -> bool:
        """Under ceil_mode."""
        return self.after + self.stride > self.span

    @property
    def overhang(self) -> int:
        """How far ceil_mode lets a window pass the padding, if it must start in the data."""
        return min(self.stride, self.span - self.after) - 1

    def places(self, size: Size, overhang: int) -> Size:
        return (size + self.before + self.after + overhang - self.span) // self.stride + 1


def windows_of(op: Builder, node: Node, kernel: list[int]) -> list[_PoolWindow]:
    rank = len(kernel)
    strides, dilations = (op.graph.setting(node, name) or [1] * rank for name in ("strides", "dilations"))
    pads = op.graph.setting(node, "pads") or [0] * 2 * rank
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=False)]
    return list(map(_PoolWindow, spans, strides, pads[:rank], pads[rank:]))


def _ceiling_windows(op: Builder, pool: Node) -> list[_PoolWindow]:
    """Empty unless ceil_mode decides how many there are."""
    if not op.graph.setting(pool, "ceil_mode") or op.graph.setting(pool, "auto_pad").startswith("SAME"):
        return []
    return windows_of(op, pool, op.graph.setting(pool, "kernel_shape") or [])


@adapter(ops.POOLING, 22, up=True, down=True)
def pool_within_the_input(op: Builder, form: Form) -> None:
    """From 22 on, ceil_mode leaves out a last window that would start in the padding."""
    windows, facts = _ceiling_windows(op, form.node), form.node.facts
    if not any(window.may_start_in_padding for window in windows):
        return
    axes = list(zip(windows, (form.node.input(0).sizes or ())[2:], strict=False))

    def is_as_many(overhangs: list[int]) -> bool:
        pairs = zip(axes, overhangs, strict=False)
        return bool(axes) and all(facts.are_equal(w.places(n, w.overhang), w.places(n, far)) for (w, n), far in pairs)

    if is_as_many([window.stride - 1 for window in windows]):
        return
    if op.opset >= 22:
        warn_of_two_readings(op, form, 22, "a last window that starts in the padding")
    elif is_as_many([0] * len(windows)):
        form.is_structural = False
        form.drop("ceil_mode")
    else:
        raise ObstacleError("its last window may start in the padding")


@rule(ops.POOLING)
def pad_instead_of_ceil_mode(op: Builder, node: Node) -> Rewritten:
    """An average never counts the overhang, so the pads that it does count become a node of their own."""
    if not (windows := _ceiling_windows(op, node)):
        return None
    x: Operand = node.input(0)
    given = np.array([(window.before, window.after) for window in windows], np.int64).T
    pads = given + np.array([(0, window.overhang) for window in windows], np.int64).T
    if op.graph.setting(node, "count_include_pad") and given.any():
        x, pads = op.Pad(x, pads=of_every_axis(given)), pads - given
    # onnxruntime wants each pad shorter than the kernel, which a dilated one's need not be.
    elif node.op == "MaxPool" and (pads >= op.graph.setting(node, "kernel_shape")).any():
        if op.opset < 11 or len(node.outputs) > 1 or node.output.type.dtype not in FLOATS:
            return None
        x, pads = op.Pad(x, np.array(of_every_axis(pads), np.int64), like(node.output, -np.inf)), 0 * pads
    return op.copy(node, x, pads=pads.ravel().tolist(), auto_pad=None, ceil_mode=None, count_include_pad=None)


def of_every_axis(pads: np.ndarray) -> list[int]:
    """The batch and the channels get none."""
    return [pad for side in pads.tolist() for pad in (0, 0, *side)]


@adapter({"ConvTranspose"}, 11, up=True, down=True)
def write_transposed_pads(op: Builder, form: Form) -> None:
    """Opset 11 moved the odd one of the pads that are not written out to the other end."""
    x, mode, wanted = form.node.input(0), form.get("auto_pad"), form.get("output_shape")
    if not wanted and not mode.startswith("SAME"):
        return
    totals = _total_pads(op, form)
    if totals is not None and wanted and not any(total > 0 and total % 2 for total in totals):
        return
    if op.opset >= 11:
        if totals is None or any(total > 0 and total % 2 for total in totals):
            warn_of_two_readings(op, form, 11, "which end gets an odd pad")
        return
    if totals is None or min(totals) < 0:
        free = x.sizes[2:] if wanted and x.sizes else ()
        raise ObstacleError("its pads are not written out, and opset 11 changed how they are chosen", free)
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    form.is_structural = False
    form.drop("auto_pad", "output_shape")
    form.set(pads=less + more if mode == "SAME_UPPER" else more + less)


def _total_pads(op: Builder, form: Form) -> list[int] | None:
    """By axis. None if they depend on a size that is not fixed."""
    kernel: list[Any] = form.get("kernel_shape") or list(form.node.input(1).sizes or ())[2:]
    if not kernel or not all(isinstance(size, int) for size in kernel):
        return None
    windows, extras = windows_of(op, form.node, kernel), form.get("output_padding") or [0] * len(kernel)
    totals: list[Size] = [window.span - window.stride + extra for window, extra in zip(windows, extras, strict=False)]
    if wanted := form.get("output_shape"):
        axes = zip(totals, windows, (form.node.input(0).sizes or ())[2:], wanted[-len(kernel) :], strict=False)
        totals = [total + window.stride * size - made for total, window, size, made in axes]
    fixed = [total for total in totals if isinstance(total, int)]
    return fixed if len(fixed) == len(kernel) else None
