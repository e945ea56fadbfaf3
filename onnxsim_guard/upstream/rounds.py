"""The pass that runs onnxsim: what each run gets to see, and which of onnxsim's passes it skips."""

from collections.abc import Iterator
from functools import partial

from onnxsim_guard import logs
from onnxsim_guard.errors import WorkError
from onnxsim_guard.options import Options
from onnxsim_guard.options.switches import ONNXSIM, ONNXSIM_FOLDING, ONNXSIM_INFERENCE, Switches
from onnxsim_guard.passes.engine import UNCHANGED, Context, Evidence, Node, PassResult, bookkeeping, commit
from onnxsim_guard.passes.engine.commits import Overhaul, note_declined, note_undone
from onnxsim_guard.passes.engine.manager import Step
from onnxsim_guard.passes.finishing.statistics import work_ahead
from onnxsim_guard.passes.folding.unroll import loop_plan
from onnxsim_guard.policy.explanation import explain_named
from onnxsim_guard.report import Action
from onnxsim_guard.upstream import fusions, internals, set_aside, simplifier
from onnxsim_guard.upstream.bisection import nodes_at_fault, pass_behind
from onnxsim_guard.upstream.differences import Differences
from onnxsim_guard.upstream.exchange import exchange
from onnxsim_guard.upstream.marking import nodes_to_mark
from onnxsim_guard.upstream.set_aside import Aside

# onnxsim and our passes each uncover work for the other. Real models need two or three rounds.
_MOST_ROUNDS = 8
_MOST_FAILURES = 8
# It copies a body's nodes into the outer graph, and loses the nodes' domains on the way.
_FLATTENING_PASSES = {"If": "eliminate_if_with_const_cond"}


class RunOnnxsim:
    """It runs again if another pass has edited its result, or if some weights have not yet been shown to it."""

    name = ONNXSIM

    def __init__(self) -> None:
        self._runs = self._rounds = self._frozen = 0
        self._last_revision: int | None = None
        self._already_inline: set[str] = set()
        self._weights_wait = self._qkv_waits = self._owes_qkv = self._joins_no_qkv = False

    def __call__(self, context: Context) -> PassResult:
        if not context.switches.allows(self.name):
            return UNCHANGED
        if self._last_revision is None:
            # In plain onnxsim, a Shape node that we have folded would keep fuse_qkv back until the
            # better fusion into Gemm has had its turn.
            self._qkv_waits = self._owes_qkv = fusions.has_shape_beside_products(context.declared.model.graph)
        elif not self._has_more(context):
            self._rounds += 1
            is_as_it_left = self._last_revision == context.revision and self._frozen == len(context.frozen)
            if is_as_it_left:
                return UNCHANGED
            if self._rounds >= _MOST_ROUNDS:
                context.findings.warn_of_bound(self.name)
                return UNCHANGED
        nodes, self._frozen = len(context.graph.nodes), len(context.frozen)
        # Each further run shows onnxsim at least one more weight.
        for _ in range(2 * len(context.graph.values) + 2):
            if (modified := self._simplify(context)) or not self._has_more(context):
                break
        self._last_revision = context.revision
        return PassResult(modified, summary=f"run {self._runs}, on {nodes} nodes")

    def steps(self, options: Options) -> Iterator[Step]:
        # The user's own rewrites run inside onnxsim, and are not ours to drop.
        yield Step(self.name, not options.custom_rewriter and not options.function_rewrite_rules)
        yield Step(ONNXSIM_INFERENCE, not options.skip_shape_inference)
        yield Step(ONNXSIM_FOLDING, not options.skip_constant_folding)
        active = simplifier.active_passes(Switches(options))
        yield from (Step(name, is_suspect=True) for name in active)
        yield from (Step(name, is_suspect=False) for name in simplifier.known_passes() if name not in active)

    def _has_more(self, context: Context) -> bool:
        return self._weights_wait or (
            self._owes_qkv and not self._joins_no_qkv and fusions.has_three_products(context.graph)
        )

    def _simplify(self, context: Context) -> bool:
        logs.progress.info("running onnxsim")
        kept, shielded = context.kept, list(fusions.shields(context.plan))
        marked = nodes_to_mark(context)
        if context.switches.extra_passes(lossless=True):  # They may read any weight.
            aside = set_aside.hide_only(context, shielded)
        else:
            # With its weight as an input, a held Transpose needs no mark, and can still melt into a Gemm.
            transposes = {n for n in marked if n.op == "Transpose" and n in kept and not context.overrides.given(n)}
            transposes = {n for n in transposes if kept[n].action is Action.HELD and not n.input(0).exported}
            marked = [node for node in marked if node not in transposes]
            shielded += sorted(node.input(0).name for node in transposes)
            aside = set_aside.choose(context, shielded, self._already_inline)
        self._already_inline.update(value.name for value in aside.inline)
        skipped = []
        if aside.stubs:
            skipped.append("fuse_attention")
        if fusions.has_free_batched_product(context.graph):
            skipped.append(internals.BATCHED_GEMM)
            # In its place fuse_qkv would copy weights that plain onnxsim leaves alone, to save one node in three.
            self._joins_no_qkv |= fusions.has_three_biased_products(context.graph)
        if self._qkv_waits or self._joins_no_qkv:
            skipped.append("fuse_qkv")
        self._runs += 1
        self._weights_wait = aside.unfinished
        self._owes_qkv, self._qkv_waits = self._qkv_waits, self._qkv_waits and aside.unfinished
        if (answer := self._ask(context, marked, aside, skipped)) is None:
            return False
        if not context.options.check_rewrites:
            return bool(commit(context, answer, Evidence.WAIVED))
        revision = context.revision
        declined = Differences(context, answer.model).offer_all()
        for replacement, verdict in declined:
            author = pass_behind(context, replacement) or self.name
            note_declined(context, replacement.matched, verdict, author)
            context.frozen.update(node.name for node in replacement.producers)
        # With those nodes out of its sight, onnxsim may find other work next to them.
        return context.revision != revision or len(context.frozen) != self._frozen

    def _ask(self, context: Context, marked: list[Node], aside: Aside, skipped: list[str]) -> Overhaul | None:
        """A node on which onnxsim fails is frozen, and onnxsim gets the rest again."""
        # The first run is for the weights, which mostly stay. One in a later round mostly changes nothing.
        is_due = self._runs == 1 or (self._rounds and not aside.unfinished)
        meanwhile = partial(work_ahead, context, may_be_final=self._runs > 1) if is_due else None

        def attempt(also_marked: list[Node], also_skipped: list[str]) -> Overhaul | None:
            hidden = list(dict.fromkeys(marked + also_marked))
            off = skipped + also_skipped + _unsafe_passes(context, hidden)
            arguments = simplifier.arguments_for(context.switches, off, profiled=self._runs == 1)
            return exchange(context, hidden, aside, arguments, is_waived=False, meanwhile=meanwhile)

        for _ in range(_MOST_FAILURES):
            try:
                return attempt([], [])
            except WorkError as error:
                if (found := nodes_at_fault(context, attempt, error)) is None:
                    raise
            nodes, undone = found
            marked += nodes
            context.frozen.update(undone.nodes)
            self._frozen = len(context.frozen)
            note_undone(context, undone)
        return attempt([], [])


