"""Calling convert.py under the Python of an environment that `setup` made."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

import numpy as np

CONVERTERS = ("openvino", "mnn", "ncnn", "tract", "onnx2tf")
TOOLS = (*CONVERTERS, "opencv4", "opencv5", "rknn", "quantize")
PROFILE_OF = {"opencv4": "opencv", "opencv5": "opencv"}
OWN_ENVIRONMENTS = {"onnx2tf": "tf", "opencv4": "opencv4", "opencv5": "opencv5", "rknn": "rknn"}


class Outcome(NamedTuple):
    model: str
    stage: str
    bytes: int = 0
    error: str = ""
    distance: float | None = None
    # The weights that each quantizer reached.
    dynamic: int = 0
    four_bit: int = 0

    @property
    def ok(self):
        return self.stage == "ok"


def python_for(environments, tool):
    return Path(environments, OWN_ENVIRONMENTS.get(tool, "conv"), "bin", "python")


def convert(environments, tool, paths):
    """The outcome for each path, in order. One call shares the tool's import between them."""
    lines = _lines(environments, tool, paths) if paths else []
    return [Outcome(**json.loads(line)) for line in lines if line.startswith("{")]


def version_of(environments, tool):
    return next(line.split()[1] for line in _lines(environments, tool, []) if line.startswith("version "))


def with_sample(path, feed, expected):
    """The model at this path is to be judged on these inputs, against this first output."""
    np.savez(f"{path}.npz", **feed, **{"expected output": expected})
    return path


def _lines(environments, tool, paths):
    python = python_for(environments, tool)
    if not python.exists():
        raise SystemExit(f"{python} does not exist (scripts/converters/setup {environments} {tool} makes it)")
    done = subprocess.run(
        [python, Path(__file__).with_name("convert.py"), tool, *paths], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(f"{tool} did not run:\n{done.stderr}")
    return done.stdout.splitlines()
