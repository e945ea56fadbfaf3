"""Between inline tensors and numpy arrays, with the same answer from every version of onnx.

Before 1.19, `numpy_helper` has stand-ins for the types that numpy lacks, and reads raw bfloat16 as garbage.
"""

import math

import numpy as np
from onnx import TensorProto, numpy_helper

from onnxsim_guard.ir.types import ML_DTYPES, dtype_bits, from_numpy, to_numpy


def to_array(tensor: TensorProto) -> np.ndarray:
    """Raises ValueError if the data does not fill the shape."""
    if tensor.data_type not in ML_DTYPES:
        return numpy_helper.to_array(tensor)
    dtype, shape = to_numpy(tensor.data_type), tensor.dims[:]
    unit = np.dtype(f"u{dtype.itemsize}")
    is_raw = tensor.HasField("raw_data")
    codes = np.frombuffer(tensor.raw_data, unit) if is_raw else np.array(tensor.int32_data, np.int32).astype(unit)
    if dtype_bits(tensor.data_type) == 4:
        codes = np.stack([codes & 0x0F, codes >> 4], axis=1).reshape(-1)[: math.prod(shape)]
    return codes.view(dtype).reshape(shape)


def from_array(array: np.ndarray, name: str | None = None) -> TensorProto:
    if array.dtype.kind in "OSU" or (dtype := from_numpy(array.dtype)) not in ML_DTYPES:
        return numpy_helper.from_array(array, name)
    data = array.tobytes()
    if dtype_bits(dtype) == 4:
        codes = np.frombuffer(data + bytes(len(data) % 2), np.uint8)
        data = (codes[::2] & 0x0F | codes[1::2] << 4).tobytes()
    return TensorProto(name=name or None, data_type=dtype, dims=array.shape, raw_data=data)
