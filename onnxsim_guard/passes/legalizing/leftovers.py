"""What is still illegal at the end, and what the user is told of it."""

import shlex
from collections import Counter
from collections.abc import Sequence

from onnxsim_guard import ops
from onnxsim_guard.analysis.cuts import values_before
from onnxsim_guard.errors import GuardError
from onnxsim_guard.ir import scopes
from onnxsim_guard.legality.bans import MAX_RANK
from onnxsim_guard.options.targets import PROFILES
from onnxsim_guard.passes.engine import UNCHANGED, Context, PassResult, bookkeeping
from onnxsim_guard.passes.legalizing.conversion import OLDEST_OPSET_FOR_RULES
from onnxsim_guard.report import IllegalNode

_MOST_FORMS, _MOST_CUTS = 8, 12


@bookkeeping
def note_illegal(context: Context) -> PassResult:
    findings = context.findings
    findings.illegal = illegal_in(context, scopes.opsets(context.model).get(""))
    objectors = dict.fromkeys(each.refused_by for each in findings.illegal)
    findings.ways_out = {
        by: _ways_out(context, [each for each in findings.illegal if each.refused_by == by]) for by in objectors
    }
    return UNCHANGED


def illegal_in(context: Context, opset: int | None) -> list[IllegalNode]:
    limits, tools = context.limits, context.options.target
    found = [
        IllegalNode("", "", tool, f"opset {opset}") for tool in tools if opset not in (PROFILES[tool].opsets or [opset])
    ]
    for node in context.graph.nodes if limits else ():
        found += (
            IllegalNode(node.name, node.op, each.by, each.form) for each in limits.objections(context.graph, node)
        )
    return found if opset else [each for each in found if each.node]


def require_legal(context: Context) -> None:
    for flag in (objector for objector in context.findings.ways_out if objector not in PROFILES):
        raise GuardError(f"{flag} cannot be met, so nothing was written. Left: {_told(context, flag)}")
    if "Constant" in context.options.without and any(
        n.op_type == "Constant" for n in scopes.nodes(context.model.graph)
    ):
        raise GuardError("--without: a body's output, or this IR version, needs a Constant node; drop that name")


def warnings_of_illegal(context: Context) -> list[str]:
    verb = "is projected to have" if context.is_dry_run else "still has"
    stances = {by: "may not take" if by in PROFILES else "forbids" for by in context.findings.ways_out}
    return [f"the result {verb} what {by} {stance}: {_told(context, by)}" for by, stance in stances.items()]


def _told(context: Context, objector: str) -> str:
    left = [each for each in context.findings.illegal if each.refused_by == objector]
    counts, firsts = Counter(each.form for each in left), {each.form: each.node for each in reversed(left)}
    forms = [f"{count} {form}, first at {firsts[form]!r}" if firsts[form] else form for form, count in counts.items()]
    more = [f"and {len(forms) - _MOST_FORMS} more kinds"] * (len(forms) > _MOST_FORMS)
    return f"{'; '.join(forms[:_MOST_FORMS] + more)}. {context.findings.ways_out[objector]}"


def _ways_out(context: Context, left: Sequence[IllegalNode]) -> str:
    names, options = {each.node for each in left}, context.options
    nodes, ways = [node for node in context.graph.nodes if node.name in names], []
    if "" in names and options.target_opset_version:
        ways.append("drop --target-opset, which overrules --for")
    if any(map(context.overrides.forbids, nodes)):
        ways.append("take them out of --never-fold")
    if any(node.constant for node in nodes):
        ways.append("store the constant ones with --always-fold")
    if any(node.op in ops.CONTROL_FLOW for node in nodes):
        ways.append("settle a condition or a count with --set-dim or --set-input")
    elif not all(value.type.static is not None for node in nodes for value in node.reads) and context.symbols.free:
        ways.append("fix the free sizes with --set-dim, which more rules can work with")
    if max_rank := options.max_rank if left[0].refused_by == MAX_RANK else None:
        graph = context.graph.model.graph
        if ends := [
            end.name for end in (*graph.input, *graph.output) if len(end.type.tensor_type.shape.dim) > max_rank
        ]:
            ways.append(f"give {ends[0]!r} fewer axes yourself, since an input or an output keeps its shape")
    if nodes and context.graph.inference.opset < OLDEST_OPSET_FOR_RULES and not options.target_opset_version:
        ways.append(f"try --target-opset {OLDEST_OPSET_FOR_RULES}, which more rules can work with")
    if context.findings.outgrew_budget:
        ways.append("allow a larger --max-growth")
    known = set(scopes.defined_names(context.declared.model.graph))
    if cuts := [value.name for value in values_before(context.graph, nodes, known)]:
        more = f" and {len(cuts) - _MOST_CUTS} more" * (len(cuts) > _MOST_CUTS)
        ways.append(f"cut the model before them with --outputs {shlex.join(cuts[:_MOST_CUTS])}{more}")
    return f"You can {', or '.join(ways or ['export the model without them'])}"
