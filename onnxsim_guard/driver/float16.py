"""--fp16-quantize: measure the model, choose what stays float32, and convert the rest."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from onnxsim_guard import logs
from onnxsim_guard.errors import CrashError, GuardError, WorkError, nearest
from onnxsim_guard.ir import scopes
from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.passes.engine.manager import PassResult
from onnxsim_guard.passes.finishing.finish import finish, reopen
from onnxsim_guard.passes.float16.choice import Choice
from onnxsim_guard.passes.float16.convert import FIRST_OPSET, convert
from onnxsim_guard.passes.float16.hazards import Hazards
from onnxsim_guard.passes.float16.search import fewest_needed
from onnxsim_guard.report import FLOAT16_TOLERANCE, Float32Reason, OutputError
from onnxsim_guard.verify.bench import Bench
from onnxsim_guard.verify.calibration import Calibration
from onnxsim_guard.verify.instruments import NOT_RUN

# A value is near an end of float16's range if its peak is within this factor of it.
_MARGIN = 8
_HALF = np.finfo(np.float16)

_Kept = dict[str, Float32Reason]
_Errors = tuple[OutputError, ...]


def convert_to_float16(options: Options, scratch: Callable[[], Path], context: Context) -> PassResult:
    """`options` have the user's test inputs."""
    if scopes.opsets(context.model).get("", FIRST_OPSET) < FIRST_OPSET:
        raise GuardError(f"--fp16-quantize needs opset {FIRST_OPSET} or later; add --target-opset 11")
    reopen(context)
    hazards, kept = Hazards(context.graph), dict.fromkeys(_asked_for(context), Float32Reason.ASKED)
    errors: _Errors = ()
    if options.measures_float16:
        logs.progress.info("measuring the model for float16")
        try:
            with Bench(context.model, context.weights, scratch() / "float32.onnx", options.custom_lib) as bench:
                calibration = Calibration(context.graph, _with_retyped_samples(options, context), bench)
                kept = dict(_out_of_range(context, calibration)) | kept
                kept, errors = _accurate(context, hazards, kept, calibration)
        except (WorkError, CrashError) as error:
            context.findings.warnings.append(_not_measured(context, error))
    logs.progress.info("converting to float16")
    choice = Choice(context, hazards, kept)
    context.findings.float16 = replace(choice.summary(), errors=errors)
    convert(context, choice)
    finish(context)
    return PassResult(modified=True, summary=f"{len(choice.stored)} constants halved")


def _with_retyped_samples(options: Options, context: Context) -> Options:
    """They were fitted to the inputs as they were before --without."""
    dtypes = {value.name: value.after for value in context.findings.retyped}
    samples = [
        {name: data.astype(dtypes[name]) if name in dtypes else data for name, data in sample.items()}
        for sample in options.input_data
    ]
    return replace(options, input_data=tuple(samples))


def _out_of_range(context: Context, calibration: Calibration) -> Iterator[tuple[str, Float32Reason]]:
    """The nodes around each value that was not shown to lie well within float16's range."""
    low, high = float(_HALF.smallest_normal) * _MARGIN, float(_HALF.max) / _MARGIN
    for name, peak in calibration.peaks.items():
        if peak > high or 0 < peak < low or peak == NOT_RUN:
            value, reason = context.graph.values[name], Float32Reason.RANGE if peak > 0 else Float32Reason.NOT_RUN
            yield from ((node.name, reason) for node in (value.producer, *value.consumers) if node)


def _accurate(context: Context, hazards: Hazards, kept: _Kept, calibration: Calibration) -> tuple[_Kept, _Errors]:
    """With as much more in float32 as it takes, and the errors that are left."""
    known: dict[frozenset[str], _Errors] = {}

    def with_more(names: set[str]) -> _Kept:
        return dict.fromkeys(names, Float32Reason.ERROR) | kept

    def errors(names: set[str]) -> _Errors:
        if (key := frozenset(names)) not in known:
            logs.progress.info("measuring the error of float16, with %d more nodes in float32", len(names))
            known[key] = calibration.errors(*Choice(context, hazards, with_more(names)).rounding())
        return known[key]

    def worst(names: set[str]) -> float:
        try:
            return max((entry.share if entry.is_sound else np.inf for entry in errors(names)), default=0)
        except WorkError:  # A size or an index came out otherwise.
            return np.inf

    more = set[str]()
    if worst(more) > FLOAT16_TOLERANCE:
        halved = [node.name for node, halved in Choice(context, hazards, kept).nodes.items() if any(halved)]
        least = worst(set(halved))
        # Other inputs will give a little more, so it aims lower where it can. The weights' rounding may allow neither.
        aims = (FLOAT16_TOLERANCE / 2, FLOAT16_TOLERANCE, 2 * least)
        aim = next(aim for aim in aims if least <= aim)
        more = fewest_needed(halved, lambda names: worst(names) <= aim) if worst(more) > aim else more
    try:
        return with_more(more), errors(more)
    except WorkError:
        outputs = context.model.graph.output
        return with_more(more), tuple(OutputError(value.name, 0, 0, True, False) for value in outputs)


def _asked_for(context: Context) -> Iterator[str]:
    """A node that was fused stands for the one that it went into."""
    words, values = context.options.keep_float32, context.graph.values
    given = list(scopes.nodes(context.declared.model.graph)) if words else []
    former_ops = {name: node.op_type for node in given for name in node.output}
    known, sought = set[str](), set[str]()
    for node in given:
        known |= (labels := context.overrides.labels_of(node))
        if not labels.isdisjoint(words) or not sought.isdisjoint(node.input):
            sought.update(name for name in node.output if name and name not in values)
            makers = (maker for name in node.output if name in values and (maker := values[name].producer))
            is_named = not labels.isdisjoint(words)
            yield from (m.name for m in makers if is_named or m.proto.op_type != former_ops.get(m.output.name))
    for own in context.graph.nodes if words else ():
        known |= (labels := context.overrides.labels_of(own.proto))
        yield from [own.name] * (not labels.isdisjoint(words))
    context.findings.warnings += [
        f"--keep-float32 {word!r} matches no op or node{nearest(word, known)}" for word in sorted(words - known)
    ]


def _not_measured(context: Context, error: Exception) -> str:
    if any(node.foreign for node in context.graph.nodes) and not context.options.custom_lib:
        way_out = "custom ops need --custom-lib"
    else:
        way_out = "give it inputs that it takes with --input-data-path, or smaller ones with --check-dim"
    return f"nothing was measured for float16, and only the fixed rules chose what stays float32: {error}; {way_out}"
