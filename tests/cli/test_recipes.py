"""Each command of docs/recipes.md runs, and prints the lines that the page shows."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from models.large import write_large
from models.recipes import write_all

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/recipes.md").read_text()
RECIPES = re.findall(r"```console\n\$ onnxsim-guard (.*?)\n(.*?)```", PAGE, re.DOTALL)


def without_figures(text):
    """They depend on the versions of the libraries, and the large model is smaller here."""
    return [re.sub(r"\b\d[\d.,e-]*( [KMG]iB\b)?", "N", line).split() for line in text.splitlines()]


def test_every_recipe_has_a_command():
    assert len(RECIPES) == PAGE.count("\n## ")


@pytest.mark.parametrize(("command", "shown"), RECIPES, ids=[command for command, _ in RECIPES])
def test_recipe(cli, command, shown):
    write_all()
    Path("models").mkdir()
    shutil.copy(ROOT / "models/sample.onnx", "models")
    if "large.onnx" in command:
        write_large("large.onnx", layers=1)

    ran = cli(*shlex.split(command))

    assert (ran.status, ran.err) == (int("are different" in shown), "")
    printed = without_figures(ran.out)
    assert [line for line in without_figures(shown) if line not in printed] == []
