"""What can be done with a bundle. Only the `torch` runtime needs torch."""

import os
from collections.abc import Iterable
from pathlib import Path

from staer_datasets.load import Source
from staer_export import Bundle, open_bundle
from staer_hardware import Runtime, RuntimeFailure, open_runtime
from staer_hardware.parity import Verification, compare
from staer_hardware.prediction import Prediction, predict_files
from staer_hardware.runtimes import REFERENCES
from staer_hardware.scoring import Evaluation, known_samples, load_test_split, score

BundleSource = Bundle | str | os.PathLike[str]


def as_bundle(bundle: BundleSource) -> Bundle:
    return bundle if isinstance(bundle, Bundle) else open_bundle(bundle)


def load_runtime(
    bundle: BundleSource, runtime: str = "onnx", threads: int | None = None
) -> Runtime:
    """The bundle's network, ready to run on the named runtime."""
    if runtime == "torch":
        from .torch_runtime import from_bundle

        return from_bundle(as_bundle(bundle))
    return open_runtime(runtime, as_bundle(bundle), threads)


def evaluate(
    bundle: BundleSource,
    data: Source,
    runtime: str = "onnx",
    *,
    samples: int | None = None,
    test_limit: int | None = None,
) -> Evaluation:
    """Class-IL accuracy on the test samples of the classes that the bundle knows."""
    bundle = as_bundle(bundle)
    loaded = load_runtime(bundle, runtime)
    split = known_samples(bundle, load_test_split(bundle, data, test_limit), samples)
    return score(loaded, bundle, split)


def verify(
    bundle: BundleSource,
    data: Source,
    runtime: str = "onnx",
    *,
    samples: int | None = None,
    test_limit: int | None = None,
) -> Verification:
    """Compare every spike and logit of a runtime with those of its reference."""
    if runtime not in REFERENCES:
        raise RuntimeFailure(
            f"`{runtime}` can't be verified. Choose from {', '.join(REFERENCES)}; "
            "torch is their reference."
        )
    bundle = as_bundle(bundle)
    loaded, reference = load_runtime(bundle, runtime), load_runtime(bundle, REFERENCES[runtime])
    split = known_samples(bundle, load_test_split(bundle, data, test_limit), samples)
    return compare(loaded, reference, split, bundle.manifest.classes)[0]


def predict(
    bundle: BundleSource,
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    runtime: str = "onnx",
) -> list[Prediction]:
    """A label for each file, which is prepared exactly as the training data was."""
    bundle = as_bundle(bundle)
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else list(map(Path, files))
    return predict_files(load_runtime(bundle, runtime), bundle, paths)
