"""Print the Markdown table of converted sizes, for the models of models/held.py and any that are given.

    python -m scripts.converters.table ENVIRONMENTS [MODEL...] [--tools TOOL...] [--cases NAME...] [--shrink] [--check]

ENVIRONMENTS is the folder given to `setup`.
"""

import argparse
import filecmp
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

from models.held import CASES
from scripts.converters.running import CONVERTERS, PROFILE_OF, TOOLS, Outcome, convert

BIN = Path(sys.executable).parent
TITLES = {"openvino": "OpenVINO", "mnn": "MNN", "opencv4": "OpenCV 4", "opencv5": "OpenCV 5", "rknn": "RKNN"}
LEGEND = "Converted size in MB, from onnxsim's result / the guard's / the guard's with `--for TOOL`."
QUANTIZE_LEGEND = "For quantize, the weights that quantize_dynamic and the 4-bit quantizer reach."
ALLOWED_GROWTH = 1.02


def simplified(program, model, output, *flags):
    """The result's path, or None if the command failed."""
    done = subprocess.run([BIN / program, model, output, *flags], capture_output=True)
    return None if done.returncode else output


def outcomes_for(environments, tools, model, flags):
    """For each tool, the three outcomes of a cell."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plain = simplified("onnxsim", model, folder / "onnxsim.onnx")
        default = simplified("onnxsim-guard", model, folder / "guard.onnx", *flags)
        for tool in tools:
            fitted = simplified(
                "onnxsim-guard", model, folder / f"for_{tool}.onnx", *flags, "--for", PROFILE_OF.get(tool, tool)
            )
            paths = [plain, default, default if is_same(default, fitted) else fitted]
            distinct = list(dict.fromkeys(filter(None, paths)))
            converted = dict(zip(distinct, convert(environments, tool, distinct), strict=True))
            yield tool, [converted.get(path, Outcome(str(model), "simplify")) for path in paths]


def is_same(first, second):
    return first and second and filecmp.cmp(first, second, shallow=False)


def shown(tool, outcome):
    if tool == "quantize" and outcome.bytes:
        return f"{outcome.dynamic}, {outcome.four_bit}" + ("" if outcome.ok else f" ({outcome.stage})")
    if outcome.ok:
        return f"{outcome.bytes / 1e6:.2f}"
    return "wrong" if outcome.stage == "wrong" else "fails"


def is_worse(ours, theirs):
    reached = ours.dynamic >= theirs.dynamic and ours.four_bit >= theirs.four_bit
    return theirs.ok and not (ours.ok and reached and ours.bytes <= theirs.bytes * ALLOWED_GROWTH)


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("environments", type=Path)
    parser.add_argument("models", nargs="*", type=Path, metavar="MODEL")
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=CONVERTERS)
    parser.add_argument("--cases", nargs="*", choices=CASES, default=CASES, help="all by default")
    parser.add_argument("--shrink", action="store_true", help="run the guard with --shrink")
    parser.add_argument("--check", action="store_true", help="exit 1 if --for does worse than onnxsim anywhere")
    arguments = parser.parse_args()

    print(LEGEND, *[QUANTIZE_LEGEND] if "quantize" in arguments.tools else [], end="\n\n")
    print_row("Model", *(TITLES.get(tool, tool) for tool in arguments.tools))
    print_row(*["---"] * (1 + len(arguments.tools)))
    worse = []
    with tempfile.TemporaryDirectory() as folder:
        cases = [Path(folder, f"{name}.onnx") for name in arguments.cases]
        for path in cases:
            onnx.save(CASES[path.stem](), path)
        for model in [*cases, *arguments.models]:
            cells = dict(
                outcomes_for(arguments.environments, arguments.tools, model, ["--shrink"] if arguments.shrink else [])
            )
            print_row(model.stem, *(" / ".join(shown(tool, each) for each in cell) for tool, cell in cells.items()))
            worse += [f"{model.stem} for {tool}" for tool, (theirs, _, ours) in cells.items() if is_worse(ours, theirs)]
    if arguments.check and worse:
        sys.exit(f"worse than onnxsim: {', '.join(worse)}")


if __name__ == "__main__":
    main()
