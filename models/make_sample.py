"""Write models/sample.onnx, a 14 KB stereo network that plain onnxsim takes to 39 MB.

python -m models.make_sample
"""

from pathlib import Path

import onnx

from models.cases import stereo

SAMPLE = Path(__file__).with_name("sample.onnx")


def sample():
    return stereo(192, 320, 80, layers=0)


if __name__ == "__main__":
    onnx.save(sample(), SAMPLE)
