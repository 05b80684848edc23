"""Small MNIST CNNs from plain torch, converted by us, by SpikingJelly and by Sinabs.

python -m benchmarks.conversion MNIST_FOLDER
"""

import argparse
import copy
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn

import staer_neuro as staer
from staer_hardware.backends.speck.sinabs import SINABS_ENVIRONMENT

STEPS = (1, 8, 32)
KINDS = ("average pools", "max pools and BN", "no biases")
OURS = {
    "ours, counts": {},
    "ours, single spikes, subtracting": {"max_spikes": 1, "reset": "subtract"},
    "ours, single spikes, hard reset": {"max_spikes": 1},
}
CALIBRATION = 512  # samples, as many as ours takes at most


def cnn(kind):
    bias, has_norms = kind != "no biases", kind == "max pools and BN"
    layers = []
    for inputs, outputs in ((1, 16), (16, 32)):
        layers.append(nn.Conv2d(inputs, outputs, 3, padding=1, bias=bias))
        layers += [nn.BatchNorm2d(outputs)] * has_norms
        layers += [nn.ReLU(), nn.MaxPool2d(2) if has_norms else nn.AvgPool2d(2)]
    dense = nn.Linear(32 * 7 * 7, 32, bias), nn.ReLU(), nn.Linear(32, 10, bias)
    return nn.Sequential(*layers, nn.Flatten(), *dense)


def trained(kind, seed, images, targets):
    torch.manual_seed(seed)
    model = cnn(kind)
    optimiser = torch.optim.Adam(model.parameters())
    for rate in (3e-3, 1e-3, 3e-4):
        optimiser.param_groups[0]["lr"] = rate
        for batch in torch.randperm(len(images)).split(64):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(images[batch]), targets[batch]).backward()
            optimiser.step()
    return model.eval()


@torch.no_grad()
def by_steps(network, reset, images, targets):
    """Feed each image at every step, and score the summed output after each count of `STEPS`."""
    right = dict.fromkeys(STEPS, 0)
    for x, y in zip(images.split(100), targets.split(100), strict=True):
        reset(network)
        total = 0
        for step in range(1, max(STEPS) + 1):
            total = total + network(x)
            if step in right:
                right[step] += int((total.argmax(1) == y).sum())
    return {steps: 100 * count / len(images) for steps, count in right.items()}


def on_spikingjelly(model, images, targets):
    from spikingjelly.activation_based import ann2snn, functional

    batches = list(zip(images.split(64), targets.split(64), strict=True))
    finest = {"channel_wise": True, "half_threshold": True, "pre_spike_maxpool": True}
    recipes = {
        "99.9%": partial(ann2snn.RateCodingRecipe, mode="99.9%"),
        "99.9% by channel": partial(ann2snn.RateCodingRecipe, mode="99.9%", **finest),
        "threshold balancing": ann2snn.LocalThresholdBalancingRecipe,
    }
    for name, recipe in recipes.items():
        network = ann2snn.FXConverter(recipe(batches), "cpu").convert(copy.deepcopy(model))
        yield f"SpikingJelly, {name}", network.eval(), functional.reset_net


def on_sinabs(model, *_):
    sys.path.append(str(SINABS_ENVIRONMENT.install()))
    import sinabs
    from sinabs.from_torch import from_model

    network = from_model(copy.deepcopy(model), batch_size=100).spiking_model
    yield "Sinabs, counts", network.eval(), sinabs.reset_states


def measure(kind, seed, data, folder):
    """Yield the name of each conversion, its steps, and its accuracy on the test images."""
    dataset = staer.load_dataset(data)
    train, test = (
        (torch.tensor(split.read()[:, 0]) / 255, torch.tensor(split.targets(split.classes)))
        for split in (dataset.train, dataset.test)
    )
    model, file = trained(kind, seed, *train), folder / "cnn.onnx"
    torch.onnx.export(model, (train[0][:1],), file, verbose=False)
    with torch.no_grad():
        answers = torch.cat([model(batch).argmax(1) for batch in test[0].split(500)])
    yield "the ANN", 1, 100 * float((answers == test[1]).float().mean())

    convert = partial(staer.import_onnx, file, folder / "bundle", data, max_quantization_loss=100)
    if kind == "no biases":
        bundle = convert(to="speck")
        for runtime in ("integer", "speck"):
            yield f"ours, counts, on {runtime}", 1, staer.evaluate(bundle, data, runtime).accuracy
        return
    for name, settings in OURS.items():
        for steps in STEPS:
            bundle = convert(steps=steps, **settings)
            yield name, steps, staer.evaluate(bundle, data, "integer").accuracy
    for library in (on_spikingjelly, on_sinabs):
        for name, network, reset in library(model, *(each[:CALIBRATION] for each in train)):
            for steps, accuracy in by_steps(network, reset, *test).items():
                yield name, steps, accuracy


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="MNIST's name or folder")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    options = parser.parse_args()
    for kind in options.kinds:
        found = defaultdict(lambda: defaultdict(list))
        for seed in range(options.seeds):
            with tempfile.TemporaryDirectory() as temporary:
                for name, steps, accuracy in measure(kind, seed, options.data, Path(temporary)):
                    found[name][steps].append(accuracy)
        print(f"\nWith {kind}: mean ± standard deviation over {options.seeds} seeds")
        for name, row in found.items():
            cells = (
                f"{n} steps {np.mean(a):.2f} ± {np.std(a, ddof=1):.2f}" for n, a in row.items()
            )
            print(f"  {name:36}", "   ".join(cells), flush=True)
