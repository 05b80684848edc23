"""Cycles, and an order in which the nodes can be computed. NIR's edges state neither."""

from collections.abc import Iterable, Mapping, Sequence

from ...graph import INPUT, Delay, Neurons, Pool
from .draft import Draft

Links = Mapping[str, Sequence[str]]


def reached(start: str, links: Links) -> dict[str, int]:
    """How many links away each name is, the nearest first."""
    distances, waiting = {start: 0}, [start]
    for name in waiting:
        for other in links[name]:
            if other not in distances:
                distances[other] = distances[name] + 1
                waiting.append(other)
    return distances


def close_cycles(draft: Draft) -> None:
    """Give each cycle that has no delay one of a step, straight after its last neurons.

    The synapses on the way back then add their bias from the first step on.
    """
    sources, readers = _links(draft)
    to_go = reached(draft.output, sources)
    # The longest way round comes first, so that a shortcut doesn't make it look like a way back.
    onward = {
        name: sorted(
            {each for each in names if not isinstance(draft.nodes[each], Delay)},
            key=lambda each: (-to_go[each], each),
        )
        for name, names in readers.items()
    }
    delays: dict[str, str] = {}
    for source, reader in _depth_first(reached(INPUT, readers), onward)[1]:
        while (
            not isinstance(node := draft.nodes[source], Neurons | Delay)
            and len(node.inputs) == 1
            and draft.only_for(source)
        ):
            source, reader = node.inputs[0], source
        if source not in delays:
            name = draft.unused_name(f"{source}_before")
            delays[source] = draft.add(Delay(name, source, draft.shape_of(source)))
        node = draft.nodes[reader]
        inputs = (delays[source] if name == source else name for name in node.inputs)
        draft.nodes[reader] = node.reading(*inputs)


def in_order(draft: Draft) -> list[str]:
    """With the output last, and each cycle as late as can be, since it runs a step at a time."""
    sources, readers = _links(draft)
    depths = reached(INPUT, readers)
    before = {name: sorted(names, key=depths.__getitem__) for name, names in sources.items()}
    for node in draft.nodes.values():
        if isinstance(node, Delay) and node.source in reached(node.name, readers):
            before[node.name] = []
    order = _depth_first([INPUT, *reached(draft.output, sources)], before)[0]
    if draft.output != INPUT and not any(draft.output in before[name] for name in order):
        return sorted(order[1:], key=lambda name: name == draft.output)
    copy = Pool(draft.unused_name("output"), draft.output, "sum", 1, 1)
    return [*order[1:], draft.add(copy, draft.shape_of(draft.output))]


def _links(draft: Draft) -> tuple[Links, Links]:
    """Each node's sources, and its readers."""
    sources = {INPUT: (), **{name: node.inputs for name, node in draft.nodes.items()}}
    readers: dict[str, list[str]] = {name: [] for name in sources}
    for name, inputs in sources.items():
        for source in inputs:
            readers[source].append(name)
    return sources, readers


def _depth_first(starts: Iterable[str], links: Links) -> tuple[list[str], list[tuple[str, str]]]:
    """The names in the order in which they are finished, and the links that close a cycle."""
    finished: dict[str, None] = {}
    closing = []
    for start in starts:
        path = {} if start in finished else {start: iter(links[start])}
        while path:
            name = next(reversed(path))
            if (other := next(path[name], None)) is None:
                del path[name]
                finished[name] = None
            elif other in path:
                closing.append((name, other))
            elif other not in finished:
                path[other] = iter(links[other])
    return list(finished), closing
