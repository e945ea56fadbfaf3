"""onnxsim's flags, for a --help that does not wait for onnxsim. A test ties them to its parser."""

_FLAGS = """
--enable-fuse-bn --skip-fuse-bn --skip-optimization --enable-optimization --skip-constant-folding --check-rtol
--check-atol --input-shape --overwrite-input-shape --test-input-shape --skip-optimizer --skip-shape-inference
--enable-onnxruntime-optimization --dynamic-input-shape --input-data-path --input-fill --custom-lib --include-subgraph
--unused-output --certify --no-large-tensor --mutable-initializer --initializers-as-non-constants
--save-as-external-data --external-data-threshold --skip-schema-import --target-opset --inline-functions --providers
--cuda --profile --ort-profile --merge-ort-profile --emit-mlir --mlir-target --onnx-mlir --emit-coreml --coreml-format
--coreml-compute-units --coreml-io-dtype --coreml-minimum-deployment-target --emit-tflite --tflite-optimize
--tflite-backend --tflite-int8 --tflite-calibration-samples --tflite-io-dtype --tflite-flex --tflite-layout
--tflite-edgetpu --tflite-edgetpu-compiler --tflite-edgetpu-check --node-reduction-plot --graph-diff --dynamic-quantize
--dynamic-quantize-matmul-integer-to-float --ternary-quantize --weight-only-quantize --weight-only-quantize-int4
--weight-only-quantize-int16 --weight-only-quantize-int8-block --fp16-quantize --bf16-quantize --fp8-quantize
--fp8-format --static-quantize --static-quantize-int16 --qoperator-quantize --qoperator-quantize-elementwise
--qoperator-quantize-activation --qoperator-quantize-concat --qoperator-quantize-softmax --qoperator-quantize-pool
--qoperator-quantize-where --qoperator-quantize-gemm --calibration-dataset --calibration-samples --calibration-method
--list-default-optimizers --list-other-optimizers
"""


def flag_names() -> list[str]:
    return _FLAGS.split()
