"""ELASTIC: replay from a memory chosen by influence, and an aligner that undoes latent drift."""

import numpy as np

from staer_datasets import Split
from staer_export import Bundle
from staer_export.graph import AlignedHead
from staer_hardware.evaluate import batches

from ..learning.heads import balanced_head
from ..learning.memory import Fields
from ..learning.method import FinishedTask
from ..networks.aligner import Aligner, fit_aligner
from ..networks.build import latents_of
from ..networks.executor import Network
from ..networks.runtime import from_bundle
from ..recipe import AlignerSettings
from .influence import Influence

_MAX_SAMPLES = 2000  # the most samples of a task that the aligner is fitted on

# The key of the balanced head for unaligned latents. Only the oracle's masking control reads it.
UNALIGNED_HEAD = "unaligned/head"


def oracle_hits(bundle: Bundle, test: Split, is_old: np.ndarray) -> dict[str, np.ndarray]:
    """Score as ELASTIC's publication does, where the test label tells which samples are old.

    The result has a mask of the correct samples for each variant. None of them can be deployed.
    """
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


class Elastic(Influence):
    needs_previous = True
    has_aligner = True
    settings: AlignerSettings = AlignerSettings()
    oracle_hits = staticmethod(oracle_hits)

    def readout(self, deployed: Network, task: FinishedTask) -> Fields:
        head = super().readout(deployed, task)
        is_old = self.memory.from_before(task.number)
        if self.previous is None or not is_old.any():  # the gate needs old samples to be fitted
            return head
        remembered = self.memory["samples"][is_old]
        samples = task.some_samples(_MAX_SAMPLES)
        # Each step's latent is aligned by itself, so that the model can still run step by step.
        before, now, old = (
            np.concatenate(latents_of(network, shown))
            for network, shown in [
                (self.previous, samples),
                (deployed, samples),
                (deployed, remembered),
            ]
        )
        aligner = fit_aligner(before, now, old, self.settings, task.rng)
        readout = {f"aligner/{name}": value for name, value in aligner.items()}
        if "head" in head:  # fit the head again, because the aligner moves its input
            move = Aligner(aligner).move
            fitted = balanced_head(deployed, self.memory, self.recipe.augment, task.rng, move)
            assert fitted is not None
            readout |= {"head": fitted, UNALIGNED_HEAD: head["head"]}
        return readout
