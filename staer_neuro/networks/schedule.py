"""The order in which the executor computes a graph, and what it hands to a fused kernel."""

from dataclasses import dataclass, replace

from staer_export.graph import INPUT, Add, Delay, Graph, Lif, Neurons, Node, Norm, Relu


@dataclass(frozen=True)
class Operation:
    """A node that takes all its steps at once."""

    node: Node
    inputs: tuple[str, ...]  # for a fused kernel, what BN reads, and then any shortcut
    norm: str | None = None  # the BN that the kernel computes
    last_uses: tuple[str, ...] = ()

    @property
    def outputs(self) -> tuple[str, ...]:
        return (self.node.name,)


@dataclass(frozen=True)
class Cycle:
    """Nodes that take each step together."""

    delays: tuple[Delay, ...]
    operations: tuple[Operation, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]  # neurons, and what is read from outside
    last_uses: tuple[str, ...] = ()


def schedule(graph: Graph) -> list[Operation | Cycle]:
    timeless = {INPUT}  # no neurons or delays come before these, so an image needs them once
    looped, absorbed = in_cycles(graph), set()
    planned: list[Operation | Cycle] = []
    for stretch in graph.stretches:
        for node in (node for node in stretch if node.name not in looped):
            operation = Operation(node, node.inputs)
            if not isinstance(node, Neurons | Delay):
                timeless |= {node.name} if timeless.issuperset(node.inputs) else set()
            elif isinstance(node, Neurons) and (match := _fused(node, graph, timeless, looped)):
                norm, shortcut = match
                operation = replace(operation, inputs=(norm.source, *shortcut), norm=norm.name)
                absorbed |= {norm.name, node.source}
            planned.append(operation)
        if nodes := [node for node in stretch if node.name in looped]:
            planned.append(_cycle(nodes, graph))
    planned = [each for each in planned if absorbed.isdisjoint(each.outputs)]
    last_reader = {name: each for each in planned for name in each.inputs}
    return [
        replace(each, last_uses=tuple(n for n, reader in last_reader.items() if reader is each))
        for each in planned
    ]


def in_cycles(graph: Graph) -> set[str]:
    """The nodes that wait for a later one. The rest of their stretch can go before them."""
    known = {INPUT}
    looped: set[str] = set()
    for stretch in graph.stretches:
        for node in stretch:
            (known if known.issuperset(node.inputs) else looped).add(node.name)
        known.update(node.name for node in stretch)
    return looped


def _cycle(nodes: list[Node], graph: Graph) -> Cycle:
    names = {node.name for node in nodes}
    read = (name for node in graph.nodes if node.name not in names for name in node.inputs)
    wanted = {*read, *graph.neurons, graph.output}
    return Cycle(
        tuple(node for node in nodes if isinstance(node, Delay)),
        tuple(Operation(node, node.inputs) for node in nodes if not isinstance(node, Delay)),
        tuple(dict.fromkeys(name for node in nodes for name in node.inputs if name not in names)),
        tuple(node.name for node in nodes if node.name in wanted),
    )


def _fused(
    node: Neurons, graph: Graph, timeless: set[str], looped: set[str]
) -> tuple[Norm, list[str]] | None:
    """Norm → Neurons, or Norm → Add → Neurons, where nothing else reads what lies between."""

    def private(name: str) -> Node | None:
        is_private = len(graph.readers(name)) == 1 and name not in looped
        return graph.by_name.get(name) if is_private else None

    source = private(node.source)
    if not isinstance(node.neuron, Lif | Relu):
        return None
    if isinstance(source, Norm):
        return source, []
    if isinstance(source, Add) and len(source.terms) == 2:
        for branch, shortcut in (source.terms, source.terms[::-1]):
            if isinstance(norm := private(branch), Norm) and branch not in timeless:
                return norm, [shortcut]
    return None
