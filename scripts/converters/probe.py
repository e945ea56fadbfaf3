"""Work out each tool's profile by running it, and say where that differs from the guard's.

    python -m scripts.converters.probe ENVIRONMENTS [TOOL...] [--only ops|held] [--write] [--verbose]

ENVIRONMENTS is the folder given to `setup`. The exit status is 1 if anything differs. Which nodes a tool takes is in
options/support, where --write stores what was measured. What it does with held nodes is in options/targets.py.
"""

import argparse
import difflib
import hashlib
import math
import sys
import tempfile
from pathlib import Path

from models.quirks import QUIRK_MODELS
from onnxsim_guard.options import support
from onnxsim_guard.options.targets import PROFILES
from onnxsim_guard.sizes import MIB
from scripts.converters import measuring, samples
from scripts.converters.running import CONVERTERS, PROFILE_OF, TOOLS, convert, version_of, with_sample
from scripts.converters.samples import CHANNELS, HEIGHT, WIDTH, Held

# How far a converted size may stray from its folded twin's, and still count as the same.
SLACK = 0.1
LIMITS_TRIED = (MIB, 4 * MIB, 16 * MIB)
# Whether these take a held node depends on its sizes: onnx2tf takes our Add, and not row_plus_column's.
# No sample can vouch for an op, so it is only worth the risk where the saving arrives.
UNPREDICTABLE = {"onnx2tf"}


class Reference:
    """Converts each distinct model once."""

    def __init__(self, environments, tool, verbose):
        self.environments, self.tool, self.verbose, self.known = environments, tool, verbose, {}

    def run(self, models, samples=()):
        """From models by label to outcomes by label. `samples` has the inputs and the output of some."""
        with tempfile.TemporaryDirectory() as folder:
            digests, new = {}, {}
            for label, model in models.items():
                data = model.SerializeToString()
                digests[label] = digest = hashlib.sha256(data).hexdigest()
                if digest not in self.known:
                    new[digest] = Path(folder, f"{digest}.onnx")
                    new[digest].write_bytes(data)
                    if label in samples:
                        with_sample(new[digest], samples[label].feed, samples[label].expected)
            self.known.update(zip(new, convert(self.environments, self.tool, list(new.values())), strict=True))
        outcomes = {label: self.known[digest] for label, digest in digests.items()}
        for label, outcome in outcomes.items() if self.verbose else ():
            print(f"  {label}: {outcome.stage} {outcome.bytes} {outcome.error[:80]}", file=sys.stderr)
        return outcomes

    def against_twins(self, held):
        """Each sample's outcome and its folded twin's. One that cannot be compared proves nothing, and is left out."""
        twins = self.run({(sample.reader, sample.result, sample.height): sample.twin() for sample in held})
        twins = {sample: twins[sample.reader, sample.result, sample.height] for sample in held}
        outcomes = self.run({sample: sample.model() for sample in held if twins[sample].ok})
        return {sample: (got, twins[sample]) for sample, got in outcomes.items() if got.stage != "reference"}


def is_as_good(outcome, twin):
    reached = outcome.dynamic >= twin.dynamic and outcome.four_bit >= twin.four_bit
    return outcome.ok and reached and outcome.bytes <= twin.bytes * (1 + SLACK)


def is_refolded(outcome, twin):
    return outcome.ok and outcome.bytes >= twin.bytes * (1 - SLACK)


