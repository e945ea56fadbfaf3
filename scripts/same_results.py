"""Check that a refactor changes no result: this checkout beside a commit, byte for byte.

    python -m scripts.same_results COMMIT [MODEL...]

Each MODEL and each model of models/cases.py is simplified by both, by default and with --shrink. Files that differ
only in the names of inner values and nodes, or in their order, are listed apart.
"""

import filecmp
import hashlib
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import onnx

from models.cases import CASES
from onnxsim_guard.ir.arrays import to_array

ROOT = Path(__file__).parents[1]
SETTINGS = ([], ["--shrink"])


def simplify(checkout, models, results, flags):
    command = [sys.executable, "-P", "-m", "onnxsim_guard", models, results, "--quiet", *flags]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout)}, stderr=subprocess.DEVNULL, check=False)
    return {path.name for path in results.iterdir()}


def canonical(path):
    """Each output as a digest of all that computes it, and the count of each op."""
    model, digests = onnx.load(path), {}

    def digest(*parts):
        return hashlib.sha256(repr(parts).encode()).digest()

    def visit(graph):
        digests.update({value.name: digest(place, value.type) for place, value in enumerate(graph.input)})
        digests.update({t.name: digest(t.data_type, t.dims, to_array(t).tobytes()) for t in graph.initializer})
        for node in graph.node:
            settings = [(a.name, visit(a.g) if a.HasField("g") else a.SerializeToString()) for a in node.attribute]
            whole = digest(node.op_type, sorted(settings), *map(digests.get, node.input))
            digests.update({name: digest(whole, place) for place, name in enumerate(node.output)})
        return [digests[value.name] for value in graph.output], sorted(Counter(n.op_type for n in graph.node).items())

    return visit(model.graph)


def main(commit, *given):
    with tempfile.TemporaryDirectory() as name:
        earlier, models = Path(name, "earlier"), Path(name, "models")
        subprocess.run(["git", "clone", "--quiet", "--no-checkout", ROOT, earlier], check=True)
        subprocess.run(["git", "-C", earlier, "checkout", "--quiet", "--detach", commit], check=True)
        models.mkdir()
        for case, make in CASES.items():
            onnx.save(make(), models / f"case_{case}.onnx")
        for number, path in enumerate(map(Path, given)):
            (models / f"{number}_{path.name}").symlink_to(path.absolute())
        changed = 0
        for flags in SETTINGS:
            with tempfile.TemporaryDirectory() as folder:
                before, after = Path(folder, "before"), Path(folder, "after")
                names = simplify(earlier, models, before, flags) | simplify(ROOT, models, after, flags)
                same, different, missing = filecmp.cmpfiles(before, after, sorted(names), shallow=False)
                models_only = [name for name in different if name.endswith(".onnx")]
                renamed = [name for name in models_only if canonical(before / name) == canonical(after / name)]
            missing += sorted({path.name for path in models.iterdir()} - names)
            print(f"{' '.join(flags) or 'default'}: {len(same)} files are the same, and {len(renamed)} but for names")
            for name in (*different, *missing):
                print(f"  {name}{' (names or order)' * (name in renamed)}")
            changed += len(different + missing)
    return bool(changed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
