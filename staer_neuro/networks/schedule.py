"""The order in which the executor computes a graph, and what it hands to a fused kernel."""

from dataclasses import dataclass, replace

from staer_export.graph import INPUT, Add, Graph, Lif, Neurons, Node, Norm, Relu


@dataclass(frozen=True)
class Operation:
    node: Node
    inputs: tuple[str, ...]  # for a fused kernel, what BN reads, and then any shortcut
    norm: str | None = None  # the BN that the kernel computes
    last_uses: tuple[str, ...] = ()


def schedule(graph: Graph) -> list[Operation]:
    timeless = {INPUT}  # no neurons come before these, so an image needs them once
    absorbed, operations = set(), []
    for node in graph.nodes:
        operation = Operation(node, node.inputs)
        if not isinstance(node, Neurons):
            timeless |= {node.name} if timeless.issuperset(node.inputs) else set()
        elif match := _fused(node, graph, timeless):
            norm, shortcut = match
            operation = replace(operation, inputs=(norm.source, *shortcut), norm=norm.name)
            absorbed |= {norm.name, node.source}
        operations.append(operation)
    operations = [each for each in operations if each.node.name not in absorbed]
    last_reader = {name: each for each in operations for name in each.inputs}
    return [
        replace(each, last_uses=tuple(n for n, reader in last_reader.items() if reader is each))
        for each in operations
    ]


def _fused(node: Neurons, graph: Graph, timeless: set[str]) -> tuple[Norm, list[str]] | None:
    """Norm → Neurons, or Norm → Add → Neurons, where nothing else reads what lies between."""

    def private(name: str) -> Node | None:
        return graph.by_name.get(name) if len(graph.readers(name)) == 1 else None

    neuron, source = node.neuron, private(node.source)
    if not isinstance(neuron, Lif | Relu) or (isinstance(neuron, Lif) and neuron.current_decay):
        return None
    if isinstance(source, Norm):
        return source, []
    if isinstance(source, Add) and len(source.terms) == 2:
        for branch, shortcut in (source.terms, source.terms[::-1]):
            if isinstance(norm := private(branch), Norm) and branch not in timeless:
                return norm, [shortcut]
    return None
