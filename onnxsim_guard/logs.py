"""The package's loggers. They are silent until an application gives them a handler."""

import logging

package = logging.getLogger("onnxsim_guard")
progress = logging.getLogger("onnxsim_guard.progress")
noise = logging.getLogger("onnxsim_guard.upstream")
passes = logging.getLogger("onnxsim_guard.passes")
ALL = (package, progress, passes, noise)

package.addHandler(logging.NullHandler())


def divert(handler: logging.Handler) -> None:
    """Send every record to this handler alone. A forked worker must not use those that it inherits."""
    for logger in ALL:
        logger.handlers = [handler] if logger is package else []
        logger.propagate = logger is not package
        logger.setLevel(handler.level if logger is package else logging.NOTSET)


def replay(name: str, level: int, message: str) -> None:
    logging.getLogger(name).log(level, "%s", message)
