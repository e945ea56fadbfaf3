"""onnxruntime in a process of its own, since some kernels crash or hang on empty or odd inputs."""

import contextlib
import multiprocessing
import sys

import onnxruntime

_PATIENCE_SECONDS = 2


def _serve(connection):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL

    def attempt(action, *arguments):
        with contextlib.suppress(Exception):
            return action(*arguments)

    connection.send("ready")
    with contextlib.suppress(EOFError):
        while True:
            model, feeds = connection.recv()
            session = attempt(onnxruntime.InferenceSession, model, options, ["CPUExecutionProvider"])
            connection.send([session and attempt(session.run, None, feed) for feed in feeds])


class Runtime:
    def __init__(self):
        self._process = None

    def run(self, model, feeds):
        """The outputs for each feed, or None where the model does not load, fails or crashes."""
        if self._process is None:
            context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
            if sys.platform != "win32":
                context.set_forkserver_preload(["numpy", "onnxruntime"])  # So that a restart is quick.
            self._connection, far_end = context.Pipe()
            self._process = context.Process(target=_serve, args=(far_end,), daemon=True)
            self._process.start()
            far_end.close()
            self._connection.recv()  # The time that it takes to start is no hang.
        with contextlib.suppress(EOFError, ConnectionError):
            self._connection.send((model.SerializeToString(), feeds))
            if self._connection.poll(_PATIENCE_SECONDS):
                return self._connection.recv()
        self.close()
        return [None] * len(feeds)

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._connection.close()
            self._process = None
