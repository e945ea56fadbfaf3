"""onnxsim's flags, taken from its own parser and turned into our options."""

import argparse
import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from onnxsim_guard.cli import arguments, terminal
from onnxsim_guard.cli.data_files import read_samples
from onnxsim_guard.cli.terminal import PROGRAM
from onnxsim_guard.errors import GuardError, nearest
from onnxsim_guard.options import COMPARED_INPUTS, Options, Shapes
from onnxsim_guard.options.keywords import make_options
from onnxsim_guard.storage.links import STANDARD_INPUT, STANDARD_OUTPUT
from onnxsim_guard.upstream import internals, worker
from onnxsim_guard.workers.calls import RemoteCall

# Each flag falls in one of these groups, by its argparse destination. Any other is a step that
# follows simplification, and is handed on to onnxsim.
SAME_NAME = (
    "check_n", "skip_fuse_bn", "skip_constant_folding", "skip_shape_inference", "check_rtol", "check_atol",
    "input_fill", "custom_lib", "include_subgraph", "unused_output", "certify", "mutable_initializer",
    "save_as_external_data", "external_data_threshold", "inline_functions", "ort_profile", "merge_ort_profile",
    "fp16_quantize",
)  # fmt: skip
TRANSLATED = (
    "input_model", "output_model", "skip_optimization", "skip_optimizer", "enable_optimization", "input_shape",
    "overwrite_input_shape", "test_input_shape", "enable_onnxruntime_optimization", "input_data_path",
    "initializers_as_non_constants", "skip_schema_import", "target_opset", "providers", "cuda", "profile",
    "node_reduction_plot", "graph_diff", "tensor_size_threshold", "list_default_optimizers", "list_other_optimizers",
)  # fmt: skip
OBSOLETE = ("enable_fuse_bn", "dynamic_input_shape")
_RENAMED = {"input_shape": "overwrite_input_shape", "skip_optimizer": "skip_optimization"}
_POSITIONALS_AS_FLAGS = ("-i", "-o", "--input", "--output", "--check-n")
_CHANGING = dict.fromkeys(
    ("fp16_quantize", "target_opset", "shrink", "report", "inspect", "dry_run", "without", "max_rank", "batch"), ""
) | {"target": "--for"}
_FLOAT_CONVERSIONS = ("fp16_quantize", "bf16_quantize", "fp8_quantize")
_DEFAULT_PROFILE = "onnxsim_profile.json"


@dataclass(frozen=True)
class Request:
    input: Path
    output: Path | None
    options: Options
    # The flags of the steps that follow simplification, where they differ from onnxsim's defaults.
    handed_on: dict[str, Any]
    graph_diff: bool
    node_reduction_plot: str | None
    inspects: bool


Parsed = tuple[argparse.Namespace, Request, list[str]]
# The flags, and the defaults of onnxsim's own.
_Words = tuple[argparse.Namespace, dict[str, Any]]


def parse(argv: list[str]) -> Parsed:
    """The parsed flags, the work that they ask for, and warnings about old spellings."""
    return _interpret(*(_read_own(argv) or _read(argv)))


@contextmanager
def parsing(argv: list[str]) -> Iterator[Callable[[], Parsed]]:
    """The same, by way of onnxsim's worker. This process then never imports onnxsim, and is free meanwhile."""
    worker.start()
    if own := _read_own(argv):
        yield partial(_interpret, *own)
        return
    with RemoteCall(partial(_read_unless_it_prints, argv), "onnxsim", on_standby=True) as call:
        yield lambda: _interpret(*(call.result() or _read(argv)))


def _read_own(argv: list[str]) -> _Words | None:
    """A line with none of onnxsim's flags need not wait for its parser. None for any other, and for a mistake."""
    if any(word.startswith("-") and " " in word for word in argv):  # argparse would take an unknown one for a value.
        return None
    parser = arguments.Parser(PROGRAM, PROGRAM, add_help=False, allow_abbrev=False)
    parser.add_argument("input_model")
    parser.add_argument("output_model", nargs="?")
    parser.add_argument("check_n", nargs="?", type=int)
    arguments.add_own_flags(parser)
    with suppress(GuardError):
        unset = dict.fromkeys((*SAME_NAME, *TRANSLATED, *OBSOLETE))
        return argparse.Namespace(**unset | vars(parser.parse_intermixed_args(argv))), {}
    return None


