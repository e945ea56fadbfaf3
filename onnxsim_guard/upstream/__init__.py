"""The only code that imports onnxsim."""
