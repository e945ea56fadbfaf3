"""Gives a graph to a tool, and says what became of it."""

from enum import Enum
from functools import cache
from typing import NamedTuple

import onnxsim
from onnxsim import onnxsim_cpp2py_export

from models.cases import parse
from onnxsim_guard import simplify_safe
from scripts.fuzz.isolation import DiedError, isolated
from scripts.fuzz.trials import fault_in


class Outcome(Enum):
    RIGHT = "right"
    WRONG = "wrong"
    # The tool raised, crashed or hung, and so gave no model.
    FAILED = "failed"


class Verdict(NamedTuple):
    outcome: Outcome
    detail: str = ""
    skipped_steps: tuple = ()


def _guard(model):
    result = simplify_safe(model)
    return result.model, tuple(result.report.skipped_steps)


def _onnxsim(model):
    return onnxsim.simplify(model)[0], ()


TOOLS = {"onnxsim": _onnxsim, "guard": _guard}


def judge(graph, tool):
    """The verdict on what `tool`, a key of TOOLS, makes of the graph."""
    _warm_up(tool)
    try:
        result, skipped_steps = isolated(TOOLS[tool], graph.model)
    except (DiedError, RuntimeError) as error:
        return Verdict(Outcome.FAILED, str(error))
    try:
        fault = isolated(fault_in, result, graph.trials, graph.least_tolerance)
    except DiedError as error:
        fault = f"onnxruntime cannot run it: {error}"
    return Verdict(Outcome.WRONG if fault else Outcome.RIGHT, fault, skipped_steps)


@cache
def _warm_up(tool):
    """Load once, here, what every child would otherwise load for itself."""
    TOOLS[tool](parse("g (float[2] x) => (float[2] y) { same = Identity(x)  y = Neg(same) }"))


@cache
def default_passes():
    """All that onnxsim runs unasked. Its command line lists only those that it inherits from onnxoptimizer."""
    onnxsim_cpp2py_export._list_other_optimizers()  # This registers its own.
    return (*onnxsim_cpp2py_export._list_optimizers(), "fuse_matmul_add_bias_into_gemm_batched")


def fires(graph):
    """Whether the graph's own pass, with no other pass and no folding, changes it."""
    others = [name for name in default_passes() if name != graph.pass_name]
    try:
        return isolated(lambda: _graph_without(graph.model, others) != _graph_without(graph.model, default_passes()))
    except (DiedError, RuntimeError):
        return False


def _graph_without(model, passes):
    options = {"skip_constant_folding": True, "import_custom_schemas": False, "certify": False}
    return onnxsim.simplify(model, skipped_optimizers=list(passes), **options)[0].graph.SerializeToString()
