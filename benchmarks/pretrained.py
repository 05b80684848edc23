"""ImageNet's ResNet18, converted to spikes, on CIFAR-10 in five tasks, beside three baselines.

python -m benchmarks.pretrained CIFAR10.npz --per-class 20

Seed 0 takes the classes in their order, and other seeds shuffle it. While the images last, each
seed also takes other ones.
"""

import argparse
import tempfile
import time

import numpy as np
import torch

import staer_neuro as staer
from staer_datasets.preprocessing import ImageInput
from staer_neuro.learning.drift import ClassStatistics
from staer_neuro.learning.heads import discriminant
from staer_neuro.networks.pretrained import from_timm, trained_input

NETWORK = "timm:resnet18.a1_in1k"


def drawn(file, per_class, seed):
    with np.load(file) as arrays:
        x, y, test = arrays["x_train"], arrays["y_train"], (arrays["x_test"], arrays["y_test"])
    rows = [np.roll(np.flatnonzero(y == c), -seed * per_class)[:per_class] for c in range(10)]
    return (x[np.concatenate(rows)], y[np.concatenate(rows)]), test


def run(data, seed, **settings):
    """Return the final average accuracy on `integer`, and the preprocessing."""
    order = np.random.default_rng(seed).permutation(10) if seed else np.arange(10)
    with tempfile.TemporaryDirectory() as out:
        metrics = staer.train(data, out, tasks=order.reshape(5, 2).tolist(), seed=seed, **settings)
        return metrics["runtimes"]["integer"]["class_il"]["faa"], staer.inspect(out)["input"]


@torch.no_grad()
def with_the_ann(data, preprocessing):
    """Fit the same head on the features of the ANN itself, in floats."""
    model = from_timm(NETWORK).eval()
    model.reset_classifier(0)
    mean, std = (torch.tensor(each)[:, None, None] for each in trained_input(model)[1:])
    dataset = staer.load_dataset(data, preprocessing=ImageInput(**preprocessing))
    train, test = (
        np.concatenate([model((torch.tensor(x[:, 0]) - mean) / std) for x in split.batches(20)])
        for split in (dataset.train, dataset.test)
    )
    head = discriminant(ClassStatistics.of(train, data[0][1], 10), train.shape[1] / len(train))
    return 100 * np.mean((test @ head.T).argmax(axis=1) == data[1][1])


def nearest_mean(data):
    (x, y), (test, wanted) = ((x.reshape(len(x), -1).astype(float), y) for x, y in data)
    means = np.array([x[y == label].mean(axis=0) for label in range(10)])
    return 100 * np.mean((test @ means.T - np.square(means).sum(axis=1) / 2).argmax(1) == wanted)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--per-class", type=int, default=1000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    for seed in options.seeds:
        data, start = drawn(options.file, options.per_class, seed), time.perf_counter()
        ours, preprocessing = run(data, seed, network=NETWORK)
        minutes = (time.perf_counter() - start) / 60
        print(
            f"Seed {seed}: converted {ours:.2f} in {minutes:.1f} minutes, "
            f"the ANN {with_the_ann(data, preprocessing):.2f}, "
            f"no pretraining {run(data, seed)[0]:.2f}, nearest mean {nearest_mean(data):.2f}",
            flush=True,
        )
