"""Handing a draft to onnxsim, with its marks on and its weights aside, and taking the result back."""