class RunRewriters:
    """The user's own rewriter, and the lossy passes that they enabled. Apart, so that all else is still checked."""

    name = "rewriters"

    def __init__(self) -> None:
        self._rounds, self._last_revision = 0, -1

    def __call__(self, context: Context) -> PassResult:
        switches = context.switches
        if not switches.has_foreign_rewrites or self._last_revision == context.revision or self._rounds >= _MOST_ROUNDS:
            return UNCHANGED
        aside, arguments = set_aside.hide_only(context, ()), simplifier.arguments_for_rewriters(switches)
        answer = exchange(context, nodes_to_mark(context), aside, arguments, is_waived=True)
        assert answer is not None
        commit(context, answer, Evidence.WAIVED)
        self._rounds, self._last_revision = self._rounds + 1, context.revision
        return PassResult(modified=True)

    def steps(self, options: Options) -> Iterator[Step]:
        return iter(())


@bookkeeping
def explain_held(context: Context) -> PassResult:
    """Why each constant node or Loop that is still there stays, and each fusion that was kept from onnxsim."""
    plan, kept = context.plan, context.kept
    if loops := loop_plan(context):
        kept, context.findings.held_loop_bytes = kept | loops.kept, loops.unguarded_bytes
    held = [*kept.values(), *fusions.shields(plan).values(), *explain_named(plan, context.overrides)]
    context.findings.decisions[:0] = held
    return UNCHANGED


def _unsafe_passes(context: Context, marked: list[Node]) -> list[str]:
    nodes = context.graph.nodes
    if len(context.graph.graphs) == 1:
        return []
    has_domain = any(node.depth for node in marked) or any(node.depth and node.proto.domain for node in nodes)
    pinned = {node.op for node in nodes if node.has_bodies and context.overrides.forbids(node)}
    return [name for op, name in _FLATTENING_PASSES.items() if has_domain or op in pinned]
