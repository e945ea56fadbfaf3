"""The table of ops."""

from collections import Counter

import onnx
import pytest

from models.cases import parse
from onnxsim_guard import ops as table
from onnxsim_guard import simplify_safe
from tests.helpers import ops


def test_each_op_of_onnx_is_in_one_family():
    """For a new op: put it in its family in ops.py, give it its traits, and raise NEWEST_OPSET."""
    families = Counter(op for family in table.FAMILIES for op in family)
    standard = {schema.name for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain}

    assert {op: families[op] for op in standard if families[op] != 1} == {}
    assert onnx.defs.onnx_opset_version() <= table.NEWEST_OPSET


def test_no_trait_names_an_op_that_no_family_has():
    traits = (trait for name, trait in vars(table).items() if name.isupper() and isinstance(trait, frozenset | dict))

    assert {op for trait in traits for op in trait} == table.STANDARD


@pytest.mark.parametrize("op", ["Mish", "Shrink", "Softsign"])
def test_transposes_cancel_around_any_unary_op(op):
    model = parse(
        f"""g (float[2, 3, 4] x) => (float[2, 3, 4] y) {{
            a = Transpose <perm = [2, 0, 1]> (x)  b = {op}(a)  y = Transpose <perm = [1, 2, 0]> (b) }}""",
        18,
    )

    assert ops(simplify_safe(model).model) == [op]
