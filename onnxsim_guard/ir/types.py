"""The type of a value, as a small hashable tuple."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from onnx import TensorProto, TypeProto, helper

from onnxsim_guard.symbolic.expressions import Expr

# A name is what a model declares. The analysis has numbers and expressions, and None only on the way to them.
Dim = int | str | Expr | None
Shape = tuple[Dim, ...]

_PACKED_BITS = {"INT2": 2, "UINT2": 2, "INT4": 4, "UINT4": 4, "FLOAT4E2M1": 4, "FLOAT6E2M3": 6, "FLOAT6E3M2": 6}
_GUESSED_STRING_BITS = 128
DTYPES = frozenset(TensorProto.DataType.values()) - {TensorProto.UNDEFINED}
FLOATS = frozenset((TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE))
_ML_NAMES = {
    "BFLOAT16": "bfloat16",
    "FLOAT8E4M3FN": "float8_e4m3fn",
    "FLOAT8E4M3FNUZ": "float8_e4m3fnuz",
    "FLOAT8E5M2": "float8_e5m2",
    "FLOAT8E5M2FNUZ": "float8_e5m2fnuz",
    "INT4": "int4",
    "UINT4": "uint4",
    "FLOAT4E2M1": "float4_e2m1fn",
}
# The types that onnx before 1.19 maps to stand-ins of another width, such as float32 for bfloat16.
ML_DTYPES: dict[int, np.dtype[Any]] = {
    dtype: np.dtype(getattr(ml_dtypes, _ML_NAMES[name]))
    for name, dtype in TensorProto.DataType.items()
    if name in _ML_NAMES
}


@cache
def dtype_bits(dtype: int) -> int:
    if dtype == TensorProto.STRING:
        return _GUESSED_STRING_BITS
    return _PACKED_BITS.get(TensorProto.DataType.Name(dtype)) or 8 * to_numpy(dtype).itemsize


def type_name(dtype: int) -> str:
    """As users know it."""
    name = str(TensorProto.DataType.Name(dtype)).lower()
    return {"float": "float32", "double": "float64"}.get(name, name)


def to_numpy(dtype: int) -> np.dtype[Any]:
    return ML_DTYPES[dtype] if dtype in ML_DTYPES else helper.tensor_dtype_to_np_dtype(dtype)


@cache
def from_numpy(dtype: np.dtype[Any]) -> int:
    ours = (number for number, known in ML_DTYPES.items() if known == dtype)
    return next(ours, None) or int(helper.np_dtype_to_tensor_dtype(dtype))


class Type(NamedTuple):
    """A tensor's element type and shape, or a serialized TypeProto for any other kind of value."""

    dtype: int = 0
    shape: Shape | None = None
    other: bytes = b""

    @property
    def static(self) -> tuple[int, ...] | None:
        """The shape, if every dimension is a number."""
        return _measure(self)[0]

    @property
    def elements(self) -> int | None:
        return _measure(self)[1]

    @property
    def nbytes(self) -> int | None:
        return _measure(self)[2]

    def __str__(self) -> str:
        return f"{to_numpy(self.dtype) if self.dtype else 'untyped'}{'' if self.shape is None else list(self.shape)}"

    def to_proto(self) -> TypeProto:
        """A shared message: copy it, never edit it."""
        return _to_proto(self)

    @staticmethod
    def from_proto(proto: TypeProto) -> "Type":
        return _from_bytes(proto.SerializeToString())

    @staticmethod
    def of_tensor(tensor: TensorProto) -> "Type":
        return Type(tensor.data_type, tuple(tensor.dims[:]))

    @staticmethod
    def of_array(array: np.ndarray) -> "Type":
        return Type(from_numpy(array.dtype), array.shape)

    def admits(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None or len(self.shape) != len(shape):
            return self.shape is None
        return all(dim == size or not isinstance(dim, int) for dim, size in zip(self.shape, shape, strict=True))

    def keeping_dims(self, keep: Callable[[Dim], bool]) -> "Type":
        """This type with every other dimension blank."""
        if self.shape is None:
            return self
        return Type(self.dtype, tuple(dim if keep(dim) else None for dim in self.shape))

    def without_shape(self) -> "Type":
        """Only the kind of value, with no shape for the members of a sequence, map or optional either."""
        return Type(other=_without_shapes(self.other)) if self.other else Type(self.dtype)

    def if_present(self) -> "Type":
        """What an optional holds. Unknown for any other kind of value."""
        return Type.from_proto(self.to_proto().optional_type.elem_type) if self.other else UNKNOWN


UNKNOWN = Type()


@lru_cache(maxsize=8192)
def _without_shapes(data: bytes) -> bytes:
    inner = outer = TypeProto.FromString(data)
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type", "map_type"):
        inner = inner.map_type.value_type if kind == "map_type" else getattr(inner, kind).elem_type
    if kind == "tensor_type":
        inner.tensor_type.ClearField("shape")
    return outer.SerializeToString()


@lru_cache(maxsize=8192)
def _measure(type_: Type) -> tuple[tuple[int, ...] | None, int | None, int | None]:
    dims = tuple(dim for dim in type_.shape or () if isinstance(dim, int))
    if type_.shape is None or len(dims) < len(type_.shape):
        return None, None, None
    count = math.prod(dims)
    return dims, count, (count * dtype_bits(type_.dtype) + 7) // 8 if type_.dtype else None


@lru_cache(maxsize=8192)
def _to_proto(type_: Type) -> TypeProto:
    if type_.other or type_ == UNKNOWN:
        return TypeProto.FromString(type_.other)
    return helper.make_tensor_type_proto(type_.dtype, None if type_.shape is None else list(map(_spelt, type_.shape)))


@lru_cache(maxsize=8192)
def _from_bytes(data: bytes) -> Type:
    proto = TypeProto.FromString(data)
    if not proto.HasField("tensor_type"):
        return Type(other=data) if proto.WhichOneof("value") else UNKNOWN
    tensor = proto.tensor_type
    dtype = tensor.elem_type if tensor.elem_type in DTYPES else 0
    if not tensor.HasField("shape"):
        return Type(dtype)
    return Type(dtype, tuple(map(_dim, tensor.shape.dim)))


def _spelt(dim: Dim) -> int | str | None:
    return str(dim) if isinstance(dim, Expr) else dim


def _dim(dim: Any) -> Dim:
    # Some exporters write a free dimension as -1 or "?".
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    return str(dim.dim_param) if dim.dim_param not in ("", "?") else None
