"""Options from values as a user writes them, checked before a wrong one can look like a fault in the model."""

import operator
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from typing import Any

from onnxsim_guard.errors import GuardError
from onnxsim_guard.options import Options, Shapes
from onnxsim_guard.options.targets import unwanted_fusions
from onnxsim_guard.sizes import parse_growth, parse_size

_SWITCHES = frozenset(field.name for field in fields(Options) if isinstance(field.default, bool))
_SETS_OF_NAMES = ("never_fold", "always_fold", "unused_output", "skipped_optimizers", "keep_float32")


def make_options(skip_fuse_bn: bool = False, **given: Any) -> Options:
    """None stands for the default, except that for a switch it is off, as in onnxsim."""
    parsed = {name: _parse(name, value) for name, value in given.items() if value is not None or name in _SWITCHES}
    if skip_fuse_bn:
        parsed["skipped_optimizers"] = frozenset({*parsed.get("skipped_optimizers", ()), "fuse_bn_into_conv"})
    options = Options(**parsed)
    unwanted = unwanted_fusions(options.target, options.without).difference(options.extra_optimizers)
    return replace(options, skipped_optimizers=options.skipped_optimizers | unwanted)


def _parse(name: str, value: Any) -> Any:
    if name not in _PARSERS:
        return value
    parser, expected = _PARSERS[name]
    try:
        return parser(value)
    except GuardError:
        raise
    except (AttributeError, TypeError, ValueError):
        raise GuardError(f"{name} is {value!r:.60}; give {expected}") from None


def _switch(value: Any) -> bool:
    return False if value is None else bool(operator.index(value + 0))  # Adding 0 admits numpy's bools.


def _listed(items: str | Iterable[Any]) -> tuple[Any, ...]:
    return (items,) if isinstance(items, str) else tuple(items)


def _names(names: str | Iterable[str]) -> frozenset[str]:
    return frozenset(map(_of_kind(str), _listed(names)))


def _names_in_order(names: str | Iterable[str]) -> tuple[str, ...]:
    if not (listed := tuple(map(_of_kind(str), _listed(names)))):
        raise ValueError
    return listed


def _shapes(shapes: Shapes) -> Shapes:
    return {name: tuple(map(operator.index, shape)) for name, shape in shapes.items()}


def _words(names: str | Iterable[str]) -> list[str]:
    return [word.strip() for name in _listed(names) for word in name.split(",")]


def _tools(names: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(word.lower() for word in _words(names)))


def _by_name(parse: Callable[[Any], Any]) -> Callable[[Mapping[str, Any]], dict[str, Any]]:
    return lambda given: {_of_kind(str)(name): parse(value) for name, value in given.items()}


def _batch(size: Any) -> int | str:
    if isinstance(size, bool):
        raise TypeError
    if isinstance(size, str):
        return int(size) if re.fullmatch(r"-?[0-9]{1,30}", size) else size
    return operator.index(size)


def _axes(given: Any) -> dict[str, int]:
    """A name alone stands for its first axis."""
    if not isinstance(given, Mapping):
        given = dict((entry, 0) if isinstance(entry, str) else entry for entry in _listed(given))
    if not given:
        raise ValueError
    return _by_name(operator.index)(given)


def _samples(given: Any) -> tuple[dict[str, Any], ...]:
    listed = given if isinstance(given, list | tuple) else [given]
    return tuple(filter(None, (dict(_of_kind(Mapping)(sample)) for sample in listed)))


def _of_kind(kind: Any) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError
        return value

    return check


_PARSERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    name: (parser, expected)
    for names, parser, expected in (
        (_SWITCHES, _switch, "True or False"),
        (("max_size", "tensor_size_threshold", "external_data_threshold"), parse_size, "a size"),
        (("max_growth",), parse_growth, "a size or a percentage"),
        (_SETS_OF_NAMES, _names, "a name or a list of names"),
        (("inputs", "outputs"), _names_in_order, "a name, or a list of one or more names"),
        (("extra_optimizers", "providers"), _listed, "a list of names"),
        (("overwrite_input_shapes", "test_input_shapes"), _shapes, "shapes like {'input': [1, 3, 224, 224]}"),
        (("target",), _tools, "a tool's name or a list of names"),
        (("without",), lambda names: frozenset(filter(None, _words(names))), "an op, a domain or a type, or a list"),
        (("max_rank",), operator.index, "a number of axes"),
        (("dims", "check_dims"), _by_name(operator.index), "sizes by name, like {'batch': 1}"),
        (("batch",), _batch, "a whole number, such as 8, or a name for a free size, such as 'batch'"),
        (("batch_inputs", "batch_outputs"), _axes, "one or more names, or axes by name, like {'state': 1}"),
        (("constant_inputs",), _by_name(lambda value: value), "values by name, like {'use_cache': True}"),
        (("check_n",), operator.index, "a count of test inputs (a file to write goes in output_path)"),
        (
            ("check_rtol", "check_atol"),
            lambda number: number if isinstance(number, float) else float(number),
            "a number",
        ),
        (("target_opset_version",), lambda v: v if v == "latest" else operator.index(v), "a number or 'latest'"),
        (("profile", "ort_profile", "custom_lib"), os.fspath, "a path"),
        (("should_fold", "custom_rewriter"), _of_kind(Callable), "a function"),
        (("input_data",), _samples, "arrays by name, like {'input': array}, or a list of such samples"),
    )
    for name in names
}
