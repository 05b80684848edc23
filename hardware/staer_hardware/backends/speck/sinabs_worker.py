"""Runs a file in stock Sinabs. It imports none of our packages, which need a newer `nir`.

Pickled frames `[N, T, C, H, W]` come in, and a list of each IF layer's spikes goes out.
"""

import os
import pickle
import sys
from typing import Any

import nir
import sinabs
import torch


def serve(path: str, steps: int) -> None:
    asked, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that nothing which a library prints is taken for an answer
    graph, spikes = nir.read(path), []
    model = sinabs.from_nir(graph, num_timesteps=steps)

    def keep(_: Any, __: Any, output: torch.Tensor) -> None:
        spikes.append(output.unflatten(0, (-1, steps)).int().numpy())

    for name, node in graph.nodes.items():
        if isinstance(node, nir.IF):
            layer = getattr(model, name)
            layer.register_forward_hook(keep)
            layer.min_v_mem.fill_(node.metadata["min_v_mem"])
            if node.metadata["return_to_zero"]:
                layer.reset_fn = sinabs.activation.MembraneReset()
    while asked.peek(1):
        frames = torch.from_numpy(pickle.load(asked))
        sinabs.reset_states(model)
        model(frames.flatten(0, 1).float())
        pickle.dump(spikes, answers)
        answers.flush()
        spikes.clear()


if __name__ == "__main__":
    with torch.no_grad():
        serve(sys.argv[1], int(sys.argv[2]))
