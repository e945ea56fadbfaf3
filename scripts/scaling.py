"""Time simplify_safe beside onnxsim.simplify, in one process, on graphs of 3,000 and 30,000 nodes.

Run it as `python -m scripts.scaling`.
"""

import time

import onnxsim

from models.cases import parse, random
from onnxsim_guard import simplify_safe

# One block of each kind of graph, from x{k} to x{n}.
BLOCKS = {
    "nothing to fold": "a{k} = Add(x{k}, w{k})  b{k} = Tanh(a{k})  x{n} = Softmax(b{k})",
    "shape arithmetic": """s{k} = Shape(x{k})  d{k} = Gather(s{k}, last)  t{k} = Concat <axis = 0> (free, d{k})
        r{k} = Reshape(x{k}, t{k})  a{k} = Add(r{k}, w{k})  x{n} = Reshape(a{k}, s{k})""",
    "constants to fold": "c{k} = Neg(w{k})  a{k} = Add(x{k}, c{k})  x{n} = Tanh(a{k})",
}


def graph(kind, nodes):
    count = nodes // BLOCKS[kind].count(")")
    blocks = "\n".join(BLOCKS[kind].format(k=k, n=k + 1) for k in range(count))
    weights = {f"w{k}": random(16, seed=k) for k in range(count)}
    return parse(f"g (float[2, 4, 16] x0) => (float[2, 4, 16] x{count}) {{ {blocks} }}", last=[2], free=[-1], **weights)


def seconds(simplify, model):
    """On the clock, and on this process's CPU, which leaves out the child where the guard runs onnxsim."""
    start, own_start = time.perf_counter(), time.process_time()
    simplify(model)
    return time.perf_counter() - start, time.process_time() - own_start


def main():
    print("| Graph | Nodes | `onnxsim.simplify` | `simplify_safe` | Ratio | Own passes |\n|---|--:|--:|--:|--:|--:|")
    for kind in BLOCKS:
        for nodes, repeats in ((3_000, 5), (30_000, 1)):
            model = graph(kind, nodes)
            pairs = [(seconds(onnxsim.simplify, model), seconds(simplify_safe, model)) for _ in range(repeats)]
            (theirs, _), (ours, own) = map(min, zip(*pairs, strict=True))
            print(
                f"| {kind} | {nodes:,} | {theirs:.2f} s | {ours:.2f} s | {ours / theirs:.2f} | {own:.2f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
