"""ONNX's text syntax on every supported onnx. Before 1.18 its parser takes no node names and no quoted names."""

import re

import onnx
from onnx import parser

from onnxsim_guard.ir import scopes

_NAME = r'(?:\w+|"[^"]*")'
_NODE_NAME = re.compile(rf'\["([^"]*)"\]\s*(?={_NAME}\s*(?:,\s*{_NAME}?\s*)*=\s*[A-Za-z][\w.:]*\s*[<(])')
_QUOTED_OUTPUT = re.compile(r'"([^"\n]*)"(?=\s*(?:,\s*\w+\s*)*= [A-Z])')
_TOKEN = re.compile(r'"[^"]*"|=>|[(\[{<>}\])]')


def parse_model(text):
    try:
        return parser.parse_model(text)
    except parser.ParseError:
        if not onnx.__version__.startswith("1.17."):
            raise
    names = {}

    def stand_in(kind, name):
        names[key := f"{kind}__{len(names)}"] = name
        return key

    text = _NODE_NAME.sub(lambda match: f"{stand_in('node', match[1])}, ", text)  # It travels as a first output.
    text = _QUOTED_OUTPUT.sub(lambda match: stand_in("value", match[1]), text)
    model = parser.parse_model(_unquoted(text, stand_in))
    _restore(model, names)
    return model


def _unquoted(text, stand_in):
    """A string directly within round brackets is the name of a value."""
    brackets = []

    def replace(match):
        token = match[0]
        if token in "([{<":
            brackets.append(token)
        elif token in ")]}>":
            brackets.pop()
        elif token.startswith('"') and brackets[-1:] == ["("]:
            return stand_in("value", token[1:-1])
        return token

    return _TOKEN.sub(replace, text)


def _restore(model, names):
    for node in scopes.with_nested([*model.graph.node, *(node for entry in model.functions for node in entry.node)]):
        if node.output and node.output[0].startswith("node__"):
            node.name = names[node.output.pop(0)]
        scopes.rename_in(node.input, names)
        scopes.rename_in(node.output, names)
    for graph in scopes.graphs(model.graph):
        for value in (*graph.input, *graph.output):
            value.name = names.get(value.name, value.name)
