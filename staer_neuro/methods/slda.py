"""Streaming linear discriminant analysis on a frozen network (Hayes and Kanan, 2020).

Each sample is run once, and added to sums of its features. The head is solved from those sums, so
it is the same as if all tasks had been learnt at once.
"""

import numpy as np
import torch
from torch import Tensor

from ..learning.drift import ClassStatistics
from ..learning.heads import discriminant
from ..learning.memory import Fields
from ..learning.method import Batch, FinishedTask, Method
from ..networks.build import latents_of
from ..networks.executor import Network


class Slda(Method):
    has_memory = False
    trains_weights = False
    max_latents = 4096  # the sums of their products take 128 MB

    def begin_task(self) -> None:
        classes, latents = self.network.head.shape
        new = classes - len(self.state.get("counts", ()))
        self.state = {
            "counts": np.pad(self.state.get("counts", np.zeros(0, np.int64)), (0, new)),
            "sums": np.pad(self.state.get("sums", np.zeros((0, latents))), [(0, new), (0, 0)]),
            "products": self.state.get("products", np.zeros((latents, latents))),
        }

    def loss(self, batch: Batch) -> Tensor:
        return torch.zeros(())

    def update(self, batch: Batch, optimiser: torch.optim.Optimizer) -> float:
        if batch.in_last_epoch:
            features = latents_of(self.network, batch.samples).mean(axis=1, dtype=np.float64)
            np.add.at(self.state["counts"], batch.targets, 1)
            np.add.at(self.state["sums"], batch.targets, features)
            self.state["products"] += features.T @ features
        return 0.0

    def readout(self, deployed: Network, task: FinishedTask) -> Fields:
        counts, sums, products = (self.state[key] for key in ("counts", "sums", "products"))
        means = sums / np.maximum(counts, 1)[:, None]
        statistics = ClassStatistics(counts, means, (products - means.T @ sums) / counts.sum())
        # The covariance is less certain the fewer samples there are for each feature.
        return {"head": discriminant(statistics, len(products) / counts.sum())}
