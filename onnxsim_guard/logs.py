"""The package's loggers. They are silent until an application gives them a handler."""

import logging

progress = logging.getLogger("onnxsim_guard.progress")
noise = logging.getLogger("onnxsim_guard.upstream")

logging.getLogger("onnxsim_guard").addHandler(logging.NullHandler())
