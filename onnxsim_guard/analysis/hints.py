"""The shapes that a model has if its hints are true. They are saved and reported, and nothing is rewritten on them.

The hints are: one name on two inputs, the shapes that were saved, and ONNX's inference where we have no rule.
"""

from dataclasses import replace

from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.analysis.sweep import analyse


def hinted(proved: Analysis) -> Analysis:
    """A second analysis of the same nodes, which shares no facts with the first. Ask once the last edit is made."""
    if not _has_hints(proved):
        return proved
    if proved.hinted is None:
        evaluator = replace(proved.evaluator, unrunnable=dict(proved.evaluator.unrunnable))
        proved.hinted = analyse(proved.model, evaluator, proved.symbols.by_name(), proved.premises)
    return proved.hinted


def _has_hints(proved: Analysis) -> bool:
    symbols = proved.symbols
    if symbols.namesakes or symbols.facts.floats.doubted:
        return True
    return any(node.unproved or any(value.type.shape is None for value in node.outputs) for node in proved.nodes)
