"""Putting the nodes of a wrong rewrite back as they were, and nothing else."""

from onnx import GraphProto, NodeProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.builder import make_node
from onnxsim_guard.verify.rewrites.blame import Judged
from onnxsim_guard.verify.rewrites.matching import Match


def undo(match: Match, wrongs: list[Judged]) -> None:
    """What the pass made in their place is left for dead-code elimination."""
    main = match.after.model.graph
    names = scopes.Names.of(main)
    outputs: list[tuple[GraphProto, int, str]] = []
    brought_back: dict[str, str] = {}
    for wrong in wrongs:
        restored = _restore(match, wrong, names, brought_back)
        for user, position in wrong.claim.uses:
            if isinstance(user, NodeProto):
                user.input[position] = restored
            else:
                outputs.append((user, position, restored))
    for graph, position, restored in outputs:
        _return(graph, position, restored, names)
    for graph in reversed(scopes.graphs(main)):
        scopes.sort_nodes(graph)


def _restore(match: Match, wrong: Judged, names: scopes.Names, brought_back: dict[str, str]) -> str:
    """Returns the name of the restored value. `brought_back` has the new names so far, so no node returns twice."""
    cone = wrong.region.before
    renames = {earlier: name for name, earlier in wrong.region.after.leaves.items()}
    needed = [name for name in cone.leaves if name not in renames and name not in match.shared]
    sites = [site for site in cone.sites if site.node.output[0] not in match.shared]
    constants = list(cone.constants)
    # The region was cut at a value that the later side does not have, so what made that value comes back too.
    for name in needed:
        if name in match.before.stored:
            constants.append(name)
        elif (site := match.before.producers[name]) not in sites:
            sites.append(site)
            needed += [read for read in scopes.reads(site.node) if read not in match.shared and read not in needed]
    renames |= brought_back
    sites = [site for site in sites if brought_back.keys().isdisjoint(site.node.output)]
    for name in dict.fromkeys(constants):
        tensor, graph = match.before.stored[name]
        home = match.graphs[id(graph)]
        home.initializer.append(tensor)
        home.initializer[-1].name = renames[name] = names.fresh(name)
    for site in sites:
        inner = [
            name for body in scopes.bodies(site.node) for g in scopes.graphs(body) for name in scopes.defined_names(g)
        ]
        renames |= {name: names.fresh(name) for name in (*inner, *filter(None, site.node.output))}
        brought_back |= {name: renames[name] for name in site.node.output if name}
    for site in sites:
        copy, home = GraphProto(node=[site.node]), match.graphs[id(site.graph)]
        scopes.rename_values(copy, renames)
        for node in home.node:
            if node.name == site.node.name:  # The restored node is the one that the user knows by this name.
                node.name = names.fresh(node.name)
        home.node.extend(copy.node)
    return renames.get(cone.root, cone.root)


def _return(graph: GraphProto, position: int, restored: str, names: scopes.Names) -> None:
    """An output keeps its name."""
    wanted = graph.output[position].name
    declared = [value.name for value in graph.output]
    if wanted not in scopes.defined_names(graph) or wanted in (value.name for value in graph.input):
        wanted = declared[position] = names.fresh(wanted)
    else:
        scopes.rename_values(graph, {wanted: names.fresh(wanted)})
    if restored not in declared and any(restored in node.output for node in graph.node):
        scopes.rename_values(graph, {restored: wanted})
    else:
        graph.node.append(make_node("Identity", [restored], [wanted], names.fresh(f"{wanted}/Identity")))
    for value, name in zip(graph.output, declared, strict=True):
        value.name = name
