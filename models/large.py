"""A stack of feed-forward layers of any size, with its weights in a side file that is never held in memory.

    python -m models.large FILE.onnx LAYERS [--transposed]

A layer takes 128 MiB. With --transposed, each weight is behind a Transpose, as PyTorch exports it unfolded.
"""

import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto

from models.cases import parse


def write_large(path, layers, *, transposed=False, width=2048, hidden=8192):
    def weight(name):
        return f"{name} = Transpose <perm = [1, 0]> ({name}_stored)" if transposed else ""

    steps = "\n".join(
        f"""shape{k} = Shape(x{k})  last{k} = Shape <start = 2> (x{k})  flat{k} = Concat <axis = 0> (free, last{k})
        rows{k} = Reshape(x{k}, flat{k})  {weight(f"up{k}")}  {weight(f"down{k}")}
        wide{k} = MatMul(rows{k}, up{k})  active{k} = Relu(wide{k})  narrow{k} = MatMul(active{k}, down{k})
        update{k} = Reshape(narrow{k}, shape{k})  x{k + 1} = Add(x{k}, update{k})"""
        for k in range(layers)
    )
    model = parse(f"g (float[1, 8, {width}] x0) => (float[1, 8, {width}] x{layers}) {{ {steps} }}", free=[-1])
    generator, side_file = np.random.default_rng(0), Path(f"{path}.data")
    with side_file.open("wb") as file:
        for k in range(layers):
            for name, shape in ((f"up{k}", (width, hidden)), (f"down{k}", (hidden, width))):
                tensor = model.graph.initializer.add(
                    name=f"{name}_stored" if transposed else name,
                    dims=shape[::-1] if transposed else shape,
                    data_type=TensorProto.FLOAT,
                    data_location=TensorProto.EXTERNAL,
                )
                values = (generator.random(shape, np.float32) - 0.5) / 32
                for key, value in (("location", side_file.name), ("offset", file.tell()), ("length", values.nbytes)):
                    tensor.external_data.add(key=key, value=str(value))
                file.write(values.data)
    Path(path).write_bytes(model.SerializeToString())
    return path


if __name__ == "__main__":
    write_large(sys.argv[1], int(sys.argv[2]), transposed="--transposed" in sys.argv[3:])
