"""(Flatten →) Dense becomes a Conv that covers its source, so later passes know one kind."""

from ..graph import Conv, Dense, Flatten, Graph, Node


def dense_as_conv(graph: Graph) -> Graph:
    def rewrite(node: Node, before: dict[str, Node]) -> Node:
        if not isinstance(node, Dense):
            return node
        source = node.source
        while isinstance(flatten := before.get(source), Flatten):
            source = flatten.source
        return Conv(node.name, source, node.weight.reshape(-1, *graph.shapes[source]), node.bias)

    return graph.rewritten(rewrite)
