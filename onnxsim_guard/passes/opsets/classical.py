"""The adapters of ai.onnx.ml, whose versions are its own. A conversion only ever lowers it."""

import numpy as np

from onnxsim_guard.passes.engine import Builder
from onnxsim_guard.passes.opsets.adapters import adapter
from onnxsim_guard.passes.opsets.forms import Form, ObstacleError

# What a LabelEncoder calls the attributes for each type.
_KINDS = {np.dtype(np.float32): "float", np.dtype(np.int64): "int64", np.dtype(object): "string"}


def _take_tensor(op: Builder, form: Form, name: str) -> np.ndarray:
    return op.context.weights.array(form.attributes.pop(name).t)


@adapter({"LabelEncoder"}, 4, down=True)
def list_labels(op: Builder, form: Form) -> None:
    for role in ("keys", "values", "default"):
        if f"{role}_tensor" in form.attributes:
            array = _take_tensor(op, form, f"{role}_tensor")
            if array.dtype not in _KINDS:
                raise ObstacleError(f"its {role}_tensor holds {array.dtype}")
            name, listed = f"{role}_{_KINDS[array.dtype]}", array.ravel().tolist()
            form.set(**({name: listed[0]} if role == "default" else {f"{name}s": listed}))
    keys = [key for kind in _KINDS.values() for key in form.get(f"keys_{kind}s") or ()]
    if len(set(keys)) < len(keys) or any(key != key for key in keys):
        raise ObstacleError("it has a key that is repeated or NaN, which older versions look up otherwise")


@adapter({"LabelEncoder"}, 2, down=True)
def labels_as_categories(op: Builder, form: Form) -> None:
    strings, numbers = (form.get(f"keys_{kind}s") or form.get(f"values_{kind}s") for kind in ("string", "int64"))
    if not strings or not numbers:
        raise ObstacleError("it does not map between strings and integers")
    form.op_type = "CategoryMapper"
    form.drop("default_float", *(f"{role}_{kind}s" for role in ("keys", "values") for kind in _KINDS.values()))
    form.set(cats_strings=strings, cats_int64s=numbers)


@adapter({"TreeEnsembleClassifier", "TreeEnsembleRegressor"}, 3, down=True)
def list_tree_numbers(op: Builder, form: Form) -> None:
    form.drop("nodes_hitrates_as_tensor")  # Only a hint.
    for name in [name for name in form.attributes if name.endswith("_as_tensor")]:
        array = _take_tensor(op, form, name).ravel()
        with np.errstate(over="ignore"):
            if not np.array_equal(array.astype(np.float32), array, equal_nan=True):
                raise ObstacleError(f"its {name} needs float64")
        form.set(**{name.removesuffix("_as_tensor"): array.tolist()} if array.size else {})
