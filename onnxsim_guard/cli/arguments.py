"""Our own flags. They are checked before onnx is imported, so that help and mistakes answer at once."""

import argparse
import json
import os
import re
import sys
import textwrap
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from onnxsim_guard import __version__
from onnxsim_guard.cli.terminal import PROGRAM
from onnxsim_guard.errors import GuardError
from onnxsim_guard.options.keywords import make_options
from onnxsim_guard.options.targets import PROFILES
from onnxsim_guard.sizes import parse_growth, parse_size
from onnxsim_guard.storage.links import STANDARD_OUTPUT
from onnxsim_guard.upstream.flags import flag_names

REPORT_SUFFIXES = (".json", ".html", ".htm")
POLICY = (
    "max_size", "max_growth", "tensor_size_threshold", "never_fold", "always_fold", "allow_bloat", "narrow",
    "downcast_float64", "shrink", "check_rewrites", "target", "keep_debug_info", "inputs", "outputs",
    "fp16_quantize", "keep_float32", "without", "max_rank", "batch", "batch_inputs", "batch_outputs",
)  # fmt: skip

_POSITIONALS_FIRST = "put INPUT, OUTPUT and CHECK_N before any flag that takes a list"
_USAGE = f"{PROGRAM} INPUT OUTPUT [CHECK_N] [options]"
_DESCRIPTION = """\
Simplify an ONNX model as onnxsim does, but hold the folds that would bloat it.

  INPUT     a model, or a folder of models; - is standard input
  OUTPUT    where the result goes; it may be INPUT; - is standard output
  CHECK_N   compare the two models on this many test inputs (default: 0)

A SIZE is written like 1048576, 1M, 1MB, "1 MiB" or 1.5gb; units are powers of 1024."""
_STATUSES = """\
exit status: 0 done; 1 the check, --compare, float16's accuracy or a later step failed;
2 bad input or flag; 3 --max-size not met; 4 a crash, or out of memory"""


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if isinstance(getattr(sys.exception(), "__context__", None), argparse.ArgumentTypeError):  # It has its way out.
            raise GuardError(message)
        lacks_input = message.endswith("required: INPUT")  # argparse's words, which are all that it gives us.
        way_out = "put INPUT and OUTPUT before any flag that takes a list" if lacks_input else f"see {PROGRAM} --help"
        raise GuardError(f"{message}; {way_out}")


def add_own_flags(parser: argparse.ArgumentParser) -> None:
    size = _checked_by(parse_size)
    names: dict[str, Any] = {"nargs": "+", "action": "extend", "metavar": "OP_OR_NODE"}

    add = parser.add_argument_group("what is folded").add_argument
    add(
        "--max-size",
        type=size,
        metavar="SIZE",
        help="no fold takes the model past this (default: 2GB, side files aside)",
    )
    add(
        "--max-growth",
        type=_checked_by(parse_growth),
        metavar="SIZE_OR_PERCENT",
        help="how much all folds together may add (default: 10%% of the input, at least 1MB)",
    )
    add(
        "--no-large-tensor",
        dest="tensor_size_threshold",
        type=size,
        nargs="?",
        const="1KB",
        metavar="SIZE",
        help="hold each fold that adds more than SIZE (1KB if omitted), in place of 256KB per node removed",
    )
    add("--never-fold", **names, help="keep these op types or nodes")
    add("--always-fold", **names, help="fold these op types or nodes, within --max-size; a node beats an op type")
    add("--allow-bloat", action="store_true", help="fold all that onnxsim would, within --max-size")
    add("--include-subgraph", action="store_true", help="also fold and simplify inside If, Loop and Scan bodies")
    add("--no-narrow", dest="narrow", action="store_false", help="keep int64 in large Tile and Expand nodes")
    add("--downcast-float64", action="store_true", help="use float32 in large Tile and Expand nodes (lossy)")
    add("--shrink", action="store_true", help="rebuild patterned constants from a few nodes, bit for bit")

    add = parser.add_argument_group("what comes next").add_argument
    listed: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("--for", dest="target", type=_tool, metavar="TOOL", **listed, help=f"fit these tools: {', '.join(PROFILES)}")
    without = "rewrite the model without these ops, domains such as com.microsoft, or bool, int64 or float64"
    add("--without", type=_banned, metavar="NAME", **listed, help=without)
    add("--max-rank", type=_count, metavar="N", help="rewrite the model so that no value has more than N axes")
    sizes: dict[str, Any] = listed | {"type": _named_size, "metavar": "NAME=SIZE"}
    add("--set-dim", dest="dims", **sizes, help="fix these dimensions, in all inputs and outputs")
    add(
        "--set-input",
        dest="constant_inputs",
        type=_named_value,
        metavar="NAME=VALUE",
        **listed,
        help="make these inputs constants; a VALUE is like true, 0.5, [1,2,3] or FILE.npy",
    )
    add("--keep-debug-info", action="store_true", help="keep PyTorch's stack traces, with their source paths and lines")
    add("--fp16-quantize", action="store_true", help="convert to float16, but for the inputs and outputs (lossy)")

    add("--keep-float32", **names, help="under --fp16-quantize, also keep these op types or nodes in float32")
    add = parser.add_argument_group("what is kept").add_argument
    add("--outputs", **listed, metavar="NAME", help="end the model at these values or nodes; the complete list")
    add("--inputs", **listed, metavar="NAME", help="start the model at these values or nodes; the complete list")

    add = parser.add_argument_group("the batch").add_argument
    add("--batch", metavar="SIZE_OR_NAME", help="give a model for one sample a batch of this size, or a free one")
    add(
        "--batch-inputs",
        type=_named_axis,
        metavar="NAME[=AXIS]",
        **listed,
        help="the complete list of inputs that get the batch (default: each whose first size is 1)",
    )
    add("--batch-outputs", type=_named_axis, metavar="NAME=AXIS", **listed, help="join these outputs on another axis")

    add = parser.add_argument_group("what is checked").add_argument
    add("--check-dim", dest="check_dims", **sizes, help="run CHECK_N at these sizes, in place of ones that it finds")
    add(
        "--compare",
        type=Path,
        metavar="MODEL",
        help="compare INPUT with MODEL, on 3 test inputs unless a number follows, and say where they part; no OUTPUT",
    )
    add("--strict-check", action="store_true", help="exit 1 if CHECK_N cannot compare the models")
    add(
        "--no-check-rewrites", dest="check_rewrites", action="store_false", help="trust each rewrite without running it"
    )

    add = parser.add_argument_group("what is shown").add_argument
    add(
        "--explain",
        action="store_true",
        help="list each sizeable decision and each node left unfolded, with its reason",
    )
    add("--inspect", action="store_true", help="show what INPUT holds and why it is so large; needs no OUTPUT")
    add("--dry-run", action="store_true", help="project and explain, and write no model; OUTPUT is optional")
    add(
        "--report",
        type=_report_path,
        action="append",
        metavar="FILE",
        help="write the decisions to FILE.json or FILE.html, or as JSON to -; may be repeated",
    )
    add("-q", "--quiet", action="store_true", help="print only warnings and errors")
    add("--verbose", action="store_true", help="also print each step, and onnxsim's own messages")

    add = parser.add_argument_group("folders").add_argument
    add("-j", "--jobs", type=_count, default=1, metavar="N", help="models to simplify at once (default: 1)")


