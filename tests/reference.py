"""ResNet19 again, in float64, from the thesis's equations. It shares no code with the product."""

import torch
from torch.nn import functional


class Reference:
    """A copy of a network's weights as they stand. Pixels are scaled to 0-1; the reset is hard."""

    def __init__(self, network):
        self.weights = {name: value.double() for name, value in network.state_dict().items()}
        self.head = self.weights["head"].requires_grad_()
        self.measured = {}  # by BN: the mean and the unbiased variance of the last training pass

    @property
    def running(self):
        names = [name.removesuffix(".weight") for name in self.weights if "norm.weight" in name]
        return {n: [self.weights[f"{n}.running_{s}"] for s in ("mean", "var")] for n in names}

    def __call__(self, samples, steps=2, statistics=None):
        """Logits `[B, T, classes]`. Without `statistics`, BN uses the batch's own."""
        frames = torch.tensor(samples).double().transpose(0, 1) / 255
        if len(frames) > 1:
            frames = frames.unflatten(0, (steps, -1)).sum(dim=1) * steps / (len(frames) / 2)
        x = self._fire(self._synapses("stem", frames, 1, statistics).expand(steps, -1, -1, -1, -1))
        for block in range(8):
            name, stride = f"block{block + 1}", 2 if block in (3, 6) else 1
            hidden = self._fire(self._synapses(f"{name}a", x, stride, statistics))
            if stride > 1:
                x = self._synapses(f"{name}_shortcut", x, stride, statistics)
            x = self._fire(self._synapses(f"{name}b", hidden, 1, statistics) + x)
        return x.mean(dim=(3, 4)).transpose(0, 1) @ self.head.T

    def _synapses(self, name, x, stride, statistics):
        kernel, norm = self.weights[f"nodes.{name}_conv.weight"], f"nodes.{name}_norm"
        y = functional.conv2d(x.flatten(0, 1), kernel, None, stride, kernel.shape[-1] // 2)
        y = y.permute(0, 2, 3, 1)
        if statistics is None:
            mean, variance = y.mean(dim=(0, 1, 2)), y.var(dim=(0, 1, 2), correction=0)
            self.measured[norm] = mean, y.var(dim=(0, 1, 2))
        else:
            mean, variance = statistics[norm]
        y = (y - mean) / (variance + 1e-5).sqrt()
        y = y * self.weights[f"{norm}.weight"] + self.weights[f"{norm}.bias"]
        return y.permute(0, 3, 1, 2).unflatten(0, x.shape[:2])

    @staticmethod
    def _fire(currents):
        potential, train = 0, []
        for current in currents:
            potential = potential / 2 + current
            assert (potential - 1).abs().min() > 3e-6, "fp32 could go either way: take another seed"
            train.append((potential > 1).double())
            potential = potential * (1 - train[-1])
        return torch.stack(train)
