"""An inspection as one screen of text."""

from collections import Counter
from collections.abc import Iterator

from onnxsim_guard.cli.phrases import Line, first_of
from onnxsim_guard.cli.summary import declaration_lines
from onnxsim_guard.report import Inspection, StoredTensor
from onnxsim_guard.sizes import format_size

_TENSORS_SHOWN = 5
_OPS_SHOWN = 4
_LABELS = {
    "patterned": "patterned constants",
    "narrowable": "weights that fit in fewer bits",
    "duplicates": "duplicates",
    "unused": "unused constants",
    "metadata": "metadata",
    "graph": "graph",
}


def lines(found: Inspection) -> Iterator[Line]:
    yield heading(found), "bold"
    yield from ((line, "") for line in facts(found))
    yield from declaration_lines(found.inputs, found.outputs)
    yield "Where the bytes are:", "bold"
    for label, size in parts(found):
        yield f"  {format_size(size):>10} {size / max(found.bytes, 1):>4.0%}  {label}", ""
    if found.largest:
        yield "The largest tensors:", "bold"
    for tensor in found.largest[:_TENSORS_SHOWN]:
        yield f"  {format_size(tensor.bytes):>10}  {_described(tensor)}", ""
    yield from ((line, "") for line in (*advice(found), *legality(found)))


def heading(found: Inspection) -> str:
    side = f", of which {format_size(found.side_file_bytes)} is external data" if found.side_file_bytes else ""
    return f"{found.input}: {format_size(found.bytes)}{side}"


def facts(found: Inspection) -> Iterator[str]:
    opsets = ", ".join(f"{domain} {version}" for domain, version in found.opsets.items())
    yield f"Producer: {found.producer or 'not named'}. IR version: {found.ir_version}. Opsets: {opsets}."
    counts = [f"{count} {op}" for op, count in found.ops.items()]
    yield f"Nodes: {sum(found.ops.values())}" + (f" ({first_of(counts, _OPS_SHOWN)})." if counts else ".")


def parts(found: Inspection) -> list[tuple[str, int]]:
    sizes = {f"{dtype} weights": size for dtype, size in found.weight_bytes.items()}
    others = {**found.other_bytes, "narrowable": found.narrowable_bytes}
    others["patterned"] -= found.narrowable_bytes
    sizes |= {_LABELS[part]: size for part, size in others.items() if size}
    return sorted(sizes.items(), key=lambda part: -part[1])


def advice(found: Inspection) -> Iterator[str]:
    if found.saved_by_default:
        size = format_size(found.saved_by_default)
        yield f"A run with no flag drops about {size} of duplicates, unused constants and debugging metadata."
    for place, saving in enumerate(found.savings):
        verb = "would save" if place else "would save the most:"
        yield f"{saving.flag} {verb} about {format_size(saving.bytes)}{' (lossy)' * saving.is_lossy}."
    if not found.savings:
        yield "Neither --shrink nor --fp16-quantize would save anything."


def legality(found: Inspection) -> Iterator[str]:
    for target in found.targets:
        refused = Counter(
            (each.form, each.is_curable, bool(each.node)) for each in found.illegal if each.refused_by == target
        )
        flag = target if target.startswith("--") else f"--for {target}"
        yield (
            f"What {target} does not take in this file:"
            if refused
            else f"Nothing in this file is known to stop {target}."
        )
        for (form, is_curable, is_node), count in refused.items():
            yield f"  {f'{count} ' * is_node}{form}: {f'{flag} cures it' if is_curable else 'it would stay'}"


def kind_of(tensor: StoredTensor) -> str:
    return "fits in fewer bits" if tensor.is_narrowable else tensor.kind


def _described(tensor: StoredTensor) -> str:
    kind = "" if tensor.kind == "weight" else f", {kind_of(tensor)}"
    readers = f", read by {first_of(tensor.readers, 1)}" if tensor.readers else ""
    return f"{tensor.name} {tensor.type}{list(tensor.shape)}{kind}{readers}"
