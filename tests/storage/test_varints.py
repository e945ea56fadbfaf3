"""Tensors stored as short integers stay out of memory, and as short as they came."""

import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from models.cases import parse
from onnxsim_guard import GuardError, simplify_safe
from onnxsim_guard.ir.types import to_numpy
from onnxsim_guard.storage import varints
from onnxsim_guard.storage.reading import read
from onnxsim_guard.storage.weights import Weights, stored_bytes
from tests.helpers import COMMAND, KIB, MIB, assert_same_outputs, saved


def additions(count, side):
    """The Identity gives the run something to change."""
    steps = " ".join(f"a{i} = Add(x{i}, w{i})  x{i + 1} = Abs(a{i})" for i in range(count))
    model = parse(f"g (int64[{side}, {side}] x0) => (int64[{side}, {side}] y) {{ {steps} y = Identity(x{count}) }}")
    for i in range(count):
        values = np.random.default_rng(i).integers(0, 100, side * side).tolist()
        model.graph.initializer.add(name=f"w{i}", data_type=TensorProto.INT64, dims=(side, side), int64_data=values)
    return model


@pytest.mark.parametrize("name", "INT8 UINT8 INT16 UINT16 INT32 UINT32 INT64 UINT64 FLOAT16 BFLOAT16".split())
def test_lazy_integers_read_as_their_raw_bytes(name, monkeypatch):
    monkeypatch.setattr(varints, "_BLOCK", 100)
    dtype, generator = getattr(TensorProto, name), np.random.default_rng(0)
    numbers = np.dtype("uint16") if "FLOAT" in name else to_numpy(dtype)
    limits = np.iinfo(numbers)
    values = generator.integers(limits.min, limits.max, 2000, numbers, endpoint=True)
    values >>= generator.integers(0, limits.bits, 2000, numbers)
    model, raw = parse("g (float x) => (float y) { y = Neg(x) }"), values.tobytes()
    field = {helper.tensor_dtype_to_field(dtype): values.tolist()}
    model.graph.initializer.add(name="w", data_type=dtype, dims=(40, 50), **field)

    source = read(model.SerializeToString(), Weights())
    span = source.weights.span(source.model.graph.initializer[-1])

    assert isinstance(span, varints.VarintSpan)
    assert span.read() == b"".join(span.chunks()) == pickle.loads(pickle.dumps(span)).read() == raw
    assert span.read(777, 301) == raw[777:1078]
    assert stored_bytes(source.model.graph.initializer[-1]) == min(len(raw), span.packed.size)


@pytest.mark.parametrize("side", [50, 128], ids=["shown to onnxsim", "large"])
@pytest.mark.parametrize("form", ["loaded", "in.onnx", "in.textproto"])
def test_short_integers_are_written_as_they_came(form, side, tmp_path):
    model = additions(2, side)

    result = simplify_safe(model if form == "loaded" else saved(model, tmp_path / form)).model

    assert list(result.graph.initializer) == list(model.graph.initializer)
    assert_same_outputs(model, result)


def test_short_integers_stay_out_of_the_side_file(cli, tmp_path):
    model = additions(2, 128)

    assert cli(saved(model, tmp_path / "in.onnx"), "out.onnx", 1, "--save-as-external-data").status == 0

    assert sum(path.stat().st_size for path in tmp_path.glob("out.*")) < model.ByteSize() + KIB
    assert list(onnx.load("out.onnx").graph.initializer) == list(model.graph.initializer)


def test_too_few_integers_are_refused():
    model = additions(1, 128)
    del model.graph.initializer[0].int64_data[-1]

    with pytest.raises(GuardError, match="'w0'"):
        simplify_safe(model.SerializeToString())


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss has other units elsewhere")
def test_memory_does_not_follow_the_decoded_size(tmp_path):
    def peak(count):
        path = saved(additions(count, 512), tmp_path / f"{count}.onnx")
        code = "import resource as r, subprocess, sys; subprocess.run(sys.argv[1:], check=True)\n"
        code += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)"
        return KIB * int(subprocess.check_output([sys.executable, "-c", code, *COMMAND, path, path, "-q"], timeout=300))

    assert peak(23) - peak(3) < 20 * 2 * MIB / 2
