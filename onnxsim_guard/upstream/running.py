"""The pass that runs onnxsim: what each run gets to see, and which of onnxsim's passes it skips."""

from collections.abc import Iterator
from functools import partial

from onnxsim_guard import logs
from onnxsim_guard.errors import WorkError
from onnxsim_guard.gate.verdicts import ILLEGAL
from onnxsim_guard.options import Options
from onnxsim_guard.options.switches import ONNXSIM, ONNXSIM_BATCHED_GEMM, ONNXSIM_FOLDING, ONNXSIM_INFERENCE, Switches
from onnxsim_guard.passes.engine import UNCHANGED, Context, Evidence, Node, PassResult, bookkeeping, commit
from onnxsim_guard.passes.engine.commits import Overhaul
from onnxsim_guard.passes.engine.manager import Step
from onnxsim_guard.passes.finishing.statistics import work_ahead
from onnxsim_guard.passes.folding.unroll import loop_plan
from onnxsim_guard.policy.explanation import explain_named
from onnxsim_guard.report import Action
from onnxsim_guard.upstream import fusions, set_aside, simplifier
from onnxsim_guard.upstream.bisection import nodes_at_fault, pass_behind
from onnxsim_guard.upstream.differences import Differences
from onnxsim_guard.upstream.exchange import exchange
from onnxsim_guard.upstream.marking import nodes_to_mark
from onnxsim_guard.upstream.set_aside import Aside

# The user's rewriter and our passes each uncover work for the other.
_MOST_ROUNDS = 8
_MOST_FAILURES = 8
# It copies a body's nodes into the outer graph, and loses the nodes' domains on the way.
_FLATTENING_PASSES = {"If": "eliminate_if_with_const_cond"}


class RunOnnxsim:
    """One round. That takes several runs only where the weights that it needs do not fit in one."""

    name = ONNXSIM

    def __call__(self, context: Context) -> PassResult:
        if not context.switches.allows(self.name):
            return UNCHANGED
        revision, nodes, shown = context.revision, len(context.graph.nodes), set[str]()
        # Each further run shows onnxsim at least one more weight.
        for runs in range(1, len(context.graph.values) + 3):
            marked, aside = _view(context, shown)
            shown.update(value.name for value in aside.inline)
            if answer := _ask(context, marked, aside, is_first=runs == 1):
                _take(context, answer)
            if not aside.unfinished:
                break
        return PassResult(context.revision != revision, summary=f"on {nodes} nodes, in {runs} of its runs")

    def steps(self, options: Options) -> Iterator[Step]:
        # The user's own rewrites run inside onnxsim, and are not ours to drop.
        yield Step(self.name, not options.custom_rewriter and not options.function_rewrite_rules)
        yield Step(ONNXSIM_INFERENCE, not options.skip_shape_inference)
        yield Step(ONNXSIM_FOLDING, not options.skip_constant_folding)
        active = simplifier.active_passes(Switches(options))
        yield from (Step(name, is_suspect=True) for name in active)
        yield from (Step(name, is_suspect=False) for name in simplifier.known_passes() if name not in active)


def _view(context: Context, shown: set[str]) -> tuple[list[Node], Aside]:
    """The nodes to mark, and the weights to keep back."""
    kept, shielded, marked = context.kept, list(fusions.shields(context.plan)), nodes_to_mark(context)
    if context.switches.extra_passes(lossless=True):  # They may read any weight.
        return marked, set_aside.hide_only(context, shielded)
    # With its weight as an input, a held Transpose needs no mark, and can still melt into a Gemm.
    transposes = {n for n in marked if n.op == "Transpose" and n in kept and not context.overrides.given(n)}
    transposes = {n for n in transposes if kept[n].action is Action.HELD and not n.input(0).exported}
    shielded += sorted(node.input(0).name for node in transposes)
    return [node for node in marked if node not in transposes], set_aside.choose(context, shielded, shown)


def _ask(context: Context, marked: list[Node], aside: Aside, *, is_first: bool) -> Overhaul | None:
    """A node on which onnxsim fails is frozen, and onnxsim gets the rest again."""
    logs.progress.info("running onnxsim")
    skipped = ["fuse_attention"] * bool(aside.stubs)
    skipped += [ONNXSIM_BATCHED_GEMM] * fusions.has_free_batched_product(context.graph)
    meanwhile = partial(work_ahead, context) if is_first else None

    def attempt(also_marked: list[Node], also_skipped: list[str]) -> Overhaul | None:
        hidden = list(dict.fromkeys(marked + also_marked))
        off = skipped + also_skipped + _unsafe_passes(context, hidden)
        arguments = simplifier.arguments_for(context.switches, off, profiled=is_first)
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
        context.findings.tally.undone += (undone,)
    return attempt([], [])


def _take(context: Context, answer: Overhaul) -> None:
    if not context.options.check_rewrites:
        commit(context, answer, Evidence.WAIVED)
        return
    for replacement, ruling in Differences(context, answer.model).offer_all():
        if ruling is not ILLEGAL:  # Finding the pass takes further runs.
            context.findings.tally.decline(replacement.matched, ruling, pass_behind(context, replacement) or ONNXSIM)
        context.frozen.update(node.name for node in replacement.producers)
    context.settle()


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
