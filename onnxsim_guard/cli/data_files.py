"""--input-data-path: NAME:FILE.npy for one input, and FILE.npz for a whole sample."""

import os
import re
from collections.abc import Sequence

import numpy as np

from onnxsim_guard.errors import GuardError

_FORMS = "give NAME:FILE.npy, or a FILE.npz with an array for each input"

Sample = dict[str, np.ndarray]


def read_samples(words: Sequence[str]) -> list[Sample]:
    """An array that is given by name goes into every sample."""
    samples, named = list[Sample](), Sample()
    for word in words:
        name, path = _split(word)
        data = _load(path)
        if isinstance(data, dict) == bool(name):
            raise GuardError(f"--input-data-path: {word!r} is not {'one' if name else 'a'} named array; {_FORMS}")
        if isinstance(data, dict):
            samples.append(data)
        else:
            named[name] = data
    return [sample | named for sample in samples] or [named]


def _split(word: str) -> tuple[str, str]:
    """Both the name and the path may hold colons, as in `in:0:C:\\data\\x.npy`."""
    splits = [(word[: colon.start()], word[colon.end() :]) for colon in re.finditer(":", word)]
    splits = [("", word), *splits] if word.lower().endswith(".npz") or not splits else splits
    likeliest = next((split for split in splits if re.match(r"[A-Za-z]:[\\/]", split[1])), splits[-1])
    return next((split for split in splits if os.path.exists(split[1])), likeliest)


def _load(path: str) -> np.ndarray | Sample:
    try:
        with open(path, "rb") as file:
            data = np.load(file)
            data = data if isinstance(data, np.ndarray) else dict(data)
    except Exception as error:  # numpy passes on the errors of zipfile, pickle and its own header parser.
        cause = error.strerror if isinstance(error, OSError) else "it is not arrays of numbers or text, saved by numpy"
        raise GuardError(f"--input-data-path: cannot read {path} ({cause}); {_FORMS}") from error
    if isinstance(data, dict) and not data:
        raise GuardError(f"--input-data-path: {path} holds no array; {_FORMS}")
    return data
