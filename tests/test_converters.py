"""Results in real converters. These run where CONVERTERS names a folder that scripts/converters/setup has filled."""

import os
from pathlib import Path

import pytest

from models.cases import parse, random
from models.quirks import QUIRK_MODELS
from models.recipes import attention
from onnxsim_guard import simplify_safe
from scripts.converters.convert import sample_for
from scripts.converters.running import PROFILE_OF, convert, version_of, with_sample
from tests.helpers import ops, saved
from tests.passes.rule_cases import floats

FOLDER = Path(os.environ.get("CONVERTERS", "no converters"))
GATES = {
    "spelt out": "s = Add(e, three)  t = Clip(s, zero, six)  gate = Div(t, six)",
    "behind a node that goes": "s = HardSigmoid <alpha = 0.16666667, beta = 0.5> (e)  gate = Mul(s, one)",
}


def stages(tool, tmp_path, *models):
    """Each is held to what the first gives."""
    try:
        version_of(FOLDER, tool)
    except SystemExit:
        pytest.skip(f"needs {tool} under CONVERTERS")
    paths = [saved(model, tmp_path / f"{place}.onnx") for place, model in enumerate(models)]
    sample = sample_for(paths[0])
    return [outcome.stage for outcome in convert(FOLDER, tool, [with_sample(path, *sample) for path in paths])]


def squeeze_and_excite(gate):
    return parse(
        f"""g (float[1, 3, 8, 8] x) => (float[1, 8, 6, 6] y) {{
            a = Conv <kernel_shape = [3, 3]> (x, first)  pooled = GlobalAveragePool(a)
            e = Conv <kernel_shape = [1, 1]> (pooled, second)  {GATES[gate]}  y = Mul(a, gate) }}""",
        first=random(8, 3, 3, 3),
        second=random(8, 8, 1, 1),
        **floats(zero=0, one=1, three=3, six=6),
    )


@pytest.mark.parametrize("gate", GATES)
def test_hard_sigmoid_before_a_product_has_no_default_written(gate):
    result = simplify_safe(squeeze_and_excite(gate)).model

    assert ops(result)[-2:] == ["HardSigmoid", "Mul"]
    assert [entry.name for entry in result.graph.node[-2].attribute] == ["alpha"]


@pytest.mark.parametrize("tool", ["opencv4", "opencv5", "mnn"])
def test_squeeze_and_excite_still_runs(tool, tmp_path):
    results = [simplify_safe(squeeze_and_excite(gate)).model for gate in GATES]

    assert stages(tool, tmp_path, squeeze_and_excite("spelt out"), *results) == ["ok"] * 3


@pytest.mark.parametrize("tool", ["mnn", "opencv4", "opencv5"])
def test_attention_as_pytorch_exports_it_converts_only_with_the_flag(tool, tmp_path):
    fitted = simplify_safe(attention(), target=PROFILE_OF.get(tool, tool)).model

    before, after = stages(tool, tmp_path, attention(), fitted)

    assert before != "ok"
    assert after == "ok"


@pytest.mark.parametrize(
    ("name", "tool"), [(name, tool) for name, (_, tools) in QUIRK_MODELS.items() for tool in tools]
)
def test_named_bug_is_in_its_tool_and_the_cure_works(name, tool, tmp_path):
    model = QUIRK_MODELS[name][0]()

    before, after = stages(tool, tmp_path, model, simplify_safe(model, target=PROFILE_OF.get(tool, tool)).model)

    assert before != "ok"
    assert after == "ok"