def _read_unless_it_prints(argv: list[str]) -> _Words | None:
    with suppress(SystemExit), redirect_stdout(io.StringIO()):
        return _read(argv)
    return None


def _read(argv: list[str]) -> _Words:
    theirs = internals.argument_parser()
    defaults = vars(theirs.parse_args(["", ""]))
    parser = arguments.Parser(PROGRAM, parents=[theirs], add_help=False, conflict_handler="resolve")
    arguments.add_own_flags(parser)
    parser.add_argument("--input-data-path", nargs="+", action="extend")
    parser.set_defaults(check_rtol=None, check_atol=None)
    printed = io.StringIO()
    try:
        with redirect_stdout(printed):
            return _parse_in_any_order(parser, argv), defaults
    finally:  # Its flags that list passes print, and then exit.
        for line in printed.getvalue().splitlines():
            terminal.say(line)


def _interpret(flags: argparse.Namespace, defaults: dict[str, Any]) -> Parsed:
    if flags.compare:
        _move_count(flags)
    elif flags.output_model is None and not (flags.dry_run or flags.inspect):
        raise GuardError("no OUTPUT given; name one right after INPUT, or add --dry-run or --inspect")
    if (flags.output_model or "").endswith((os.sep, "/")) and Path(flags.input_model).is_file():
        raise GuardError(f"cannot write {flags.output_model}: it names a folder, and INPUT is a file; give a file name")

    warnings = [f"{_flag(name)} is no longer needed" for name in OBSOLETE if getattr(flags, name)]
    for old, new in _RENAMED.items():
        if getattr(flags, old) is not None:
            if getattr(flags, new) is not None:
                raise GuardError(f"{_flag(old)} is the old name of {_flag(new)}; give only one")
            setattr(flags, new, getattr(flags, old))
            warnings.append(f"{_flag(old)} is now called {_flag(new)}")
    ours = {*SAME_NAME, *TRANSLATED, *OBSOLETE}
    given = {name: getattr(flags, name) for name in defaults if name not in ours}
    handed_on = {name: value for name, value in given.items() if value != defaults[name]}
    if len(halvings := [name for name in _FLOAT_CONVERSIONS if getattr(flags, name, False)]) > 1:
        raise GuardError(f"{' and '.join(map(_flag, halvings))} each convert the same floats; give only one")
    warnings += _slips(flags, handed_on)
    if any("quantize" in name for name in handed_on):
        flags.target = [*(flags.target or ()), "quantize"]
    request = Request(
        input=_path(flags.input_model, "INPUT"),
        output=None if flags.output_model is None else _path(flags.output_model, "OUTPUT"),
        options=_options(flags),
        handed_on=handed_on,
        graph_diff=bool(flags.graph_diff),
        node_reduction_plot=flags.node_reduction_plot,
        inspects=flags.inspect,
    )
    return flags, request, warnings


def _move_count(flags: argparse.Namespace) -> None:
    """Under --compare, CHECK_N stands where OUTPUT would."""
    count, flags.output_model = flags.output_model or str(COMPARED_INPUTS), None
    if flags.check_n or not count.isdecimal():
        raise GuardError(f"--compare writes nothing, so it takes no OUTPUT; drop {count}")
    flags.check_n = int(count)


def _slips(flags: argparse.Namespace, handed_on: dict[str, Any]) -> Iterator[str]:
    """Warnings about what is allowed, and probably not meant."""
    if (flags.output_model or "").isdecimal():
        yield f"{flags.output_model} is taken as OUTPUT; CHECK_N goes after OUTPUT"
    if flags.compare and (idle := [name for name in _CHANGING if getattr(flags, name)] + [*handed_on]):
        yield f"--compare takes both models as they are, so {_CHANGING.get(idle[0]) or _flag(idle[0])} has no effect"
    if flags.dry_run and flags.input_data_path and (flags.check_n or flags.fp16_quantize):
        yield "--dry-run runs no model, so the data of --input-data-path is not used"
    if flags.inspect and flags.output_model is not None:
        yield f"--inspect only looks at INPUT, so {flags.output_model} is not written"
    if flags.dry_run and (later := [*handed_on, *["fp16_quantize"] * flags.fp16_quantize]):
        yield f"--dry-run stops before {_flag(later[0])}, so the figures leave it out"
    lists = {"--set-dim": flags.dims, "--set-input": flags.constant_inputs, "--check-dim": flags.check_dims}
    lists |= {"--batch-inputs": flags.batch_inputs, "--batch-outputs": flags.batch_outputs}
    for flag, pairs in lists.items():
        for name, last in dict(pairs or ()).items():
            if any(other == name and str(value) != str(last) for other, value in pairs):
                yield f"{flag} gives {name!r} more than one value; the last, {last}, is used"


