"""The shapes that do not follow from the named dimensions of the inputs, and where that starts."""

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.hints import hinted
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.report import BlankStart
from onnxsim_guard.symbolic import dispatch
from onnxsim_guard.symbolic.expressions import is_too_long_to_save, symbols
from onnxsim_guard.symbolic.fresh import Unknowable

_WHY = {
    Unknowable.DATA: "a size depends on the data",
    Unknowable.DISPUTED: "the standard and onnxruntime disagree on a size",
    Unknowable.INEXACT: "a size is rounded in floating point",
    Unknowable.BRANCHES: "its branches give different sizes",
    Unknowable.TOO_LARGE: "a size is too long an expression",
    Unknowable.NO_RULE: "a size cannot be worked out",
}


def find_blanks(proved: Analysis) -> tuple[list[str], list[BlankStart]]:
    analysis = hinted(proved)
    blank: list[str] = []
    starts = [
        BlankStart(name, "input", "it has no rank")
        for name in analysis.symbols.inputs
        if _lacks_rank(analysis.values.get(name))
    ]
    seen: set[str] = set()
    for node in analysis.nodes:
        for value in node.outputs:
            if value.type.static is not None:
                continue
            unnamed = {
                name for size in value.sizes or () for name in symbols(size) if name not in analysis.symbols.named
            }
            if unnamed or _lacks_rank(value) or _is_too_long(value):
                blank.append(value.name)
            if _is_too_long(value) and not any(map(_is_too_long, node.reads)):
                starts.append(BlankStart(node.name, node.op, _WHY[Unknowable.TOO_LARGE]))
            if _lacks_rank(value) and not any(map(_lacks_rank, node.reads)):
                starts.append(BlankStart(node.name, node.op, _why(node, analysis, Unknowable.NO_RULE)))
            starts += (_start_of(name, node, analysis) for name in sorted(unnamed - seen))
            seen |= unnamed
    return blank, list(dict.fromkeys(starts))


def _lacks_rank(value: Value | None) -> bool:
    return value is not None and value.type.shape is None and not value.type.other


def _is_too_long(value: Value) -> bool:
    return any(map(is_too_long_to_save, value.sizes or ()))


def _start_of(name: str, node: Node, analysis: Analysis) -> BlankStart:
    if name in analysis.symbols.made_up:
        return BlankStart(analysis.symbols.made_up[name][0], "input", "a free dimension has no name of its own")
    reason = node.facts.origin(name).reason if node.facts.is_fresh(name) else Unknowable.NO_RULE
    return BlankStart(node.name, node.op, _why(node, analysis, reason))


def _why(node: Node, analysis: Analysis, reason: Unknowable) -> str:
    inference = analysis.inference
    if node.op not in dispatch.OPS and node.op not in inference.functions and not inference.schema(node.proto, node.op):
        return "it is a custom op, with no fixed shape saved"
    if node.op == "Loop" or (node.depth and reason is Unknowable.NO_RULE):
        return "a size may change as the body runs"
    return _WHY[Unknowable.DISPUTED if node.disputed else reason]
