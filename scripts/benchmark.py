"""Set the guard beside onnxsim, onnxslim and onnxscript's optimizer, and print Markdown tables.

    python -m scripts.benchmark [MODEL...] [--cases] [--large GIB...] [--chart FILE.svg]

It needs the `bench` dependency group. docs/benchmarks.md has the method.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import onnx

from models.cases import CASES
from models.large import write_large
from onnxsim_guard.sizes import GIB, MIB
from scripts import inspecting
from scripts.processes import measure

BIN = Path(sys.executable).parent
ONNXSCRIPT = """
import sys, onnx_ir, onnxscript.optimizer
model = onnxscript.optimizer.optimize(onnx_ir.load(sys.argv[1]), {})
onnx_ir.save(model, sys.argv[2], external_data="out.onnx.data")
"""
# Each is the command before INPUT and OUTPUT, and the flags after them.
TOOLS = {
    "guard": ([BIN / "onnxsim-guard"], []),
    "guard --shrink": ([BIN / "onnxsim-guard"], ["--shrink"]),
    "onnxsim": ([BIN / "onnxsim"], []),
    "onnxsim --no-large-tensor": ([BIN / "onnxsim"], ["--no-large-tensor"]),
    "onnxslim": ([BIN / "onnxslim"], []),
    "onnxslim --size-threshold": ([BIN / "onnxslim"], ["--size-threshold", MIB]),
    "onnxscript": ([sys.executable, "-c", ONNXSCRIPT.format("")], []),
    "onnxscript output_size_limit": ([sys.executable, "-c", ONNXSCRIPT.format("output_size_limit=1024")], []),
}
MEMORY_CAP, TIME_CAP = 10 * GIB, 120


class Row(NamedTuple):
    seconds: float = 0
    peak: int = 0
    size: int = 0
    nodes: int = 0
    blanks: int = 0
    same: str = ""
    failure: str = ""


def run_tool(tool, model, output):
    for stale in output.parent.iterdir():
        stale.unlink()
    command, flags = TOOLS[tool]
    return measure([*command, model, output, *flags], MEMORY_CAP, TIME_CAP)


def compare_tools(model, tools, repeats):
    """The tools take turns, so that a busy moment does not fall on one of them."""
    usages, rows = {tool: [] for tool in tools}, {}
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "out.onnx")
        for tool in tools * repeats:
            if tool in rows and rows[tool].failure:
                continue
            usages[tool].append(usage := run_tool(tool, model, output))
            if usage.failure:
                rows[tool] = Row(failure=usage.failure)
            elif tool not in rows:
                rows[tool] = describe(model, output)
    return {
        tool: row._replace(
            seconds=statistics.median(usage.seconds for usage in usages[tool]),
            peak=statistics.median(usage.peak for usage in usages[tool]),
        )
        for tool, row in rows.items()
    }


def describe(model, output):
    check = measure([sys.executable, "-m", "scripts.inspecting", "same", model, output], MEMORY_CAP, TIME_CAP)
    nodes, blanks = inspecting.nodes_and_blanks(output)
    return Row(
        size=inspecting.size_on_disk(output), nodes=nodes, blanks=blanks, same=check.printed.strip() or "not run"
    )


def megabytes(size):
    return f"{size / 1e6:.{3 if size < 1e6 else 1}f}"


def peer_wins(row, guard, column):
    """Fewer nodes, fewer blank shapes, or more than 5% less of anything else."""
    margin = 1 if column in ("nodes", "blanks") else 0.95
    return bool(guard.failure) or getattr(row, column) < getattr(guard, column) * margin


def print_rows(model, rows):
    print(f"| **{model.stem}** | input | {megabytes(inspecting.size_on_disk(model))} |", end=" ")
    print("{} | {} | | | |".format(*inspecting.nodes_and_blanks(model)))
    for tool, row in rows.items():
        cells = {
            "size": megabytes(row.size),
            "nodes": row.nodes,
            "blanks": row.blanks,
            "seconds": f"{row.seconds:.1f}",
            "peak": f"{row.peak / MIB:.0f}",
        }
        is_peer = not tool.startswith("guard")
        texts = [f"**{v}**" if is_peer and peer_wins(row, rows["guard"], k) else str(v) for k, v in cells.items()]
        print(
            f"| | {tool} |",
            f"failed: {row.failure} | | | | | |" if row.failure else f"{' | '.join(texts)} | {row.same} |",
        )
    sys.stdout.flush()


def print_ratios(results):
    pairs = [(rows["guard"], rows["onnxsim"]) for rows in results.values()]
    for column, label in (("seconds", "time"), ("peak", "peak memory")):
        ratios = [getattr(a, column) / getattr(b, column) for a, b in pairs if not a.failure and not b.failure]
        if ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"\nGuard over onnxsim, {label}: geometric mean {mean:.2f}, highest {max(ratios):.2f}")


def draw_chart(results, path):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "font.family": "sans-serif"})
    colours = {"guard": "#0072b2", "onnxsim": "#d55e00", "onnxslim": "#e69f00", "onnxscript": "#999999"}
    panels = {"size": ("Result, MB", 1e6), "seconds": ("Time, s", 1), "peak": ("Peak memory, MiB", MIB)}
    figure, axes = pyplot.subplots(1, 3, sharey=True, figsize=(10, 1 + len(results) / 2), layout="constrained")
    for panel, (column, (title, unit)) in zip(axes, panels.items(), strict=True):
        for offset, (tool, colour) in enumerate(colours.items()):
            lengths = [0 if rows[tool].failure else getattr(rows[tool], column) / unit for rows in results.values()]
            panel.barh([place + (offset - 1.5) / 5 for place in range(len(results))], lengths, 0.2, color=colour)
        panel.set_title(title)
        panel.spines[["top", "right"]].set_visible(False)
    axes[0].set_yticks(range(len(results)), [model.stem for model in results])
    axes[0].invert_yaxis()
    figure.legend(axes[0].containers, colours, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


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
    parser.add_argument("--peers", nargs="*", choices=TOOLS, default=list(TOOLS), help="besides guard and onnxsim")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the MODELs, by default options")
    arguments = parser.parse_args()
    tools = [tool for tool in TOOLS if tool in ("guard", "onnxsim", *arguments.peers)]

    print("| Model | Tool | MB | Nodes | Blank shapes | Seconds | Peak MiB | Same outputs |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        for model in models_of(arguments, Path(folder)):
            results[model] = compare_tools(model, tools, arguments.repeats)
            print_rows(model, results[model])
    given = {model: results[model] for model in arguments.models}
    print_ratios(given or results)
    if arguments.chart:
        draw_chart(given, arguments.chart)


if __name__ == "__main__":
    main()