def _path(word: str, role: str) -> Path:
    if word != "-":
        return Path(word)
    path, descriptor = (STANDARD_INPUT, 0) if role == "INPUT" else (STANDARD_OUTPUT, 1)
    if os.isatty(descriptor):
        raise GuardError(f"{role} is -, which here is a terminal; use a pipe, or name a file")
    return path


def _parse_in_any_order(parser: argparse.ArgumentParser, argv: list[str]) -> argparse.Namespace:
    for action in parser._actions:
        if action.dest == "output_model":
            action.nargs, action.required = "?", False
        if action.dest == "target_opset":
            action.type = _opset
        action.metavar = {"input_model": "INPUT", "output_model": "OUTPUT", "check_n": "CHECK_N"}.get(
            action.dest, action.metavar
        )
    parser.usage = PROGRAM  # Or argparse would format all of it, on every run.
    # argparse would take --output for the start of --outputs.
    unknown = [word for word in argv if word.partition("=")[0] == "--output"]
    if not unknown:
        flags, unknown = parser.parse_known_intermixed_args(argv)
    if unknown:
        known = (flag for action in parser._actions for flag in action.option_strings)
        word = unknown[0].partition("=")[0]
        hint = nearest(word, known) if word.startswith("--") else ""
        if word in _POSITIONALS_AS_FLAGS:
            hint = "; INPUT, OUTPUT and CHECK_N take no flag, and go in that order"
        raise GuardError(f"unrecognized argument {unknown[0]!r}{hint or f'; see {PROGRAM} --help'}")
    return flags


def _opset(text: str) -> int | str:
    try:
        return text if text == "latest" else int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not an opset; write it like 13, or latest") from None


def _options(flags: argparse.Namespace) -> Options:
    if flags.cuda and flags.providers is not None:
        raise GuardError("--cuda stands for a list of --providers; give only one")
    plots = flags.node_reduction_plot is not None
    return make_options(
        **{name: getattr(flags, name) for name in {*SAME_NAME, *arguments.POLICY}},
        perform_optimization=flags.skip_optimization != [],
        skipped_optimizers=flags.skip_optimization,
        extra_optimizers=flags.enable_optimization,
        overwrite_input_shapes=_shapes(flags.overwrite_input_shape),
        test_input_shapes=_shapes(flags.test_input_shape),
        dims=dict(flags.dims or ()),
        constant_inputs=dict(flags.constant_inputs or ()),
        check_dims=dict(flags.check_dims or ()),
        strict_check=flags.strict_check,
        onnxruntime_optimization=flags.enable_onnxruntime_optimization,
        input_data=read_samples(flags.input_data_path or ()),
        initializers_as_constants=not flags.initializers_as_non_constants,
        import_custom_schemas=not flags.skip_schema_import,
        target_opset_version=flags.target_opset,
        providers=["CUDAExecutionProvider", "CPUExecutionProvider"] if flags.cuda else flags.providers,
        profile=(flags.profile or _DEFAULT_PROFILE) if plots else flags.profile,
    )


def _shapes(words: list[str] | None) -> Shapes:
    shapes: dict[str | None, list[int]] = {}
    for word in words or ():
        name, colon, sizes = word.rpartition(":")  # Names may hold colons; sizes do not.
        try:
            shapes[name if colon else None] = [int(size) for size in sizes.split(",")]
        except ValueError:
            raise GuardError(f"{word!r} is not a shape; write it like 1,3,224,224 or input:1,3,224,224") from None
    return shapes


def _flag(destination: str) -> str:
    return f"--{destination.replace('_', '-')}"
