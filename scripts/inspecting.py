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

from onnxsim_guard.model import scopes
from onnxsim_guard.model.runtime import Session, session_options
from onnxsim_guard.model.types import Type
from onnxsim_guard.options import Options
from onnxsim_guard.planning.ops import RANDOM
from onnxsim_guard.verify.compare import difference
from onnxsim_guard.verify.inputs import InputMaker, Style

# Wide enough for the rounding that fusions bring to a deep network.
TOLERANCE = Options(check_rtol=1e-3, check_atol=1e-3)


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


def inputs_for(path):
    return InputMaker(structure(path).graph, Options()).make(Style(free_size=8, integers=range(1, 16)), trial=0)


def same(original, result):
    if any(node.op_type in RANDOM for node in structure(original).graph.node):
        return "random"
    feeds = inputs_for(original)
    expected, actual = (Session(path, session_options()).run(feeds) for path in (original, result))
    return "no" if difference(expected, actual, TOLERANCE) else "yes"


def cost(path):
    """With onnxruntime's default settings, under which it folds held nodes as it loads."""
    feeds, start = inputs_for(path), time.perf_counter()
    session = ort.InferenceSession(path)
    load = time.perf_counter() - start
    moments = [session.run(None, feeds) and time.perf_counter() for _ in range(8)]
    return f"{load} {statistics.median(np.diff(moments))}"


if __name__ == "__main__":
    print({"same": same, "cost": cost}[sys.argv[1]](*sys.argv[2:]))
