"""onnxsim's fusions into onnxruntime's own ops happen only on request."""

from pathlib import Path

import numpy as np
import onnxsim
import pytest

from models.cases import parse, random
from onnxsim_guard.options.targets import ONNXRUNTIME_FUSIONS
from onnxsim_guard.upstream import internals
from tests.helpers import guard, ops

PASS_SOURCES = Path(onnxsim.__file__).with_name("passes")


def attention(softmax="Softmax <axis = -1>", opset=17):
    heads = " ".join(
        f"{p}0 = MatMul(x, w{p})  {p}1 = Reshape({p}0, split)  {p} = Transpose <perm = {perm}> ({p}1)"
        for p, perm in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
    )
    return parse(
        f"""g (float[2, 5, 32] x) => (float[2, 5, 32] y) {{
            {heads}  scores = MatMul(q, k)  scaled = Div(scores, root)  shares = {softmax} (scaled)
            mix = MatMul(shares, v)  moved = Transpose <perm = [0, 2, 1, 3]> (mix)  joined = Reshape(moved, whole)
            y = MatMul(joined, out)
        }}""",
        opset,
        **{f"w{p}": random(32, 32, seed=ord(p), scale=0.1) for p in "qkv"},
        out=random(32, 32),
        split=[2, 5, 4, 8],
        whole=[2, 5, 32],
        root=np.float32(8**0.5),
    )


def imports(model):
    return [entry.domain for entry in model.opset_import]


@pytest.mark.parametrize("target", [None, "tract", ["onnxruntime", "quantize"]])
def test_attention_stays_in_standard_ops(target):
    result = guard(attention(), target=target)

    assert "Softmax" in ops(result.model)
    assert imports(result.model) == [""]
    assert not result.report.warnings


def test_attention_is_fused_for_onnxruntime_alone():
    result = guard(attention(), target="onnxruntime")

    assert "Attention" in ops(result.model)
    assert imports(result.model) == ["", "com.microsoft"]
    assert "com.microsoft.Attention" in result.report.warnings[0]


def test_attention_is_fused_if_the_pass_is_named():
    assert "Attention" in ops(guard(attention(), extra_optimizers=["fuse_attention"]).model)


def test_undone_fusion_leaves_no_import_and_no_warning():
    """Before opset 13 this Softmax runs over three axes, which Attention does not."""
    result = guard(attention("Softmax", opset=11), target="onnxruntime")

    assert result.report.rewrites.undone
    assert imports(result.model) == [""]
    assert not result.report.warnings


def test_import_of_the_input_stays():
    model = parse("g (float[2] x) => (float[2] y) { same = Identity(x)  y = Neg(same) }", domains=["com.microsoft"])

    assert imports(guard(model).model) == ["", "com.microsoft"]


@pytest.mark.skipif(not PASS_SOURCES.is_dir(), reason="this wheel of onnxsim lacks the source of its passes")
def test_every_default_pass_that_sets_a_domain_is_known():
    sources = (PASS_SOURCES / f"{name}.h" for name in internals.default_passes())

    assert {
        path.stem for path in sources if path.exists() and b"setDomain(" in path.read_bytes()
    } == ONNXRUNTIME_FUSIONS
