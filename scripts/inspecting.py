"""What the benchmarks ask of a model file. Each question runs as a process of its own, under the caps.

python -m scripts.inspecting same INPUT RESULT      prints whether the outputs match
python -m scripts.inspecting cost MODEL             prints onnxruntime's load time and latency
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from onnxsim_guard.analysis.runtime import RunError, Session, session_options
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.ops import RANDOM
from onnxsim_guard.ir.types import Type
from onnxsim_guard.options import Options
from onnxsim_guard.verify.difference import Tolerance, difference
from onnxsim_guard.verify.inputs import InputMaker, styles

# Wide enough for the rounding that fusions bring to a deep network.
TOLERANCE = Tolerance(1e-3, 1e-3)


def structure(path):
    return onnx.load(path, load_external_data=False)


def size_on_disk(path):
    external = (entry for tensor in scopes.tensors(structure(path)) for entry in tensor.external_data)
    side_files = {Path(path).with_name(entry.value) for entry in external if entry.key == "location"}
    return sum(file.stat().st_size for file in (Path(path), *side_files))


def nodes_and_blanks(path):
    """The nodes other than Constant, and how many of their outputs have no static shape saved."""
    graphs = scopes.graphs(structure(path).graph)
    nodes = [node for graph in graphs for node in graph.node if node.op_type != "Constant"]
    values = (value for graph in graphs for value in (*graph.value_info, *graph.output))
    static = {value.name for value in values if Type.from_proto(value.type).static is not None}
    return len(nodes), sum(name not in static for node in nodes for name in node.output if name)


def candidate_inputs(path):
    maker = InputMaker(structure(path).graph, Options())
    return (maker.make(style, trial=0) for style in styles())


def same(original, result):
    if any(node.op_type in RANDOM for node in structure(original).graph.node):
        return "random"
    for feeds in candidate_inputs(original):
        try:
            expected = Session(original, session_options()).run(feeds)
        except RunError:
            continue
        try:
            return "no" if difference(expected, Session(result, session_options()).run(feeds), TOLERANCE) else "yes"
        except RunError:
            return "does not run"
    return "not run"


def cost(path):
    """With onnxruntime's default settings, under which it folds held nodes as it loads."""
    feeds, start = next(candidate_inputs(path)), time.perf_counter()
    session = ort.InferenceSession(path)
    load = time.perf_counter() - start
    moments = [session.run(None, feeds) and time.perf_counter() for _ in range(8)]
    return f"{load} {statistics.median(np.diff(moments))}"


if __name__ == "__main__":
    print({"same": same, "cost": cost}[sys.argv[1]](*sys.argv[2:]))
