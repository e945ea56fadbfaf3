"""The summary's lines on what was done for the user's target: a tool, a type, a rank or a batch."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from onnxsim_guard.cli.numbering import numbered
from onnxsim_guard.cli.phrases import DECLARATIONS_SHOWN, NODES_SHOWN, Line, by_weight, counted, first_of, sentence
from onnxsim_guard.report import (
    NOTICEABLE_BYTES,
    Action,
    Reason,
    Report,
)
from onnxsim_guard.sizes import format_size

_COST_OF_NARROWING = {
    "float64": "float64 became float32, which loses precision.",
    "int64": "int64 became int32, so the model's integers must stay within 2,147,483,647.",
}


def retyping_lines(report: Report) -> Iterator[Line]:
    groups: defaultdict[tuple[str, str, str], list[str]] = defaultdict(list)
    for value in report.retyped:
        groups[value.role, value.before, value.after].append(value.name)
    for (role, before, after), names in groups.items():
        shown = first_of(names, DECLARATIONS_SHOWN)
        subject = f"{role.capitalize()}s {shown} are" if len(names) > 1 else f"{role.capitalize()} {shown} is"
        yield f"{subject} now {after}, not {before}{': 0 for false and 1 for true' * (before == 'bool')}.", "yellow"
    yield from ((_COST_OF_NARROWING[name], "yellow") for name in report.narrowed_types)


def batch_lines(report: Report) -> Iterator[Line]:
    def told(axes: Mapping[str, int]) -> str:
        groups = {axis: [name for name in axes if axes[name] == axis] for axis in sorted(set(axes.values()))}
        return " and ".join(", ".join(numbered(each)) + f" (axis {axis})" * bool(axis) for axis, each in groups.items())

    if batch := report.batch:
        size = f"a batch of {batch.size}" if isinstance(batch.size, int) else f"a free batch, called {batch.size}"
        subject = "The inputs {} have" if len(batch.inputs) > 1 else "The input {} has"
        yield f"{subject.format(told(batch.inputs))} {size}.", ""
        if batch.shared_inputs:
            yield f"All samples share {', '.join(numbered(batch.shared_inputs))} (--batch-inputs changes that).", ""
        if moved := {name: axis for name, axis in batch.outputs.items() if axis}:
            yield f"The samples' results are joined on the first axis, but for {told(moved)}.", ""
        if batch.was_free:
            yield "The model's batch was free already, so only its declarations changed.", ""
    for name in report.unit_dimensions:
        yield (
            f"The dimension {name} is declared free, but can only be 1 (if it is a batch, --batch frees it).",
            "yellow",
        )


def fit_lines(report: Report) -> Iterator[Line]:
    """What was done for the next tool, and what it will make of the result."""
    folded = by_weight([d for d in report.decisions if d.action is Action.FOLDED and d.reason is Reason.TARGET])
    if len(folded) == 1:
        yield f"Folded {sentence(folded[0])}", ""
    elif folded:
        total = format_size(sum(decision.bytes or 0 for decision in folded))
        yield f"Folded {len(folded)} nodes for the next tool, adding {total}; the largest is {sentence(folded[0])}", ""
    for objector in dict.fromkeys(each.refused_by for each in report.legalized):
        counts = Counter(
            op for _, op in dict.fromkeys((e.node, e.op_type) for e in report.legalized if e.refused_by == objector)
        )
        kinds = first_of([f"{count} {op}" for op, count in counts.most_common()], NODES_SHOWN)
        yield f"Rewrote {counted(counts.total(), 'node')} for {objector}, assuming finite inputs: {kinds}.", ""
    if report.opset_for_tools:
        yield f"Converted to opset {report.opset_for_tools}, for the next tool.", ""
    for conversion in report.conversions:
        projected = f"Converted by {conversion.tool}, it is projected at {format_size(conversion.bytes)}"
        if conversion.refolded_bytes < NOTICEABLE_BYTES:
            yield f"{projected}.", ""
        else:
            undone = format_size(conversion.refolded_bytes)
            yield (
                f"{projected}: {conversion.tool} folds constant nodes again, which undoes {undone} of the saving.",
                "yellow",
            )
    if "tensorrt" in report.targets:
        yield "--for tensorrt follows NVIDIA's table of operators, and has not been tried on TensorRT itself.", ""
    names = ", ".join(report.free_dimensions)
    if names and report.conversions:
        yield f"Most converters do better with fixed sizes; --set-dim NAME=SIZE fixes any of: {names}.", ""
    elif names:
        yield f"Free dimensions: {names}.", ""
    if report.computed_weights and "quantize" not in report.targets and not report.float16:
        weights = counted(len(report.computed_weights), "weight")
        yield (
            f"Quantizers will pass over {weights} that the model now computes (--for quantize keeps weights stored).",
            "",
        )
