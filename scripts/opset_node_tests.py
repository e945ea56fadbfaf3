"""Convert ONNX's own node tests to other opsets, with their inputs left free, by our passes and by ONNX's converter.

    python -m scripts.opset_node_tests [--verbose] [PART_OF_A_NAME...]

A case counts for a target if it has another opset and onnxruntime gives its expected outputs. A conversion is right if
it passes the full checker and gives them too, and wrong if it hands over any other model. Only the conversion runs,
without the simplifying around it. The `_expanded` twins of the cases are left out.
"""

import sys
from collections import Counter, defaultdict

import onnx
from onnx import version_converter

from onnxsim_guard.analysis.runtime import newest_opset
from onnxsim_guard.errors import GuardError, first_line
from onnxsim_guard.ir import scopes
from onnxsim_guard.options.keywords import make_options
from onnxsim_guard.passes.engine import manager
from onnxsim_guard.passes.finishing.finish import finish
from onnxsim_guard.passes.legalizing.conversion import lower_opset, raise_opset
from onnxsim_guard.passes.opsets.envelope import date_for_target
from onnxsim_guard.passes.preparing.prepare import prepare
from onnxsim_guard.policy.budget import Budget
from onnxsim_guard.storage.reading import read
from onnxsim_guard.storage.weights import Weights
from scripts.node_tests import as_value, cases, compare

TARGETS = (11, 13, 17, newest_opset())


def by_guard(model, target):
    options, source = make_options(target_opset_version=target), read(model, Weights())
    context = prepare(source.model, source.weights, options, Budget.of(options, source.size, 0))
    manager.run(manager.Sequence(raise_opset, lower_opset, date_for_target, finish), context)
    context.weights.load_into(context.model)
    return context.model


CONVERTERS = {"guard": (by_guard, GuardError), "onnx": (version_converter.convert_version, Exception)}


def fault(case, model):
    feeds = dict(
        zip((value.name for value in case.model.graph.input), map(as_value, case.data_sets[0][0]), strict=False)
    )
    try:
        onnx.checker.check_model(model, full_check=True)
        compare(case, model, feeds)
    except Exception as error:
        return first_line(error)
    return None


def outcome(case, converter, target):
    """Right, wrong or refused, and why."""
    convert, refusal = CONVERTERS[converter]
    try:
        model = convert(case.model, target)
    except refusal as error:
        return "refused", str(error)
    why = fault(case, model)
    return "wrong" if why else "right", why


def main(*arguments):
    parts, tally = [part for part in arguments if part != "--verbose"] or [""], defaultdict(Counter)
    for name, case in cases().items():
        source = scopes.opsets(case.model).get("")
        if not source or "_expanded" in name or not any(part in name for part in parts) or fault(case, case.model):
            continue
        for target in (target for target in TARGETS if target != source):
            for converter in CONVERTERS:
                result, why = outcome(case, converter, target)
                tally[target, converter][result] += 1
                if converter == "guard" and (result == "wrong" or (why and "--verbose" in arguments)):
                    print(f"{result}: {name}, {source} to {target}: {why}", flush=True)
    for (target, converter), counts in sorted(tally.items()):
        shares = ", ".join(f"{counts[key]} {key}" for key in ("right", "wrong", "refused"))
        print(f"to {target}, {converter}: {counts['right'] / counts.total():.0%} of {counts.total()} ({shares})")
    return any(counts["wrong"] for (_, converter), counts in tally.items() if converter == "guard")


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
