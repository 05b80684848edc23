"""Room for the spikes that a runtime reports, which it fills a few steps at a time."""

import numpy as np

from staer_export.graph import Topology


def empty_spikes(graph: Topology, samples: int, steps: int) -> dict[str, np.ndarray]:
    def kind(name: str) -> type:
        return np.uint8 if getattr(graph.neurons[name], "max_spikes", 1) > 1 else np.bool_

    return {n: np.empty((samples, steps, *graph.shapes[n]), kind(n)) for n in graph.firing}
