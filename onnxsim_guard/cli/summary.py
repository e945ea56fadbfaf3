"""A report as lines of text: the one-screen summary, and the full list for --explain."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from onnxsim_guard.cli.numbering import numbered
from onnxsim_guard.cli.phrases import (
    DECLARATIONS_SHOWN,
    NODES_SHOWN,
    Line,
    by_weight,
    counted,
    first_of,
    origin,
    sentence,
)
from onnxsim_guard.cli.target_lines import batch_lines, fit_lines, retyping_lines
from onnxsim_guard.report import (
    GRAPH,
    NOTICEABLE_BYTES,
    Action,
    Comparison,
    Decision,
    Declaration,
    Float32Reason,
    Reason,
    Report,
    Verdict,
)
from onnxsim_guard.sizes import MIB, format_size

NO_DECISIONS = f"No fold or merge moved {format_size(NOTICEABLE_BYTES)} or more, and no constant node is left."
_OP_ROWS = 6
_BLANKS_SHOWN = 2
_HELD_BECAUSE = {
    Reason.MAX_SIZE: ("rejected by --max-size", "a larger --max-size"),
    Reason.OVERSIZED: ("oversized", "--allow-bloat"),
    Reason.LARGE_INTERMEDIATE: ("behind a very large intermediate", "--allow-bloat"),
    Reason.MAX_GROWTH: ("over the growth budget", "a larger --max-growth"),
    Reason.FUSION_GROWTH: ("not fused, to keep within the growth budget", "a larger --max-growth"),
    Reason.UNROLLING: ("too large to unroll", "--always-fold Loop"),
    Reason.NEVER_FOLD: ("named by --never-fold", ""),
    Reason.SHOULD_FOLD: ("refused by should_fold", ""),
    Reason.CAST_BACK: ("restoring float64", ""),
}
_CHANGES = {
    Action.REWRITTEN: ("Rewrote", "oversized node", "whose folds would add {}"),
    Action.NARROWED: ("Narrowed", "node", "whose results are {} smaller"),
    Action.MERGED: ("Merged", "duplicated constant", "saving {}"),
    Action.SHRUNK: ("Shrank", "constant", "saving {}"),
}
_FLOAT32_BECAUSE = {
    Float32Reason.ASKED: "named by --keep-float32",
    Float32Reason.RANGE: "measured near an end of float16's range",
    Float32Reason.ERROR: "needed to bring the error down",
    Float32Reason.LARGE: "on a mask or another large constant",
    Float32Reason.DELICATE: "on counts, squares, sums or an epsilon",
    Float32Reason.EXACT: "on sizes, positions, angles or offsets",
    Float32Reason.NOT_RUN: "in bodies that no test input ran",
    Float32Reason.NO_FORM: "with no float16 form",
}
_VERDICTS = {
    Verdict.SAME: ("the same", "green"),
    Verdict.DIFFERENT: ("different", "red"),
    Verdict.UNCHECKED: ("could not be checked", "yellow"),
}


def summary(report: Report, *, is_explained: bool = False) -> Iterator[Line]:
    """After the explanation, it neither repeats that nor points to it."""
    yield from _table(report)
    growth = report.unguarded.bytes / max(report.before.bytes, 1)
    times = f", {growth:,.{int(growth < 10)}f} times the input" if growth >= 1.5 else ""
    stage = ", before quantizing" if "quantize" in report.targets or report.float16 else ""
    yield f"Plain onnxsim is projected to produce {format_size(report.unguarded.bytes)}{times}{stage}.", ""
    if report.cut:
        yield from declaration_lines(report.cut.inputs, report.cut.outputs)
    yield from retyping_lines(report)
    yield from batch_lines(report)
    yield from _held(report.held, is_explained)
    for line in (*_changes(report, is_explained), *_growth(report), *_notes(report, is_explained)):
        yield line, ""
    yield from debug_info_lines(report)
    yield from fit_lines(report)
    yield from check_lines(report, is_explained=is_explained)
    yield from float16_lines(report)
    if report.dry_run:
        yield ("Dry run: no model was written. The figures are projected, and leave out onnxsim's fusions.", "bold")
    elif report.output:
        yield (
            f"Wrote {report.output}" + (f", and its weights to {report.side_file}" if report.side_file else ""),
            "bold",
        )


def one_line(report: Report) -> str:
    sizes = f"{format_size(report.before.bytes)} -> {format_size(report.after.bytes)}"
    parts = [sizes, f"{report.before.nodes} -> {report.after.nodes} nodes", f"{len(report.held)} held"]
    if report.check.verdict in _VERDICTS:
        parts.append(f"check: {_VERDICTS[report.check.verdict][0]}")
    if worst := report.float16 and report.float16.worst:
        parts.append(f"float16 error: {worst.share:.2%}")
    if report.retyped:
        parts.append(f"{len(report.retyped)} of the inputs and outputs retyped")
    parts += (f"{name} narrowed" for name in report.narrowed_types)
    if report.dropped_debug_bytes:
        parts.append(f"{format_size(report.dropped_debug_bytes)} of debugging metadata dropped")
    if report.side_file:
        parts.append(f"weights in {report.side_file}")
    return f"{report.input}: {', '.join(parts)}"


def explanation(report: Report) -> Iterator[Line]:
    if not report.decisions:
        yield NO_DECISIONS, ""
    for decision in by_weight(_standing(report.decisions)):
        yield f"{decision.action} {sentence(decision)}", ""
        if where := origin(decision):
            yield f"  from {where}", ""
    for undone in report.rewrites.undone:
        yield f"undid {undone.pass_name} at {', '.join(undone.nodes)}: {undone.difference}", ""
    for declined in report.rewrites.declined:
        yield f"declined {declined.pass_name} at {', '.join(declined.nodes)}: {declined.difference}", ""
    for each in report.legalized:
        yield f"rewrote {each.node} with {each.rule}: {each.refused_by} takes no {each.form}", ""
    for each in (each for each in report.illegal if each.node):
        yield f"kept {each.node}, though {each.refused_by} takes no {each.form}", ""
    for formula in report.unfused:
        yield f"{formula.node} [{formula.op_type}] is not fused into {formula.into}: {formula.why}", ""
    for entry in report.float16.kept if report.float16 else ():
        yield f"kept {entry.node} [{entry.op_type}] in float32: {_FLOAT32_BECAUSE[entry.reason]}", ""
    for start in report.blank_starts:
        yield f"unknown shape from {start.node} [{start.op_type}] on: {start.why}", ""


def declaration_lines(inputs: Sequence[Declaration], outputs: Sequence[Declaration]) -> Iterator[Line]:
    """Many values share a line for each type."""
    for role, values in (("Input", inputs), ("Output", outputs)):
        groups: defaultdict[tuple[str, int], list[str]] = defaultdict(list)
        for place, value in enumerate(values):
            groups[type_of(value), place * (len(values) <= DECLARATIONS_SHOWN)].append(value.name)
        for (type_, _), names in groups.items():
            heading = f"{len(names)} {role.lower()}s" if len(names) > 1 else role
            yield f"{heading} {', '.join(numbered(names))}: {type_}", ""


def type_of(value: Declaration) -> str:
    if value.shape is None:
        return value.type
    return f"{value.type}[{', '.join('?' if dim is None else str(dim) for dim in value.shape)}]"


def float16_lines(report: Report) -> Iterator[Line]:
    if (half := report.float16) is None:
        return
    staying = f", and leaves {counted(len(half.float32_nodes), 'node')} in float32" if half.float32_nodes else ""
    yield f"float16 saves {format_size(half.saved_bytes)} of weights{staying}{':' if staying else '.'}", ""
    for reason, because in _FLOAT32_BECAUSE.items():
        if names := [entry.node for entry in half.kept if entry.reason is reason]:
            yield f"  {len(names)} {because}: {first_of(names, 2)}", ""
    if half.too_large:
        yield f"Too large for float16, and kept as float32: {first_of(half.too_large, NODES_SHOWN)}.", ""
    if (worst := half.worst) and worst.is_sound:
        share = f"{worst.share:.2%} of that output's largest value"
        yield f"The largest error in float16 is {worst.error:.2g}, in {worst.output}: {share}.", ""
    elif not worst:
        yield "float16 is lossy, and its error was not measured.", "yellow"


def comparison_lines(found: Comparison) -> Iterator[Line]:
    words, style = _VERDICTS[Verdict.SAME if found.ok else Verdict.DIFFERENT]
    yield f"The models are {words}: {found.detail}.", style
    if found.random_outputs:
        yield f"Random outputs, not compared: {', '.join(found.random_outputs)}.", ""


def debug_info_lines(report: Report) -> Iterator[Line]:
    if report.dropped_debug_bytes:
        verb, size = "Would drop" if report.dry_run else "Dropped", format_size(report.dropped_debug_bytes)
        yield f"{verb} {size} of the exporter's debugging metadata (--keep-debug-info keeps it).", ""


def check_lines(report: Report, *, is_explained: bool) -> Iterator[Line]:
    check, rewrites = report.check, report.rewrites
    if rewrites.checked or rewrites.not_run or rewrites.undone:
        why = "" if is_explained else " (--explain says why)"
        undone, left_out = why if rewrites.undone else "", f", and so were not made{why}" if rewrites.not_run else ""
        counts = (
            f"{rewrites.checked} checked, {len(rewrites.undone)} undone{undone}, {rewrites.not_run} could not be run"
        )
        yield f"Rewrites: {counts}{left_out}.", "yellow" if rewrites.undone else ""
    if check.verdict in _VERDICTS:
        words, style = _VERDICTS[check.verdict]
        yield f"Check: {words}: {check.detail}.", style
        if check.random_outputs:
            yield f"Random outputs, not compared: {', '.join(check.random_outputs)}.", ""


def problems(report: Report) -> Iterator[str]:
    """What makes the exit status non-zero."""
    if report.float16 and (fault := report.float16.fault):
        way_out = "if the test inputs are unlike yours, give some with --input-data-path; or drop --fp16-quantize"
        yield f"{fault}, and keeping more nodes in float32 does not cure that; {way_out}"
    elif report.check.verdict is Verdict.DIFFERENT and report.float16:
        yield f"the result is different: {report.check.detail}; try it without --fp16-quantize"
    elif report.check.verdict is Verdict.DIFFERENT:
        yield (
            f"the result is different: {report.check.detail}; leaving steps out does not cure it, "
            "so use it with care, or widen --check-atol and --check-rtol"
        )
    elif report.fails_check:
        yield f"--strict-check: the result could not be checked: {report.check.detail}"
    if not report.max_size_met:
        fate = "is projected at" if report.dry_run else "was written, at"
        yield (
            f"--max-size {format_size(report.max_size or 0)} cannot be met, even with no fold that adds bytes: "
            f"the result {fate} {format_size(report.after.bytes)} ({report.after.bytes} bytes); "
            "raise the limit, or try --shrink"
        )


def _table(report: Report) -> Iterator[Line]:
    before, after = report.before.ops, report.after.ops
    ops = sorted({*before, *after}, key=lambda op: (-abs(before.get(op, 0) - after.get(op, 0)), -after.get(op, 0), op))
    shown = ops if len(ops) <= _OP_ROWS + 1 else ops[:_OP_ROWS]
    rows = [(op, before.get(op, 0), after.get(op, 0)) for op in shown]
    if rest := ops[len(shown) :]:
        old, new = (sum(side.get(op, 0) for op in rest) for side in (before, after))
        rows.append((f"{len(rest)} other ops", old, new))
    width = max([10, *(len(row[0]) for row in rows)])

    def row(label: str, old: object, new: object) -> str:
        return f"{label:<{width}} {old:>10} {new:>10}"

    yield row("", "before", "projected" if report.dry_run else "after"), "bold"
    yield from ((row(*cells), "") for cells in rows)
    yield row("All nodes", report.before.nodes, report.after.nodes), "bold"
    yield row("Size", format_size(report.before.bytes), format_size(report.after.bytes)), "bold"


def _held(held: Sequence[Decision], is_explained: bool) -> Iterator[Line]:
    groups: defaultdict[Reason, list[Decision]] = defaultdict(list)
    for decision in by_weight(held):
        groups[decision.reason].append(decision)
    if not groups:
        yield "Held nothing.", ""
    for reason, group in groups.items():
        because, flag = _HELD_BECAUSE[reason]
        way_out = f" ({flag} folds them all)" if flag and len(group) > 1 and all(d.remedy for d in group) else ""
        heading = f"Held {counted(len(group), 'node')}, {because}{way_out}"
        if is_explained:
            yield f"{heading}.", "yellow"
            continue
        shown = group[: max(NODES_SHOWN // len(groups), 1)]
        more = f"; the {'largest' if len(shown) == 1 else f'{len(shown)} largest'}" if len(group) > len(shown) else ""
        yield f"{heading}{more}:", "yellow"
        yield from ((f"  {sentence(decision)}", "") for decision in shown)


def _standing(decisions: Sequence[Decision]) -> list[Decision]:
    """Without the narrowing of a node that was then rewritten away."""
    gone = {decision.node for decision in decisions if decision.action is Action.REWRITTEN}
    return [d for d in decisions if d.action is not Action.NARROWED or d.node not in gone]


def _changes(report: Report, is_explained: bool) -> Iterator[str]:
    told = _standing(report.decisions)
    for action, (verb, noun, effect) in _CHANGES.items():
        group = by_weight([decision for decision in told if decision.action is action])
        if len(group) == 1:
            yield f"{verb} 1 {noun}." if is_explained else f"{verb} {sentence(group[0])}"
        elif group:
            total = format_size(abs(sum(decision.bytes or 0 for decision in group)))
            yield f"{verb} {counted(len(group), noun)}, {effect.format(total)}; the largest is {group[0].node}."


def _growth(report: Report) -> Iterator[str]:
    before, after = report.before, report.after
    total = after.bytes - before.bytes + report.dropped_debug_bytes
    if total < max(NOTICEABLE_BYTES, before.bytes // 100):
        return
    graph = after.bytes_by_reader.get(GRAPH, 0) - before.bytes_by_reader.get(GRAPH, 0) + report.dropped_debug_bytes
    graph = min(max(graph, 0), total)
    parts = {"constants": total - graph, "nodes, names and saved shapes": graph}
    split = ", and ".join(f"{format_size(size)} in {where}" for where, size in parts.items() if size)
    is_budgeted = any(decision.reason is Reason.WITHIN_BUDGET for decision in report.decisions)
    subject = "Debugging metadata aside, the model" if report.dropped_debug_bytes else "The model"
    yield f"{subject} grows by {split}{' (a smaller --max-growth folds less)' if is_budgeted else ''}."


def _notes(report: Report, is_explained: bool) -> Iterator[str]:
    pointer = "" if is_explained else " (--explain lists them)"
    if left := sum(decision.action is Action.LEFT for decision in report.decisions):
        yield f"Left {counted(left, 'node')} unfolded for reasons other than size{pointer}."
    blanks = () if is_explained else report.blank_starts
    for start in blanks[:_BLANKS_SHOWN]:
        yield f"Shapes are not fully known from {start.node} [{start.op_type}] on: {start.why}."
    if more := len(blanks[_BLANKS_SHOWN:]):
        yield f"Unknown shapes start at {counted(more, 'more place')}{pointer}."
    if report.shrinkable_bytes >= max(MIB, report.after.bytes // 10):
        yield f"--shrink would save about {format_size(report.shrinkable_bytes)} more."
