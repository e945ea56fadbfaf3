"""Convert models with one tool, weigh the converted files, run them, and compare them with onnxruntime.

    FOLDER/conv/bin/python convert.py openvino|mnn|ncnn|tract|quantize MODEL...
    FOLDER/opencv4/bin/python convert.py opencv4 MODEL...      and likewise opencv5 and rknn
    FOLDER/tf/bin/python convert.py onnx2tf MODEL...

It prints the tool's version, and then a line of JSON for each model. `stage` is how far it came: reference, convert,
run, wrong or ok. A file MODEL.npz, where there is one, holds the inputs and then the first output that is expected.
It runs under the converter's own Python, so it imports nothing of the project's.
"""

import importlib
import importlib.metadata
import importlib.util
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", TF_CPP_MIN_LOG_LEVEL="3")

import numpy as np
import onnx
import onnxruntime

SOURCE = "model.onnx"
# A converter's own program is stopped first, so that it never outlives the process that started it.
SECONDS_PER_PROGRAM, SECONDS_PER_STAGE = 240, 300
# RKNN never ends on some tiny models.
TINY_BYTES, SECONDS_FOR_TINY_RKNN = 20_000, 20
# As fractions of the largest output. RKNN computes in float16.
TOLERANCE, WIDER_TOLERANCES = 2e-3, {"rknn": 3e-2, "quantize": 0.25}


def size_of(*files):
    return sum(map(os.path.getsize, files))


def session_for(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(path, options)


def as_32_bits(array):
    return np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.int32)


