"""Imports run one way, as docs/architecture.md describes."""

import ast
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import onnxsim_guard

PACKAGE = Path(onnxsim_guard.__file__).parent
LAYERS = """errors requirements logs sizes ops options report workers symbolic ir storage analysis legality policy gate
    passes verify upstream pipeline driver api patching cli __main__""".split()


def name_of(path):
    return ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__")


def imports():
    paths = {name_of(path): path for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py"}
    found = {}
    for name, path in paths.items():
        statements = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        named = {f"{s.module}.{alias.name}".removeprefix("onnxsim_guard.") for s in statements for alias in s.names}
        found[name] = {each if each in paths else each.rpartition(".")[0] for each in named} & paths.keys()
    return found


def test_no_module_imports_from_a_later_layer():
    def layer(module):
        return LAYERS.index(module.partition(".")[0])

    assert [(a, b) for a, targets in imports().items() for b in targets if layer(b) > layer(a)] == []


def test_there_is_no_cycle():
    assert len(list(TopologicalSorter(imports()).static_order())) == len(imports())


def test_no_two_classes_share_a_name():
    trees = (ast.parse(path.read_text()) for path in PACKAGE.rglob("*.py"))
    names = Counter(node.name.lstrip("_") for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))

    assert [name for name, count in names.items() if count > 1] == []
