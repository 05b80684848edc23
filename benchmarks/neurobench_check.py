"""python -m benchmarks.neurobench_check BUNDLE DATA: our operation counts beside NeuroBench's."""

import sys

import torch
from neurobench.benchmarks import Benchmark
from neurobench.metrics.workload import SynapticOperations
from neurobench.models import TorchModel
from torch import nn

import staer_neuro as staer
from staer_datasets.frames import to_steps
from staer_export.graph import INPUT, Conv
from staer_hardware.activity import measure
from staer_hardware.scoring import known_samples, load_test_split


class Twin(nn.Module):
    """The integer graph with a hard reset, in torch's layers, which NeuroBench can hook."""

    def __init__(self, graph):
        super().__init__()
        self.graph, self.convs = graph, nn.ModuleDict()
        for layer in graph.layers:
            for number, conv in enumerate(layer.synapses):
                if isinstance(conv, Conv):
                    outputs, inputs, size, _ = conv.weight.shape
                    module = nn.Conv2d(inputs, outputs, size, conv.stride, conv.padding, bias=False)
                    module.weight.data = torch.tensor(conv.weight).float()
                    self.convs[f"{layer.name}_{number}"] = module
        _, height, width = graph.shapes[graph.layers[-1].name]
        weight = torch.tensor(graph.head.weight).float().repeat_interleave(height * width, dim=1)
        self.head = nn.Linear(*weight.shape[::-1], bias=False)
        self.head.weight.data = weight

    def forward(self, frames):
        potentials = dict.fromkeys(self.graph.shapes, 0)
        for step in range(self.graph.steps):
            spikes = {INPUT: frames[:, step % frames.shape[1]]}
            for layer in self.graph.layers:
                v = potentials[layer.name] / 2 + torch.tensor(layer.bias)[:, None, None]
                for number, part in enumerate(layer.synapses):
                    source, key = spikes[part.source], f"{layer.name}_{number}"
                    v = v + (self.convs[key](source) if key in self.convs else part.gain * source)
                spikes[layer.name] = fired = (v > layer.neuron.threshold).float()
                potentials[layer.name] = v * (1 - fired)
            logits = self.head(fired.flatten(1))
        return logits


if __name__ == "__main__":
    bundle = staer.open_bundle(sys.argv[1])
    graph, split = (
        bundle.integer_graph,
        known_samples(bundle, load_test_split(bundle, sys.argv[2]), 20),
    )
    frames = torch.tensor(graph.quantise_input(to_steps(split.read(), graph.steps))).float()
    loader = torch.utils.data.DataLoader(list(zip(frames, range(len(frames)), strict=True)))
    benchmark = Benchmark(TorchModel(Twin(graph)), loader, [], [], [[], [SynapticOperations]])
    print("NeuroBench:", benchmark.run(quiet=True)["SynapticOperations"])
    ours = measure(graph, split)
    print("ours:", ours.effective_macs, ours.effective_acs, ours.dense)