def with_openvino(feed, output, converted):
    import openvino

    core = openvino.Core()
    openvino.save_model(core.read_model(SOURCE), "model.xml", compress_to_fp16=False)
    converted(bytes=size_of("model.xml", "model.bin"))
    return core.compile_model("model.xml", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(feed)[0]


def with_mnn(feed, output, converted):
    # The `mnnconvert` command and MNN.tools run pip and send telemetry. This is the converter that they wrap.
    program = [sys.executable, "-c", "import sys, _tools; _tools.mnnconvert(sys.argv)"]
    flags = ["-f", "ONNX", "--modelFile", SOURCE, "--MNNModel", "model.mnn", "--bizCode", "guard"]
    subprocess.run([*program, *flags], check=True, timeout=SECONDS_PER_PROGRAM)
    converted(bytes=size_of("model.mnn", *Path().glob("model.mnn.*")))

    from MNN import expr, nn

    arrays = [as_32_bits(array) for array in feed.values()]
    inputs = [expr.const(x, list(x.shape), expr.NCHW, expr.float if x.dtype.kind == "f" else expr.int) for x in arrays]
    module = nn.load_module_from_file("model.mnn", list(feed), [output])
    result = expr.convert(module.forward(inputs)[0], expr.NCHW)
    return np.array(result.read())


def with_ncnn(feed, output, converted):
    import ncnn

    pnnx = Path(importlib.util.find_spec("pnnx").origin).with_name("pnnx")
    subprocess.run([pnnx, SOURCE, "fp16=0"], check=True, timeout=SECONDS_PER_PROGRAM)
    converted(bytes=size_of("model.ncnn.param", "model.ncnn.bin"))

    net = ncnn.Net()
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage", "vulkan_compute"):
        setattr(net.opt, f"use_{option}", False)
    if net.load_param("model.ncnn.param") or net.load_model("model.ncnn.bin"):
        raise RuntimeError("ncnn cannot load what pnnx wrote")
    extractor = net.create_extractor()
    unbatched = [as_32_bits(array[0]) for array in feed.values()]
    for position, array in enumerate(unbatched):
        extractor.input(f"in{position}", ncnn.Mat(array).clone())
    return np.array(extractor.extract("out0")[1])


def with_tract(feed, output, converted):
    import tract

    nnef = tract.nnef()
    for extension in ("with_tract_core", "with_onnx"):
        if hasattr(nnef, extension):
            nnef = getattr(nnef, extension)()
    model = tract.onnx().load(SOURCE).into_model()
    nnef.write_model_to_tar(model, "model.tar")
    converted(bytes=size_of("model.tar"))
    return model.into_runnable().run(list(feed.values()))[0].to_numpy()


def with_onnx2tf(feed, output, converted):
    import onnx2tf
    from ai_edge_litert.interpreter import Interpreter

    # onnx2tf downloads these sample images unless it finds them in the working folder.
    images = np.random.default_rng(0).random((20, 128, 128, 3), np.float32)
    np.save("calibration_image_sample_data_20x128x128x3_float32.npy", images)
    onnx2tf.convert(SOURCE, output_folder_path="tf", not_use_onnxsim=True, verbosity="error")
    converted(bytes=size_of("tf/model_float32.tflite"))

    interpreter = Interpreter("tf/model_float32.tflite")
    interpreter.allocate_tensors()
    for slot in interpreter.get_input_details():
        array = feed[max((name for name in feed if name in slot["name"]), key=len)]
        is_channels_first = tuple(slot["shape"]) == array.shape
        interpreter.set_tensor(slot["index"], array if is_channels_first else np.moveaxis(array, 1, -1))
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def quantized_weights(graph, *ops):
    """A held kernel also gives a ConvInteger, but stays in float and is quantized at every run."""
    stored = {tensor.name for tensor in graph.initializer}
    return sum(node.op_type in ops and node.input[1] in stored for node in graph.node)


def with_opencv(feed, output, converted):
    import cv2

    network = cv2.dnn.readNetFromONNX(SOURCE)
    converted(bytes=size_of(SOURCE))
    has_integers = not cv2.__version__.startswith("4.")
    for name, array in feed.items():
        network.setInput(array if has_integers else array.astype(np.float32), name)
    return network.forward(output)


def with_rknn(feed, output, converted):
    """For the RK3588, and run in the toolkit's simulator."""
    from rknn.api import RKNN

    toolkit = RKNN()
    toolkit.config(target_platform="rk3588")
    if toolkit.load_onnx(SOURCE) or toolkit.build(do_quantization=False) or toolkit.export_rknn("model.rknn"):
        raise RuntimeError("the toolkit refuses it")
    converted(bytes=size_of("model.rknn"))
    toolkit.init_runtime()
    return toolkit.inference([*feed.values()], data_format=["nchw"] * len(feed))[0]


def with_quantize(feed, output, converted):
    """Weighs and runs the 8-bit model, and counts the weights that each quantizer reached."""
    from onnxruntime.quantization import QuantType, quantize_dynamic
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantize_dynamic(SOURCE, "dynamic.onnx", weight_type=QuantType.QUInt8)
    four_bit = MatMulNBitsQuantizer(onnx.load(SOURCE), block_size=32)
    four_bit.process()
    converted(
        bytes=size_of("dynamic.onnx"),
        dynamic=quantized_weights(onnx.load("dynamic.onnx").graph, "MatMulInteger", "ConvInteger"),
        four_bit=quantized_weights(four_bit.model.model.graph, "MatMulNBits"),
    )
    return session_for("dynamic.onnx").run([output], feed)[0]


# Each has the module that is slow to import, which all the models of one call share, and the package that it is in.
TOOLS = {
    "openvino": (with_openvino, "openvino", "openvino"),
    "mnn": (with_mnn, "MNN", "MNN"),
    "ncnn": (with_ncnn, "ncnn", "ncnn"),
    "tract": (with_tract, "tract", "tract"),
    "onnx2tf": (with_onnx2tf, "onnx2tf", "onnx2tf"),
    "opencv4": (with_opencv, "cv2", "opencv-python-headless"),
    "opencv5": (with_opencv, "cv2", "opencv-python-headless"),
    "rknn": (with_rknn, "rknn.api", "rknn-toolkit2"),
    "quantize": (with_quantize, "onnxruntime.quantization.matmul_nbits_quantizer", "onnxruntime"),
}


def feed_for(session):
    generator, feed = np.random.default_rng(0), {}
    for value in session.get_inputs():
        shape = [size if isinstance(size, int) else 2 for size in value.shape]
        if "int" not in value.type:
            feed[value.name] = generator.random(shape, np.float32)
        elif "mask" in value.name:  # The last token is padding.
            feed[value.name] = np.ones(shape, np.int64) * (np.arange(shape[-1]) < shape[-1] - 1)
        else:
            feed[value.name] = generator.integers(1, 16, shape).astype(value.type[len("tensor(") : -1])
    return feed


def sample_for(path):
    """The inputs, and the first output."""
    if (given := Path(f"{path}.npz")).exists():
        *feed, (_, expected) = np.load(given).items()
        return dict(feed), expected
    session = session_for(str(path))
    feed = feed_for(session)
    return feed, session.run(None, feed)[0]


def distance_between(expected, actual):
    return float(np.abs(actual.reshape(expected.shape) - expected).max() / np.abs(expected).max())


def attempt(tool, path, folder, send):
    """Sends each fact as soon as it is known, since a converter may crash the process."""
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    try:
        model, (feed, expected) = onnx.load(path), sample_for(path)
        os.chdir(folder)
        onnx.save(model, SOURCE)
        output = model.graph.output[0].name
        send({"stage": "convert"})
        actual = TOOLS[tool][0](feed, output, lambda **facts: send({"stage": "run", **facts}))
        layouts = [actual, np.moveaxis(actual, -1, 1)] if tool == "onnx2tf" and actual.ndim > 2 else [actual]
        distance = min(distance_between(expected, layout) for layout in layouts)
        tolerance = WIDER_TOLERANCES.get(tool, TOLERANCE)
        send({"stage": "ok" if distance < tolerance else "wrong", "distance": distance})
    except (Exception, SystemExit) as error:
        send({"error": " ".join(repr(error).split())[:300]})


def outcome_of(tool, path):
    outcome, is_tiny = {"model": path, "stage": "reference"}, tool == "rknn" and size_of(path) < TINY_BYTES
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as folder:
        child = multiprocessing.get_context("fork").Process(target=attempt, args=(tool, path, folder, sender.send))
        child.start()
        sender.close()
        try:
            with suppress(EOFError):
                while receiver.poll(SECONDS_FOR_TINY_RKNN if is_tiny else SECONDS_PER_STAGE):
                    outcome.update(receiver.recv())
                outcome["error"] = "timed out"
        finally:
            child.kill()
            child.join()
    if outcome["stage"] not in ("ok", "wrong"):
        outcome.setdefault("error", "crashed")
    return outcome


def main(tool="", *paths):
    if tool not in TOOLS:
        sys.exit(__doc__)
    importlib.import_module(TOOLS[tool][1])
    print(f"version {importlib.metadata.version(TOOLS[tool][2])}", flush=True)
    for path in paths:
        print(json.dumps(outcome_of(tool, path)), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
