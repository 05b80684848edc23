"""The NIR paper's N-MNIST network on one recording: 300 steps of 1 ms, at batch 1.

python -m benchmarks.imported cnn_sinabs.nir NMNIST_FOLDER
"""

import argparse
import sys
import tempfile
from functools import partial

import numpy as np

import staer_neuro as staer
from staer_hardware.backends.speck.sinabs import SINABS_ENVIRONMENT

from .race import race, show

STEPS = 300


def layers_of(model):
    """The file's chain of nodes, as plain values that need no `nir`."""
    import nir

    graph = nir.read(model)
    following, name, layers = dict(graph.edges), "input", []
    while (name := following[name]) != "output":
        layers.append((type(graph.nodes[name]).__name__, vars(graph.nodes[name])))
    return layers


def sequential(layers, neurons, pool):
    """Time is the batch, so that each convolution takes all steps in one call."""
    import torch
    from torch import nn

    modules = []
    for kind, node in layers:
        if kind == "Conv2d":
            outputs, inputs, *size = node["weight"].shape
            geometry = (node[key].tolist() for key in ("stride", "padding"))
            modules.append(nn.Conv2d(inputs, outputs, size, *geometry))
        elif kind == "Affine":
            modules.append(nn.Linear(*node["weight"].shape[::-1]))
        elif kind == "SumPool2d":
            modules.append(pool(node["kernel_size"].tolist()))
        else:
            modules.append({"IF": neurons, "Flatten": nn.Flatten}[kind]())
        if "weight" in node:
            modules[-1].load_state_dict({k: torch.tensor(node[k]) for k in ("weight", "bias")})
    return nn.Sequential(*modules).eval()


def on_sinabs(folder, layers):
    sys.path.insert(0, folder)
    import sinabs
    from sinabs.layers import IAFSqueeze, SumPool2d

    network = sequential(layers, partial(IAFSqueeze, batch_size=1), SumPool2d)

    def run(frames):
        sinabs.reset_states(network)
        return network(frames)

    return run


def on_snntorch(layers):
    import snntorch
    from torch import nn

    from .peers import Snntorch

    def several_spikes(above_threshold):
        """The network was trained so, and snnTorch's own functions send one at most."""
        return above_threshold.floor_().add_(1).clamp_(min=0)

    def neurons():
        module = Snntorch()
        module.cell = snntorch.Leaky(
            beta=1.0, reset_mechanism="subtract", spike_grad=several_spikes
        )
        return module

    return sequential(layers, neurons, partial(nn.AvgPool2d, divisor_override=1))


def peer(make, threads, sample, expected):
    run = make()
    import torch

    torch.set_num_threads(threads or torch.get_num_threads())
    frames = torch.tensor(sample.reshape(STEPS, 2, *sample.shape[1:]).sum(1, dtype=np.float32))
    return checked(torch.inference_mode()(lambda: run(frames).sum(0).argmax()), expected)


def ours(bundle, name, sample, expected):
    runtime = staer.load_runtime(bundle, name)
    return checked(lambda: runtime.run(sample[None]).logits[0].sum(0).argmax(), expected)


def checked(predict, expected):
    if (found := int(predict())) != expected:
        raise SystemExit(f"It predicts class {found}, where the recording is of {expected}.")
    return predict


def main(options, folder):
    from staer_hardware.evaluate import load_test_split

    settings = {"dt": 1e-3, "steps": STEPS, "reset": "soft", "max_spikes": 255}
    bundle = staer.import_nir(options.model, f"{folder}/bundle", options.data, **settings)
    test = load_test_split(bundle, options.data)
    samples = test.read()
    # `integer` gains from silence, so it gets the recording with the median count of events.
    row = np.argsort(samples.reshape(len(samples), -1).sum(axis=1))[len(samples) // 2]
    task = samples[row], int(test.targets(bundle.manifest.classes)[row])

    layers = layers_of(options.model)
    libraries = {
        "Sinabs": partial(on_sinabs, str(SINABS_ENVIRONMENT.install()), layers),
        "snnTorch": partial(on_snntorch, layers),
    }
    peers = {
        name + suffix: partial(peer, make, threads, *task)
        for name, make in libraries.items()
        for suffix, threads in (("", None), (", one thread", 1))
    }
    makers = {name: partial(ours, bundle.path, name, *task) for name in ("onnx", "integer")}
    timings = race(peers | makers)
    fastest = min(peers.keys() & timings, key=lambda name: timings[name].mean)
    title = f"A recording of {samples[row].sum():,} events, which each gives its right class"
    show(title, timings, fastest)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="cnn_sinabs.nir")
    parser.add_argument("data", help="a folder of raw N-MNIST, with Train and Test")
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args(), temporary)
