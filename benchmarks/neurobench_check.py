"""python -m benchmarks.neurobench_check BUNDLE DATA: our operation counts beside NeuroBench's."""

import sys

import torch
from neurobench.benchmarks import Benchmark
from neurobench.metrics.workload import SynapticOperations
from neurobench.models import TorchModel
from torch import nn

import staer_neuro as staer
from staer_export.backends.lava.passes import fold_pooling
from staer_export.graph import Conv
from staer_hardware.activity import measure
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.evaluate import known_samples, load_test_split


class Twin(nn.Module):
    """The synapses as torch's layers, which NeuroBench can hook, sent what `integer` sends."""

    def __init__(self, graph):
        super().__init__()
        self.graph, self.runtime = graph, IntegerRuntime(graph)
        convs = [s for layer in graph.layers for s in layer.synapses if isinstance(s, Conv)]
        self.sources, self.convs = [conv.source for conv in convs], nn.ModuleList()
        for conv in convs:
            inputs, outputs = graph.shapes[conv.source][0], len(conv.weight)
            module = nn.Conv2d(inputs, outputs, *conv.window, groups=conv.groups, bias=False)
            module.weight.data = torch.tensor(conv.weight).float()
            self.convs.append(module)
        _, height, width = graph.shapes[graph.output]
        weight = torch.tensor(graph.head.weight).float().repeat_interleave(height * width, dim=1)
        self.head = nn.Linear(*weight.shape[::-1], bias=False)
        self.head.weight.data = weight

    def forward(self, samples):
        activity = self.runtime.activity(samples.numpy())
        for step in range(self.graph.steps):
            sent = {
                name: torch.tensor(a[:, step % a.shape[1]]).float() for name, a in activity.items()
            }
            for source, conv in zip(self.sources, self.convs, strict=True):
                conv(sent[source])
            logits = self.head(sent[self.graph.output].flatten(1))
        return logits


def compare(graph, split):
    loader = torch.utils.data.DataLoader([(sample, 0) for sample in split.read()])
    benchmark = Benchmark(TorchModel(Twin(graph)), loader, [], [], [[], [SynapticOperations]])
    print("NeuroBench:", benchmark.run(quiet=True)["SynapticOperations"])
    ours = measure(graph, split)
    print("ours:", ours.effective_macs, ours.effective_acs, ours.dense)


if __name__ == "__main__":
    bundle = staer.open_bundle(sys.argv[1])
    split = known_samples(bundle, load_test_split(bundle, sys.argv[2]), 20)
    compare(fold_pooling(bundle.integer_graph), split)