def height_over(nbytes, itemsize=4):
    return (nbytes // (CHANNELS * WIDTH * itemsize * 4) + 1) * 4


def held_nodes(bench):
    """Which ops it takes, and folds again. An op that fails in its commonest use is tried no further."""
    by_op = {op: list(samples.held_samples(op)) for op in samples.OPS}
    pairs = bench.against_twins([held[0] for held in by_op.values()])
    refolded = [sample for sample, pair in pairs.items() if is_refolded(*pair)]
    refused = {sample.op for sample, pair in pairs.items() if not is_as_good(*pair)}
    if bench.tool in UNPREDICTABLE:
        refused |= {sample.op for sample in refolded}
    pairs |= bench.against_twins([sample for op, held in by_op.items() if op not in refused for sample in held[1:]])
    failed = {(sample.op, sample.dtype) for sample, pair in pairs.items() if not is_as_good(*pair)}
    # An op's first dtype is tried in the most ways, so a failure there may hold for the others too.
    refused |= {op for op, dtype in failed if dtype == samples.OPS[op][0]}
    taken = {(sample.op, sample.dtype) for sample in pairs if sample.op not in refused} - failed
    return taken, refolded


def refolding(bench, refolded):
    """The size up to which it folds any op again, and the ops that it folds at any size."""
    spreading = next((sample for sample in refolded if sample.op in ("Expand", "Tile")), None)
    if spreading is None:
        return 0, {sample.op for sample in refolded}
    for limit in LIMITS_TRIED:
        [pair] = bench.against_twins([spreading._replace(height=height_over(limit))]).values()
        if not is_refolded(*pair):
            break
    else:
        return math.inf, set()
    # Twice the limit, so that the held nodes which a sample reads are over it too.
    heights = {sample: height_over(2 * limit, samples.values(sample.result, 1).itemsize) for sample in refolded}
    large = [sample._replace(height=height, chained=sample.op == "Trilu") for sample, height in heights.items()]
    pairs = bench.against_twins(large)
    return limit, {sample.op for sample, (got, twin) in pairs.items() if not got.ok or is_refolded(got, twin)}


def plain_weights(bench, taken):
    makers = [op for op in samples.WEIGHT_MAKERS if (op, "float16" if op == "Cast" else "float") in taken]
    got = bench.run(
        {(reader, op): samples.weight(reader, op) for reader in samples.WEIGHT_READERS for op in [None, *makers]}
    )
    return {reader for reader, op in got if not is_as_good(got[reader, op], got[reader, None])}


def narrows(bench, refolds_up_to):
    """Whether an int32 index works, and is never the larger, folded or held."""
    heights = [HEIGHT, height_over(refolds_up_to, 8)] if 0 < refolds_up_to < math.inf else [HEIGHT]
    indices = [Held("Tile", dtype, dtype, "GatherElements", height=h) for h in heights for dtype in ("int64", "int32")]
    held = list(bench.run({sample: sample.model() for sample in indices}).values())
    folded = list(bench.run({sample: sample.twin() for sample in indices[:2]}).values())
    wide, narrow = (folded + held)[::2], (folded + held)[1::2]
    return narrow[0].ok and all(is_as_good(new, old) for old, new in zip(wide, narrow, strict=True) if old.ok)


def all_work(bench, label, models):
    """The first goes alone, which saves converting the rest if it fails."""
    first, *rest = [((label, position), model) for position, model in enumerate(models)]
    return all(outcome.ok for batch in ([first], rest) for outcome in bench.run(dict(batch)).values())


def gather_index_rank(bench):
    return next((rank - 1 for rank in (1, 2) if not all_work(bench, f"Gather {rank}-D", samples.gathers(rank))), 2)


def broadcasting(bench):
    models = {(op, k): model for op in samples.BROADCAST_READERS for k, model in enumerate(samples.broadcasts(op))}
    failed = {op for (op, _), outcome in bench.run(models).items() if not outcome.ok}
    return set(samples.BROADCAST_READERS) - failed


def keeps_two_adds(bench):
    outcome, twin = bench.run({"two Adds": samples.two_adds(), "one Add": samples.folded("Add", "float")}).values()
    return outcome.ok and not is_refolded(outcome, twin)


def stored_bytes(bench, reader, dtype):
    [outcome] = bench.run({(reader, dtype): samples.folded(reader, dtype)}).values()
    return outcome.bytes // (CHANNELS * HEIGHT * WIDTH) if outcome.bytes else samples.values(dtype, 1).itemsize


def support_differences(bench, writes):
    """Which nodes it takes, and whether each of its named bugs is still there."""

    def works(given):
        outcomes = bench.run({label: each.model for label, each in given.items()}, given)
        return {label for label, outcome in outcomes.items() if outcome.ok}

    path = Path(support.__file__).with_name(f"{bench.tool}.json")
    measured = measuring.as_text(measuring.measurement(version_of(bench.environments, bench.tool), works))
    if writes:
        path.write_text(measured)
    yield from (line for line in difflib.ndiff(path.read_text().splitlines(), measured.splitlines()) if line[0] in "+-")
    shown = {name: make() for name, (make, tools) in QUIRK_MODELS.items() if bench.tool in tools}
    yield from (f"{name} is a bug no more" for name, outcome in bench.run(shown).items() if outcome.ok)


def measured(bench):
    taken, refolded = held_nodes(bench)
    refolds_up_to, always_refolds = refolding(bench, refolded)
    facts = {
        "held": taken,
        "refolds_up_to": refolds_up_to,
        "always_refolds": always_refolds,
        "plain_weights": plain_weights(bench, taken),
        "narrows": narrows(bench, refolds_up_to),
        "gather_index_rank": gather_index_rank(bench),
        "broadcasting": broadcasting(bench),
        "broadcasts_lone_first": all_work(bench, "lone first operand", [samples.lone_first()]),
        "keeps_two_adds": keeps_two_adds(bench),
    }
    if bench.tool in CONVERTERS:  # Only their sizes are projected.
        facts["int64_bytes"] = stored_bytes(bench, "GatherElements", "int64")
        facts["bool_bytes"] = stored_bytes(bench, "Where", "bool")
    return facts


def differences(profile, facts, is_shared):
    """A profile that `is_shared` with a weaker version may list less."""
    for name, found in facts.items():
        listed = getattr(profile, name)
        if listed is None or (name == "gather_index_rank" and found == 2 < listed):  # No higher rank is tried.
            continue
        if isinstance(found, set):
            if listed - found:
                yield f"{name} lists, but the tool does not bear out: {sorted(listed - found)}"
            if found - listed and not is_shared:
                yield f"{name} omits: {sorted(found - listed)}"
        elif found != listed:
            yield f"{name} is {listed}, but measures {found}"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("environments", type=Path)
    parser.add_argument("tools", nargs="*", metavar="TOOL", help=f"any of {', '.join(TOOLS)}; all by default")
    parser.add_argument("--verbose", action="store_true", help="print the outcome for every model")
    parser.add_argument("--only", choices=("ops", "held"), help="the ops on activations, or the held nodes")
    parser.add_argument("--write", action="store_true", help="store which nodes each tool takes")
    arguments = parser.parse_args()
    if unknown := set(arguments.tools) - set(TOOLS):
        parser.error(f"cannot run {', '.join(sorted(unknown))}")
    differs = False
    for tool in arguments.tools or TOOLS:
        bench = Reference(arguments.environments, tool, arguments.verbose)
        profile, lines = PROFILES[PROFILE_OF.get(tool, tool)], []
        if arguments.only != "held" and profile.sources:
            lines += support_differences(bench, arguments.write)
        if arguments.only != "ops":
            lines += differences(profile, measured(bench), is_shared=tool == "opencv5")
        differs |= bool(lines)
        print("\n".join(f"{tool}: {line}" for line in lines or ["as listed"]), flush=True)
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())
