"""Print the Markdown table of which real architectures convert, run and agree in which tool.

    python -m scripts.converters.architectures ENVIRONMENTS MODEL... [--tools TOOL...] [--no-peers] [--check]

ENVIRONMENTS is the folder given to `setup`. Free dimensions are fixed first. The peers are onnxsim and onnxslim.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import onnx

from scripts.converters.convert import sample_for
from scripts.converters.running import PROFILE_OF, convert, with_sample
from scripts.converters.table import TITLES, print_row, simplified

TOOLS = ("openvino", "mnn", "tract", "ncnn", "opencv4", "opencv5", "rknn")
PEERS = ("onnxsim", "onnxslim")
LEGEND = "Whether it works after onnxsim, after onnxslim, and after `--for TOOL`. A `!` is a warning of the guard's."
_NAMED_SIZES = {"batch": 1, "past": 4, "total": 12}


def with_fixed_sizes(model):
    """A batch of 1, images of 64 by 64, and 8 tokens after a cache of 4."""
    for value in model.graph.input:
        dims = value.type.tensor_type.shape.dim
        for axis, dim in ((axis, dim) for axis, dim in enumerate(dims) if not dim.HasField("dim_value")):
            usual = 1 if not axis else 12 if "+" in dim.dim_param else 64 if len(dims) == 4 else 8
            dim.dim_value = _NAMED_SIZES.get(dim.dim_param, usual)
    for dim in (dim for value in model.graph.output for dim in value.type.tensor_type.shape.dim):
        dim.ClearField("dim_param")
    model.graph.ClearField("value_info")
    return model


def cells_of(environments, tools, peers, path, folder):
    """For each tool: whether each simplifier's result works there, the guard's last, and whether the guard warned."""
    onnx.save(with_fixed_sizes(onnx.load(path)), source := folder / "fixed.onnx")
    sample, report = sample_for(source), folder / "report.json"
    theirs = [simplified(peer, source, folder / f"{peer}.onnx") for peer in peers]
    for tool in tools:
        flags = ("--report", report, "--for", PROFILE_OF.get(tool, tool))
        results = [*theirs, simplified("onnxsim-guard", source, folder / "guard.onnx", *flags)]
        outcomes = convert(environments, tool, [with_sample(result, *sample) for result in results if result])
        working = {Path(outcome.model) for outcome in outcomes if outcome.ok}
        yield (
            tool,
            [result in working for result in results],
            bool(results[-1] and json.loads(report.read_text())["illegal"]),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("environments", type=Path)
    parser.add_argument("models", nargs="+", type=Path, metavar="MODEL")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--no-peers", dest="peers", action="store_const", const=(), default=PEERS)
    parser.add_argument("--check", action="store_true", help="exit 1 if the guard's result fails where onnxsim's works")
    arguments = parser.parse_args()

    print(LEGEND, end="\n\n")
    print_row("Model", *(TITLES.get(tool, tool) for tool in arguments.tools))
    print_row(*["---"] * (1 + len(arguments.tools)))
    names, totals, unwarned, worse = (*arguments.peers, "the guard"), Counter(), 0, []
    for path in arguments.models:
        with tempfile.TemporaryDirectory() as folder:
            cells = list(cells_of(arguments.environments, arguments.tools, arguments.peers, path, Path(folder)))
        print_row(
            path.stem, *(" ".join("✓" if ok else "✗" for ok in works) + "!" * warned for _, works, warned in cells)
        )
        for tool, works, warned in cells:
            totals.update({name: int(ok) for name, ok in zip(names, works, strict=True)})
            unwarned += not (works[-1] or warned)
            worse += [f"{path.stem} in {tool}"] * (works[0] and not works[-1])
    counts = ", ".join(f"{totals[name]} after {name}" for name in names)
    pairs = len(arguments.models) * len(arguments.tools)
    print(f"\nOf {pairs} pairs, these work: {counts}. {unwarned} fail with no warning.")
    if arguments.check and worse:
        sys.exit(f"worse than onnxsim: {', '.join(worse)}")


if __name__ == "__main__":
    main()
