"""Refusing a name under --without that can mean nothing."""

from collections.abc import Collection

from onnx import ModelProto, defs

from onnxsim_guard import ops
from onnxsim_guard.errors import GuardError, nearest
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import DTYPES, type_name
from onnxsim_guard.legality.bans import STAND_INS
from onnxsim_guard.symbolic import dispatch


def check_names(names: Collection[str], model: ModelProto) -> None:
    """An op may be given with its domain in front, or without."""
    if not names:
        return
    nodes = (*scopes.nodes(model.graph), *scopes.function_nodes(model))
    schemas = (f"{each.domain}.{each.name}".lstrip(".") for each in defs.get_all_schemas())
    qualified = {*ops.STANDARD, *dispatch.OPS, *schemas, *map(scopes.op_of, nodes)}
    types = list(map(type_name, STAND_INS))
    known = {*types, *qualified, *scopes.opsets(model), *(part for op in qualified for part in op.rsplit(".", 1))} - {
        ""
    }
    for name in sorted(set(names) - known):
        if name.lower() in ("double", "long", *map(type_name, DTYPES)):
            raise GuardError(f"--without: {name!r} is not a type that can be replaced; those are {', '.join(types)}")
        raise GuardError(
            f"--without: there is no op, domain or type {name!r}{nearest(name, known) or '; check its spelling'}"
        )
