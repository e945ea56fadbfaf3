"""How the command's time grows with the graph: each kind at one size, and at ten times that size.

Run it as `python -m scripts.scaling [KIND...]`.
"""

import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import onnx
import onnxsim

from models.cases import parse, random
from onnxsim_guard import simplify_safe
from onnxsim_guard.sizes import GIB, MIB
from scripts.processes import measure

FUNCTION = '<domain: "local", opset_import: ["": 17]> F{k} (a) => (b) {{ b = Sin(a) }}'
# One block of each kind of graph, from x{k} to x{n}, and the smaller number of blocks.
BLOCKS = {
    "functions": ("x{n} = local.F{k}(x{k})", 300),
    "Ifs": (
        """x{n} = If(flag) <then_branch = t{k} () => (float[2, 4, 16] a{k}) {{ a{k} = Add(x{k}, w{k}) }},
            else_branch = e{k} () => (float[2, 4, 16] b{k}) {{ b{k} = Sin(x{k}) }}>""",
        300,
    ),
    "initializers": ("x{n} = Sub(w{k}, x{k})", 10_000),
    "layers": ("a{k} = Add(x{k}, w{k})  b{k} = Tanh(a{k})  x{n} = Softmax(b{k})", 1000),
    "reshapes": (
        """s{k} = Shape(x{k})  d{k} = Gather(s{k}, last)  t{k} = Concat <axis = 0> (free, d{k})
            r{k} = Reshape(x{k}, t{k})  a{k} = Add(r{k}, w{k})  x{n} = Reshape(a{k}, s{k})""",
        500,
    ),
    "folds": ("c{k} = Neg(w{k})  a{k} = Add(x{k}, c{k})  x{n} = Tanh(a{k})", 1000),
    "decoder steps": (
        "l{k} = Slice(x{k}, free, end, one)  t{k} = Tanh(l{k})  x{n} = Concat <axis = 1> (x{k}, t{k})",
        300,
    ),
    "blocks": (
        """s{k} = Shape(x{k})  r{k} = Reshape(x{k}, s{k})  t{k} = Tile(row{k}, rows)
            a{k} = Add(r{k}, t{k})  x{n} = Tanh(a{k})""",
        500,
    ),
}


def graph(kind, count):
    block = BLOCKS[kind][0]
    nodes = "\n".join(block.format(k=k, n=k + 1) for k in range(count))
    functions = "\n".join(FUNCTION.format(k=k) for k in range(count if kind == "functions" else 0))
    weights = {f"w{k}": random(16, seed=k) for k in range(count if "w{k}" in block else 0)}
    weights |= {f"row{k}": random(1, 16, seed=k) for k in range(count if "row{k}" in block else 0)}
    before, after = ("length", "?") if kind == "decoder steps" else (4, 4)
    text = f"g (float[2, {before}, 16] x0, bool flag) => (float[2, {after}, 16] x{count}) {{ {nodes} }} {functions}"
    settings = {"last": [2], "free": [-1], "one": [1], "end": [2**63 - 1], "rows": [4, 1]}
    return parse(text, domains=["local"] if functions else [], **settings, **weights)


def usage_of(model, folder):
    onnx.save(model, folder / "in.onnx")
    usage = measure([sys.executable, "-m", "onnxsim_guard", folder / "in.onnx", folder / "out.onnx"], 10 * GIB, 300)
    if usage.failure:
        sys.exit(f"the guard failed: {usage.failure}")
    return usage


def beside_onnxsim(model):
    """The library calls take turns, and each keeps its best time."""
    calls = [partial(simplify, model) for simplify in (simplify_safe, onnxsim.simplify)]
    turns = [[timeit.timeit(call, number=1) for call in calls] for _ in range(5)]
    ours, theirs = map(min, zip(*turns, strict=True))
    return f"`simplify_safe` takes {ours:.2f} s, {ours / theirs:.1f} times as long as `onnxsim.simplify`"


def main(*kinds):
    print("| Graph | Seconds | At ten times the size | Ratio | Peak MiB there |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for kind in kinds or BLOCKS:
            count = BLOCKS[kind][1]
            small, large = (usage_of(graph(kind, size), Path(folder)) for size in (count, 10 * count))
            times = f"{small.seconds:.1f} | {large.seconds:.1f} | {large.seconds / small.seconds:.1f}"
            print(f"| {count:,} {kind} | {times} | {large.peak // MIB} |", flush=True)
    if "blocks" in (kinds or BLOCKS):
        print(f"\nOn 500 blocks, {beside_onnxsim(graph('blocks', 500))}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
