"""Random graphs for one sample come out right, or are refused for the one op among theirs that has no rule."""

import os

import onnx
import pytest

from onnxsim_guard import GuardError, simplify_safe
from tests.helpers import ops
from tests.passes.batching.graphs import random_model
from tests.passes.batching.helpers import assert_right, by_rules

GRAPHS = int(os.environ.get("EXAMPLES", "150"))


def by_the_product(model, size):
    result = simplify_safe(model, batch=size)
    onnx.checker.check_model(result.model, full_check=True)
    assert not result.report.skipped_steps
    assert not result.report.unknown_shapes
    return result.model


@pytest.mark.parametrize(("convert", "seeds"), [(by_rules, range(GRAPHS)), (by_the_product, range(GRAPHS // 10))])
def test_random_graph_is_right_or_refused(convert, seeds, record_property):
    refused = 0
    for seed in seeds:
        model, size = random_model(seed), "n" if seed % 3 else 4
        try:
            result = convert(model, size)
            for count in (1, 3) if size == "n" else (size,):
                assert_right(model, result, count)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{onnx.printer.to_text(model)}")
            if not isinstance(error, GuardError) or "[NonZero]" not in str(error) or "NonZero" not in ops(model):
                raise
            refused += 1

    record_property("refused", refused)
    assert refused <= len(seeds) // 5