def check_early(argv: list[str]) -> argparse.Namespace:
    """Answer --help and --version, and refuse mistakes in our own flags."""
    parser = Parser(
        PROGRAM, _USAGE, _DESCRIPTION, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("-v", "--version", action="version", version=f"{PROGRAM} {__version__}")
    add_own_flags(parser)
    exec_help = "run COMMAND with an onnxsim on its PATH that is the guard with these options; must come last"
    parser.add_argument("--exec", nargs="+", metavar=("COMMAND", "ARGUMENT"), help=exec_help)
    if {"-h", "--help"} & set(argv):
        parser.epilog = f"{_onnxsim_flags(parser)}\n\n{_STATUSES}"
    if not argv:
        raise GuardError(f"no model given; usage: {_USAGE}")
    own, _ = parser.parse_known_args(argv)
    # Only onnxsim's parser knows its flags by their first letters, so --fp16-quantize may still come.
    make_options(**{name: getattr(own, name) for name in POLICY if name != "keep_float32"})
    return own


def _onnxsim_flags(parser: argparse.ArgumentParser) -> str:
    heading = "Every flag of onnxsim works too, and `onnxsim --help` describes them"
    own = set(re.findall(r"--[\w-]+", parser.format_help()))
    flags = [flag for flag in flag_names() if flag not in own]
    listing = textwrap.fill(" ".join(flags), 90, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
    return f"{heading}:\n{listing}" if flags else f"{heading}."


def _checked_by(parse: Callable[[str], object]) -> Callable[[str], str]:
    def check(text: str) -> str:
        try:
            parse(text)
        except GuardError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        return text

    return check


def _tool(text: str) -> str:
    if text.isdecimal() or Path(text).suffix or os.sep in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not a tool; {_POSITIONALS_FIRST}")
    return text


def _banned(text: str) -> str:
    if text.isdecimal() or (text.endswith(".onnx") and text != "ai.onnx") or os.sep in text:
        raise argparse.ArgumentTypeError(f"{text!r} is not an op, a domain or a type; {_POSITIONALS_FIRST}")
    return text


def _named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not re.fullmatch(r"[0-9]{1,30}", size):
        way_out = "write it like batch=1" if "=" in text else f"write it like batch=1, and {_POSITIONALS_FIRST}"
        raise argparse.ArgumentTypeError(f"{text!r} is not a dimension with a size; {way_out}")
    return name, int(size)


def _named_axis(text: str) -> tuple[str, int]:
    name, _, axis = text.rpartition("=") if "=" in text else (text, "", "0")
    if not name or not re.fullmatch(r"-?[0-9]{1,30}", axis):
        raise argparse.ArgumentTypeError(f"{text!r} is not a name with an axis; write it like state=1")
    return name, int(axis)


def _named_value(text: str) -> tuple[str, object]:
    """What is neither JSON nor a number stays text, for a file's name or a string input."""
    name, _, value = text.partition("=")
    if not name or not value:
        way_out = f"write it like use_cache=true, and {_POSITIONALS_FIRST}"
        raise argparse.ArgumentTypeError(f"{text!r} is not an input with a value; {way_out}")
    readers: list[Callable[[str], object]] = [json.loads, float, lambda items: json.loads(f"[{items}]")]
    for read in readers:
        with suppress(ValueError, RecursionError):
            return name, read(value if value.startswith('"') else value.lower())
    return name, value


def _report_path(text: str) -> Path:
    if text == "-":
        return STANDARD_OUTPUT
    if Path(text).suffix.lower() not in REPORT_SUFFIXES:
        raise argparse.ArgumentTypeError(f"{text!r} names no report format; end it in .json or .html")
    return Path(text)


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a count; give 1 or more")
    return int(text)
