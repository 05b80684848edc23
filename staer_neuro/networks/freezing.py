"""Which nodes the setting `freeze` holds still."""

from staer_export.graph import INPUT, Graph

from ..recipe.errors import RecipeError


def frozen_nodes(graph: Graph, layers: int) -> set[str]:
    """The first so many layers of neurons, and all that lies between them and what they read."""
    neurons = [name for name in graph.neurons if name not in graph.residuals]
    if layers > len(neurons):
        raise RecipeError(
            f"`freeze` is {layers}, and the network's layers of neurons number {len(neurons)}. "
            f"Set it to {len(neurons)} or less; at {len(neurons)} they all keep their weights."
        )
    frozen, waiting, ends = set(), neurons[:layers], {INPUT, *neurons[layers:]}
    while waiting:
        if (name := waiting.pop()) not in frozen and name not in ends:
            frozen.add(name)
            waiting += graph.by_name[name].inputs
    return frozen
