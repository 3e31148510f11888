"""The rules of a dependency graph that a JSON Schema cannot express."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter

from forge_lcdl._text import quote


def graph_problem(nodes: Sequence[tuple[str, Sequence[str]]]) -> str | None:
    """What is wrong with these (id, dependencies) pairs, if anything. The words go into re-asks."""
    graph: dict[str, Sequence[str]] = {}
    for node, needs in nodes:
        if node in graph:
            return f"the id {quote(node)} is used twice"
        graph[node] = needs
    for node, needs in nodes:
        for need in needs:
            if need not in graph:
                return f"{quote(node)} depends on {quote(need)}, which is not an id"
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        cycle = sorted(set(error.args[1]))
        return f"these depend on each other in a cycle: {', '.join(map(quote, cycle))}"
    return None
