"""The names of onnxsim's flags, read from its source, since importing it takes a second."""

import importlib.util
import re
from pathlib import Path


def flag_names() -> list[str]:
    spec = importlib.util.find_spec("onnxsim")
    sources = Path(spec.origin).parent.glob("onnx_simplifier.py") if spec and spec.origin else ()
    text = "".join(source.read_text(encoding="utf-8") for source in sources)
    return re.findall(r'add_argument\(\s*"(--[\w-]+)"', text)
