"""What fewer bits cost, and what calibration and `train_rounded` win back.

python -m benchmarks.rounding imported cnn_sinabs.nir NMNIST
python -m benchmarks.rounding trained mnist
"""

import argparse
import logging
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import staer_neuro as staer
from staer_datasets import load_dataset
from staer_datasets.preprocessing import parse_preprocessing
from staer_export.passes import round_graph
from staer_export.quantize import QuantizationOptions
from staer_hardware.backends.integer.runtime import IntegerRuntime
from staer_hardware.calibration import quantize_on_samples
from staer_hardware.evaluate import mean_logits, percent
from staer_neuro.networks.runtime import from_bundle
from staer_neuro.runs.store import Run, read_checkpoint

SETTINGS = {"network": "convnet", "width": 8, "limit": 300, "epochs": 1, "test_limit": 5}
SETTINGS |= {"max_quantization_loss": 100}  # the loss is what is measured


def runtimes(bundle, samples, choices):
    reference = from_bundle(bundle)
    yield "floats", reference
    for bits, by in choices:
        options, name = QuantizationOptions(bits, by), f"{bits} bits by {by}"
        yield f"{name}, plain", IntegerRuntime(round_graph(bundle.graph, options))
        rounded = quantize_on_samples(bundle.graph, options, samples, reference)
        yield f"{name}, calibrated", IntegerRuntime(rounded.graph)


def accuracy(logits, split, bundle):
    return percent(logits.argmax(axis=1) == split.targets(bundle.manifest.classes))


def imported(model, data, folder):
    """On training recordings: 48 to calibrate on, and 200 others."""
    bundle = staer.import_nir(model, folder / "bundle", data, steps=300, reset="soft")
    train = load_dataset(data, preprocessing=parse_preprocessing(bundle.manifest.input)).train
    order = np.random.default_rng(0).permutation(len(train))
    others, floats = train.select(order[48:248]), None
    choices = [(bits, by) for bits in (8, 4) for by in ("channel", "layer")]
    for name, runtime in runtimes(bundle, train.read(order[:48]), choices):
        rates = mean_logits(runtime, others)
        floats = rates if floats is None else floats
        off = np.abs(rates - floats).sum() / floats.sum()
        print(f"{name}: {accuracy(rates, others, bundle):.1f}, output counts off by {off:.1%}")


def trained(data, folder):
    test, scores = load_dataset(data).test.spread(2000), defaultdict(list)
    choices = [(4, "layer"), (3, "layer"), (2, "channel")]

    def train(name, **settings):
        staer.train(data, folder / name, **SETTINGS, **settings)
        run = Run(folder / name)
        return run, staer.open_bundle(run.bundle(run.last_task))

    for seed in range(3):
        run, bundle = train(f"{seed}", seed=seed)
        memory = read_checkpoint(run, run.last_task)["memory/samples"]
        for name, runtime in runtimes(bundle, memory, choices):
            scores[name].append(accuracy(mean_logits(runtime, test), test, bundle))
        for bits, by in choices:
            settings = {"weight_bits": bits, "round_by": by, "train_rounded": True}
            _, bundle = train(f"{seed}-{bits}", seed=seed, **settings)
            logits = mean_logits(IntegerRuntime(bundle.integer_graph), test)
            scores[f"{bits} bits by {by}, trained so"].append(accuracy(logits, test, bundle))
    for name, values in sorted(scores.items()):
        print(f"{name}: {np.mean(values):.1f} ± {np.std(values, ddof=1):.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["imported", "trained"])
    parser.add_argument("paths", nargs="+")
    options = parser.parse_args()
    logging.getLogger("staer").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        {"imported": imported, "trained": trained}[options.part](*options.paths, Path(folder))
