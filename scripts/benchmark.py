"""Set the guard beside onnxsim, onnxslim and onnxscript's optimizer, and print Markdown tables.

    python -m scripts.benchmark [MODEL...] [--cases] [--large GIB...] [--chart FILE.svg]

It needs the `bench` dependency group. docs/benchmarks.md has the method.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import onnx

from models.cases import CASES
from models.large import write_large
from onnxsim_guard.sizes import GIB, MIB
from scripts import inspecting, tables
from scripts.processes import measure
from scripts.tables import Row

BIN = Path(sys.executable).parent
IMPORTS = [sys.executable, "-c", "import onnx, onnxruntime, onnxsim"]
ONNXSCRIPT = """
import sys, onnx_ir, onnxscript.optimizer
model = onnxscript.optimizer.optimize(onnx_ir.load(sys.argv[1]), {})
onnx_ir.save(model, sys.argv[2], external_data="out.onnx.data")
"""
# Each is the command before INPUT and OUTPUT, and the flags after them.
TOOLS = {
    "guard": ([BIN / "onnxsim-guard"], ["--include-subgraph"]),
    "guard --shrink": ([BIN / "onnxsim-guard"], ["--include-subgraph", "--shrink"]),
    "guard --no-check-rewrites": ([BIN / "onnxsim-guard"], ["--include-subgraph", "--no-check-rewrites"]),
    "onnxsim": ([BIN / "onnxsim"], ["--include-subgraph"]),
    "onnxsim --no-large-tensor": ([BIN / "onnxsim"], ["--include-subgraph", "--no-large-tensor"]),
    "onnxslim": ([BIN / "onnxslim"], []),
    "onnxslim --size-threshold": ([BIN / "onnxslim"], ["--size-threshold", MIB]),
    "onnxscript": ([sys.executable, "-c", ONNXSCRIPT.format("")], []),
    "onnxscript output_size_limit": ([sys.executable, "-c", ONNXSCRIPT.format("output_size_limit=1024")], []),
}
MEMORY_CAP, TIME_CAP = 10 * GIB, 120


def run_tool(tool, model, output, for_time):
    shutil.rmtree(output.parent, ignore_errors=True)
    output.parent.mkdir()
    command, flags = TOOLS[tool]
    return measure([*command, model, output, *flags], MEMORY_CAP, TIME_CAP, for_time=for_time)


def compare_tools(model, tools, repeats, runs_results):
    """A row for each tool, and the time of the imports alone. They take turns, so a busy moment falls on no one."""
    usages, imports = {tool: [] for tool in tools}, []
    with tempfile.TemporaryDirectory() as folder:
        outputs = {tool: Path(folder, tool, "out.onnx") for tool in tools}
        for for_time in (False, *[True] * repeats):
            imports.append(measure(IMPORTS, MEMORY_CAP, TIME_CAP, for_time=for_time).seconds)
            for tool, taken in usages.items():
                if not any(usage.failure for usage in taken):
                    taken.append(run_tool(tool, model, outputs[tool], for_time))
        rows = {tool: Row(failure=taken[-1].failure) for tool, taken in usages.items()}
        outputs = {tool: output for tool, output in outputs.items() if not rows[tool].failure}
        rows |= {tool: describe(output) for tool, output in outputs.items()}
        for tool, figures in run_results(model, outputs).items() if runs_results else ():
            rows[tool] = rows[tool]._replace(**figures)
    for tool, taken in usages.items():
        seconds = statistics.median(usage.seconds for usage in taken[1:] or taken)
        rows[tool] = rows[tool]._replace(seconds=seconds, peak=taken[0].peak, imports=statistics.median(imports[1:]))
    return rows


def describe(path):
    return Row(inspecting.size_on_disk(path), *inspecting.nodes_and_blanks(path))


def run_results(model, outputs):
    """For each tool, whether its result computes the same, and what it costs in onnxruntime."""
    figures = {tool: {"same": "not run"} for tool in outputs}
    for tool, answer in zip(outputs, ask("same", model, *outputs.values()), strict=False):
        figures[tool]["same"] = answer
    running = [tool for tool in outputs if figures[tool]["same"] not in ("not run", "does not run")]
    for tool, answer in zip(running, ask("cost", *map(outputs.get, running)), strict=False):
        figures[tool]["load"], figures[tool]["latency"] = map(float, answer.split())
    return figures


def ask(*question):
    return measure([sys.executable, "-m", "scripts.inspecting", *question], MEMORY_CAP, TIME_CAP).printed.splitlines()


def models_of(arguments, folder):
    """Generated models are made one at a time, and removed after their turn."""
    yield from arguments.models
    for name, make in CASES.items() if arguments.cases else ():
        onnx.save(make(), folder / f"{name}.onnx")
        yield folder / f"{name}.onnx"
    for size in arguments.large:
        yield (path := write_large(folder / f"large_{size}GiB.onnx", 8 * size))
        Path(f"{path}.data").unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--cases", action="store_true", help="add the models of models/cases.py")
    parser.add_argument("--large", nargs="+", type=int, default=[], metavar="GIB", help="add models of these sizes")
    parser.add_argument("--peers", nargs="*", choices=TOOLS, default=tables.PEERS, help="what to run beside the guard")
    parser.add_argument("--repeats", type=int, default=3, help="timed runs, after the one for memory")
    parser.add_argument("--no-run", action="store_true", help="do not run the results in onnxruntime")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the models, by default options")
    arguments = parser.parse_args()
    tools = list(dict.fromkeys(["guard", *arguments.peers]))

    results = {}
    tables.print_heading()
    with tempfile.TemporaryDirectory() as folder:
        for model in models_of(arguments, Path(folder)):
            rows = compare_tools(model, tools, arguments.repeats, not arguments.no_run)
            results[model.stem] = {"input": describe(model), **rows}
            tables.print_rows(model.stem, results[model.stem])
    tables.print_summary(results)
    if arguments.chart:
        tables.draw_chart(results, arguments.chart)


if __name__ == "__main__":
    main()
