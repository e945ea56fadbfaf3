"""Which nodes each tool takes. `python -m scripts.converters.probe` measures the files here, but for TensorRT's."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from typing import NamedTuple

EVERY_OP = "*"
# In front of a feature that a node must not have, to be of that form.
LACKING = "without "


class Support(NamedTuple):
    version: str
    opsets: range
    # Any other op counts as not taken.
    takes: frozenset[str]
    # By op, the forms in which it is not taken. A node has a form if it has all of its features.
    refuses: Mapping[str, list[list[str]]]


@cache
def support_in(name: str) -> Support:
    data = json.loads(files(__name__).joinpath(f"{name}.json").read_bytes())
    oldest, newest = data["opsets"]
    return Support(data["version"], range(oldest, newest + 1), frozenset(data["takes"]), data["refuses"])


def has_form(features: set[str], form: Iterable[str]) -> bool:
    return all((each.removeprefix(LACKING) in features) != each.startswith(LACKING) for each in form)
