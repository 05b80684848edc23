"""ELASTIC's published evaluation, which uses the test label. It is never deployed."""

import numpy as np

from staer_datasets import Split
from staer_export import Bundle
from staer_export.graph import AlignedHead
from staer_hardware.evaluate import batches

from ..networks.build import latents_of
from ..networks.runtime import from_bundle

# The balanced head for latents that no aligner has moved. Only the control reads it.
UNALIGNED_HEAD = "unaligned/head"


def oracle_hits(bundle: Bundle, test: Split, is_old: np.ndarray) -> dict[str, np.ndarray]:
    """Which samples are right, when the label says which of them are from earlier tasks."""
    manifest, head, network = bundle.manifest, bundle.graph.head, from_bundle(bundle).network
    parts = batches(test, 100, "Scoring the oracle")
    latents = np.concatenate([latents_of(network, samples) for samples in parts])
    unaligned = bundle.weights().get(UNALIGNED_HEAD, head.weight)
    plain = latents.mean(axis=1) @ unaligned.T
    if isinstance(head, AlignedHead):
        latents[is_old] = head.align(latents[is_old])
    earlier = np.isin(manifest.classes, [label for task in manifest.tasks[:-1] for label in task])
    allowed = np.where(is_old[:, None], earlier, np.isin(manifest.classes, manifest.tasks[-1]))
    logits = {
        "aligned": latents.mean(axis=1) @ head.weight.T,
        "masking_control": np.where(allowed, plain, -np.inf),
    }
    targets = test.targets(manifest.classes)
    return {name: values.argmax(axis=1) == targets for name, values in logits.items()}
