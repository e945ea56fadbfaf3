"""Write models/sample.onnx, a 6 KB stereo network that plain onnxsim takes to 39 MB.

Run it as `python -m models.make_sample`.
"""

from pathlib import Path

import onnx

from models.cases import stereo

SAMPLE = Path(__file__).with_name("sample.onnx")


def sample():
    model = stereo(192, 320, 80, layers=0)
    # With the width read from a Shape, onnxsim bloats the model only on a second run.
    for node in [node for node in model.graph.node if node.output[0] in ("coarse_shape", "coarse_width")]:
        model.graph.node.remove(node)
    model.graph.initializer.append(onnx.helper.make_tensor("coarse_width", onnx.TensorProto.INT64, [], [320 // 4]))
    return model


if __name__ == "__main__":
    onnx.save(sample(), SAMPLE)
