"""A package that is missing, too old or too new gets one line that says what is needed."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from onnx import IR_VERSION, TensorProto, defs, numpy_helper

from models.cases import parse
from onnxsim_guard import GuardError, simplify_safe
from onnxsim_guard.ir.arrays import from_array, to_array
from onnxsim_guard.ir.schemas import is_deterministic
from onnxsim_guard.ir.types import ML_DTYPES, Type, dtype_bits
from onnxsim_guard.requirements import REQUIREMENTS, Dependency
from tests.helpers import spawn
from tests.versions import needs

ROOT = Path(__file__).parent.parent


def installed(folder, module, version=None, label=None, body=""):
    """An environment in which this stand-in comes before the real package."""
    (folder / module).mkdir()
    (folder / module / "__init__.py").write_text(f"__version__ = {version!r}\n" * bool(version) + body)
    if label:
        (folder / f"{label}.dist-info").mkdir()
        (folder / f"{label}.dist-info/METADATA").write_text("Name: {}\nVersion: {}\n".format(*label.split("-")))
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}


def python(code, env=None):
    return subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=120)


def test_floors_are_those_of_the_project():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]

    assert sorted(map(str, REQUIREMENTS)) == sorted(declared)


def test_oldest_lock_stands_on_each_floor():
    lines = (ROOT / "requirements-oldest.lock").read_text().splitlines()
    pinned = dict(line.split()[0].split("==") for line in lines if not line.startswith("#"))

    assert [each.name for each in REQUIREMENTS if not pinned[each.name].startswith(each.floor)] == []


@pytest.mark.parametrize(
    ("version", "is_accepted"),
    [("0.8.1", True), ("v0.8.12", True), ("0.8.1.dev3+cpu", True), ("0.8", False), ("0.9rc1", False), ("0.10", False)],
)
def test_versions_are_compared_as_numbers(version, is_accepted):
    assert Dependency("name", "module", "0.8.1", below="0.9").accepts(version) is is_accepted


@pytest.mark.parametrize(
    ("package", "wanted"),
    [
        ({"module": "onnxsim", "version": "0.4.36"}, "onnxsim>=0.8.1,<0.9 is needed, and 0.4.36 is installed"),
        ({"module": "onnxsim", "version": "v0.9.0", "label": "onnxsim-0.9.0"}, "and 0.9.0 is installed"),
        ({"module": "onnx", "label": "onnx-1.16.2", "body": "1 / 0"}, "onnx>=1.17 is needed, and 1.16.2"),
        ({"module": "rich", "label": "rich-12.6.0"}, "rich>=13 is needed"),
        ({"module": "onnxruntime", "version": "1.19.2", "label": "onnxruntime_gpu-1.19.2"}, '"onnxruntime-gpu>=1.20"'),
        ({"module": "onnx", "label": "onnx-1.20.0", "body": "import gone"}, "does not load (No module named 'gone')"),
        ({"module": "onnxsim", "label": "onnxsim-0.8.1", "body": "import gone"}, "does not load (No module named"),
    ],
)
def test_command_names_the_version_that_it_needs(tmp_path, package, wanted):
    ran = spawn(ROOT / "models/sample.onnx", tmp_path / "out.onnx", env=installed(tmp_path, **package))

    assert (ran.returncode, ran.stderr.count("\n")) == (2, 1)
    assert wanted in ran.stderr


def test_help_needs_no_package(tmp_path):
    assert spawn("--help", env=installed(tmp_path, "onnx", "1.0")).returncode == 0


@pytest.mark.parametrize("requirement", REQUIREMENTS, ids=str)
def test_missing_package_is_a_guard_error(requirement):
    ran = python(f"""
import sys
sys.modules[{requirement.module!r}] = None
from onnxsim_guard import GuardError
try:
    from onnxsim_guard import simplify_safe
except GuardError as error:
    print(error)""")

    assert ran.stdout == f'{requirement.name} is not installed; run `pip install "{requirement}"`\n'


@pytest.mark.parametrize("label", ["onnxruntime_gpu-1.22.0", "onnxruntime_unheard_of-1.22.0", "onnxruntime-1.15.0"])
def test_any_build_of_onnxruntime_will_do(tmp_path, label):
    env = installed(tmp_path, "onnxruntime", "1.22.0", label)

    assert python("from onnxsim_guard import requirements; requirements.check()", env).returncode == 0


def test_check_imports_no_package():
    loaded = python("import sys, onnxsim_guard.requirements as r; r.check(); print(*sys.modules)").stdout.split()

    assert "onnxsim_guard.requirements" in loaded
    assert {each.module for each in REQUIREMENTS} & set(loaded) == {"packaging"}


def test_model_that_is_newer_than_onnx_asks_for_an_upgrade():
    with pytest.raises(GuardError, match="upgrade onnx"):
        simplify_safe(parse("g (float[4] x) => (float[4] y) { a = Identity(x)  y = Neg(a) }", ir=IR_VERSION + 1))


@needs(onnx="1.24", to="say which ops are deterministic")
def test_our_list_of_deterministic_ops_agrees_with_onnx():
    standard = [schema for schema in defs.get_all_schemas_with_history() if schema.domain in ("", "ai.onnx.ml")]

    disputed = [s for s in standard if is_deterministic(s) != (s.node_determinism.name == "Deterministic")]

    assert [(schema.name, schema.since_version) for schema in disputed] == []


@pytest.mark.parametrize("dtype", ML_DTYPES, ids=TensorProto.DataType.Name)
def test_types_that_numpy_lacks_keep_their_width_and_values(dtype):
    array = np.array([[1, 2, 3], [4, 6, 0], [1, 1, 2]]).astype(ML_DTYPES[dtype])

    raw = from_array(array)
    codes = np.frombuffer(raw.raw_data, np.uint16 if dtype_bits(dtype) == 16 else np.uint8)
    typed = TensorProto(data_type=dtype, dims=array.shape, int32_data=codes.tolist())

    assert len(raw.raw_data) == Type.of_tensor(raw).nbytes
    assert to_array(raw).tolist() == to_array(typed).tolist() == array.tolist()


@needs(onnx="1.19", to="convert these types itself")
@pytest.mark.parametrize("dtype", ML_DTYPES, ids=TensorProto.DataType.Name)
def test_types_that_numpy_lacks_are_laid_out_as_onnx_does(dtype):
    array = np.array([[1, -2, 3]]).astype(ML_DTYPES[dtype])

    assert from_array(array, "name") == numpy_helper.from_array(array, "name")
