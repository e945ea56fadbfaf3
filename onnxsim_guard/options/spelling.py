"""Messages are written with the command's flags. A Python caller gets them with its own keywords."""

import re
from dataclasses import fields

from onnxsim_guard.options import Options

_SAME_NAME = {f"--{field.name.replace('_', '-')}": field.name for field in fields(Options)}
_KEYWORDS = _SAME_NAME | {
    "CHECK_N": "check_n",
    "--check-dim": "check_dims",
    "--enable-optimization": "extra_optimizers",
    "--for": "target",
    "--input-data-path": "input_data",
    "--overwrite-input-shape": "overwrite_input_shapes",
    "--set-dim": "dims",
    "--set-input": "constant_inputs",
    "--skip-optimization": "skipped_optimizers",
    "--target-opset": "target_opset_version",
    "--test-input-shape": "test_input_shapes",
}
# Quoted text comes from the model or the user, and stays as it is.
_FLAG_OR_QUOTED = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|(?<![\w/-])(?:--[a-z0-9-]+|CHECK_N)""")


def with_keywords(message: str) -> str:
    return _FLAG_OR_QUOTED.sub(lambda found: _KEYWORDS.get(found[0], found[0]), message)
