"""What each run of onnxsim on a draft gets to see, and which of its passes it skips."""

from collections.abc import Mapping

from onnx import GraphProto

from onnxsim_guard.handoff.exchange import exchange
from onnxsim_guard.passes import set_aside
from onnxsim_guard.passes.hold import steps_to_mark
from onnxsim_guard.planning import fusions
from onnxsim_guard.planning.dataflow import Step
from onnxsim_guard.planning.orders import Orders
from onnxsim_guard.planning.projection import Projection
from onnxsim_guard.report import Action, Decision
from onnxsim_guard.upstream import simplifier

# These copy a body's nodes into the outer graph, and lose the nodes' domains on the way.
_FLATTENING_PASSES = {"If": "eliminate_if_with_const_cond", "Loop": "eliminate_loop_with_const_trip_count"}


class Handoffs:
    """The runs of onnxsim on one draft."""

    def __init__(self, orders: Orders, start: GraphProto) -> None:
        self._orders = orders
        self._already_whole: set[str] = set()
        self._count = 0
        self._weights_wait = False
        # In plain onnxsim, a Shape node that we have folded would keep fuse_qkv back until the
        # better fusion into Gemm has had its turn.
        self._qkv_waits = self._owes_qkv = fusions.has_shape_beside_products(start)

    def has_more(self, projection: Projection) -> bool:
        """Whether some fusion has yet to get its turn."""
        return self._weights_wait or (self._owes_qkv and fusions.has_three_products(projection))

    def simplify(self, projection: Projection, kept: Mapping[Step, Decision], shielded: list[str]) -> bool:
        """Returns whether the draft changed. If not, the projection still stands."""
        options = projection.draft.options
        marked = steps_to_mark(projection, kept, self._orders)
        if options.has_foreign_rewrites:
            aside = set_aside.hide_only(projection, shielded)
        else:
            # With its weight hidden, a held Transpose needs no mark, and can still melt into a Gemm.
            transposes = {s for s in marked if s.op == "Transpose" and s in kept and not self._orders.given(s)}
            transposes = {s for s in transposes if kept[s].action is Action.HELD and not s.input(0).exported}
            marked = [step for step in marked if step not in transposes]
            hidden = shielded + sorted(step.input(0).name for step in transposes)
            aside = set_aside.choose(projection, hidden, self._already_whole)
        self._already_whole.update(value.name for value in aside.whole)
        skipped = self._unsafe_passes(projection, marked) + ["fuse_attention"] * bool(aside.hollow)
        skipped += ["fuse_qkv"] * self._qkv_waits
        self._count += 1
        self._weights_wait = aside.unfinished
        self._owes_qkv, self._qkv_waits = self._qkv_waits, self._qkv_waits and aside.unfinished
        arguments = simplifier.arguments_for(options, skipped, profiled=self._count == 1)
        return exchange(projection, marked, aside, arguments, even_if_same=False) is not None

    def _unsafe_passes(self, projection: Projection, marked: list[Step]) -> list[str]:
        if len(projection.graphs) == 1:
            return []
        has_domain = any(step.depth for step in marked) or any(
            step.depth and step.node.domain for step in projection.steps
        )
        pinned = {step.op for step in projection.steps if step.has_bodies and self._orders.forbids(step)}
        return [name for op, name in _FLATTENING_PASSES.items() if has_domain or op in pinned]
