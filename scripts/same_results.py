"""Check that a refactor changes no result: this checkout beside a commit, byte for byte.

    python -m scripts.same_results COMMIT [MODEL...]

Each MODEL and each model of models/cases.py is simplified by both, by default and with --shrink.
"""

import filecmp
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx

from models.cases import CASES

ROOT = Path(__file__).parents[1]
SETTINGS = ([], ["--shrink"])


def simplify(checkout, models, results, flags):
    command = [sys.executable, "-P", "-m", "onnxsim_guard", models, results, "--quiet", *flags]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": str(checkout)}, stderr=subprocess.DEVNULL, check=False)
    return {path.name for path in results.iterdir()}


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
            missing += sorted({path.name for path in models.iterdir()} - names)
            print(f"{' '.join(flags) or 'default'}: {len(same)} files are the same", *different, *missing, sep="\n  ")
            changed += len(different + missing)
    return bool(changed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
