"""Set the guard beside onnxsim, onnxslim and onnxscript's optimizer, and print Markdown tables.

    python -m scripts.benchmark [MODEL...] [--cases] [--large GIB...] [--chart FILE.svg]

It needs the `bench` dependency group. docs/benchmarks.md has the method.
"""

import argparse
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


def run_tool(tool, model, output):
    for stale in output.parent.iterdir():
        stale.unlink()
    command, flags = TOOLS[tool]
    return measure([*command, model, output, *flags], MEMORY_CAP, TIME_CAP)


def compare_tools(model, tools, repeats, runs_results):
    """A row for each tool, and the time of the imports alone. They take turns, so a busy moment falls on no one."""
    usages, imports, rows = {tool: [] for tool in tools}, [], {}
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "out.onnx")
        for _ in range(repeats):
            imports.append(measure(IMPORTS, MEMORY_CAP, TIME_CAP).seconds)
            for tool in (tool for tool in tools if not rows.get(tool, Row()).failure):
                usages[tool].append(usage := run_tool(tool, model, output))
                if usage.failure:
                    rows[tool] = Row(failure=usage.failure)
                elif tool not in rows:
                    rows[tool] = describe(model, output, runs_results)
    for tool, taken in usages.items():
        seconds, peak = (statistics.median(figures) for figures in list(zip(*taken, strict=True))[:2])
        rows[tool] = rows[tool]._replace(seconds=seconds, peak=peak, imports=statistics.median(imports))
    return rows


def ask(*question):
    return measure([sys.executable, "-m", "scripts.inspecting", *question], MEMORY_CAP, TIME_CAP).printed.strip()


def describe(model, output, runs_it):
    row = Row(inspecting.size_on_disk(output), *inspecting.nodes_and_blanks(output))
    if not runs_it:
        return row
    load, latency = map(float, ask("cost", output).split() or (0, 0))
    return row._replace(same=ask("same", model, output) or "not run", load=load, latency=latency)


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
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-run", action="store_true", help="do not run the results in onnxruntime")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the models, by default options")
    arguments = parser.parse_args()
    tools = list(dict.fromkeys(["guard", *arguments.peers]))

    results = {}
    tables.print_heading()
    with tempfile.TemporaryDirectory() as folder:
        for model in models_of(arguments, Path(folder)):
            rows = compare_tools(model, tools, arguments.repeats, not arguments.no_run)
            results[model.stem] = {"input": describe(model, model, runs_it=False), **rows}
            tables.print_rows(model.stem, results[model.stem])
    tables.print_summary(results)
    if arguments.chart:
        tables.draw_chart(results, arguments.chart)


if __name__ == "__main__":
    main()
