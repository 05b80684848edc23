"""The replay memory, and the reservoir rules that choose which samples it keeps."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..networks.transfer import upload

Fields = dict[str, Any]  # arrays; only the fields that a memory keeps on a GPU are tensors


class Memory:
    """Raw samples, their targets, and any other fields that a method stores beside them."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.size = 0
        self.offered = np.zeros(0, np.int64)  # the count of samples offered so far, by class
        self._fields: Fields = {}
        self._devices: dict[str, torch.device] = {}

    def keep_on(self, device: torch.device, names: Iterable[str]) -> None:
        """Keep these fields on a GPU that computes them, so that no step waits for their values.

        Draws then give them as tensors, and `memory[name]` gives a copy on the host.
        """
        if device.type != "cpu":
            self._devices |= dict.fromkeys(names, device)

    def __len__(self) -> int:
        return self.size

    def __contains__(self, name: str) -> bool:
        return name in self._fields

    def __getitem__(self, name: str) -> np.ndarray:
        field = self._fields[name][: self.size]
        return field.cpu().numpy() if name in self._devices else field

    def draw(self, count: int, rng: np.random.Generator, among: np.ndarray | None = None) -> Fields:
        """Draw up to `count` different entries, only from those in the mask `among` if given."""
        return self.at(self.pick(count, rng, among))

    def pick(
        self, count: int, rng: np.random.Generator, among: np.ndarray | None = None
    ) -> np.ndarray:
        """Like `draw`, but return the slots in place of the entries."""
        slots = np.arange(self.size) if among is None else np.flatnonzero(among)
        return rng.choice(slots, min(count, len(slots)), replace=False)

    def at(self, slots: np.ndarray) -> Fields:
        return {
            name: torch.cat([field[:0], *_rows(field, slots)])
            if name in self._devices
            else field[slots]
            for name, field in self._fields.items()
        }

    def from_before(self, task: int) -> np.ndarray:
        """Return a mask of the entries that came from tasks before `task`."""
        return self["tasks"] < task if self.size else np.zeros(0, bool)

    def put(self, slots: np.ndarray, entries: Fields) -> None:
        for name, values in entries.items():
            if name in self._devices:
                self._put_on_device(name, slots, values)
                continue
            if name not in self._fields:
                self._fields[name] = np.zeros((self.capacity, *values.shape[1:]), values.dtype)
            self._fields[name][slots] = values
        self.size = max(self.size, int(slots.max(initial=-1)) + 1)

    def _put_on_device(self, name: str, slots: np.ndarray, values: np.ndarray | Tensor) -> None:
        if isinstance(values, np.ndarray):
            (values,) = upload(self._devices[name], values)
        if name not in self._fields:
            self._fields[name] = values.new_zeros(self.capacity, *values.shape[1:])
        if len(slots):
            torch._foreach_copy_(_rows(self._fields[name], slots), values.split(1))

    def replace(self, entries: Fields) -> None:
        self.size, self._fields = 0, {}
        self.put(np.arange(len(entries.get("targets", ()))), entries)

    def count(self, targets: np.ndarray, classes: int) -> None:
        """Add these targets to the counts in `offered`."""
        counts = np.bincount(targets, minlength=classes)
        counts[: len(self.offered)] += self.offered
        self.offered = counts

    def widen(self, name: str, classes: int) -> None:
        """Add a column of NaN to the stored logits for each new class."""
        if name not in self._fields:
            return
        field = self._fields[name]
        new = 0, classes - field.shape[-1]
        if name in self._devices:
            self._fields[name] = torch.nn.functional.pad(field, new, value=np.nan)
        else:
            widths = [(0, 0)] * (field.ndim - 1) + [new]
            self._fields[name] = np.pad(field, widths, constant_values=np.nan)

    def state(self) -> Fields:
        return {"offered": self.offered, **{name: self[name] for name in self._fields}}

    def restore(self, state: Fields) -> None:
        entries = dict(state)
        self.offered = entries.pop("offered")
        self.replace(entries)


def _rows(field: Tensor, slots: np.ndarray) -> list[Tensor]:
    """Return views of the rows. Indexing with all slots at once would copy them to the device."""
    return [field[slot : slot + 1] for slot in slots.tolist()]


# A rule takes a full memory, new samples and their targets. It returns the replacements to make, as
# {slot: position among the new samples}.
Selection = Callable[[Memory, np.ndarray, np.ndarray, np.random.Generator], dict[int, int]]


def reservoir(
    memory: Memory, samples: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> dict[int, int]:
    """Reservoir sampling (Vitter, 1985): every sample offered is equally likely to be kept."""
    slots = rng.integers(memory.offered.sum() + 1 + np.arange(len(targets)))
    return {int(slot): position for position, slot in enumerate(slots) if slot < len(memory)}


def balanced(
    memory: Memory, samples: np.ndarray, targets: np.ndarray, rng: np.random.Generator
) -> dict[int, int]:
    """Class-balancing reservoir sampling (Chrysakis and Moens, 2020).

    A smaller class takes a slot from the largest. The largest classes each keep a reservoir.
    """
    stored, offered = memory["targets"].copy(), memory.offered.copy()
    admitted = {}
    for position, target in enumerate(targets):
        offered[target] += 1
        counts = np.bincount(stored, minlength=len(offered))
        # If this class is only one short of the largest, taking a slot would just swap their ranks.
        if counts[target] < max(1, counts.max() - 1):
            slots = np.flatnonzero(counts[stored] == counts.max())
        elif rng.random() < counts[target] / offered[target]:
            slots = np.flatnonzero(stored == target)
        else:
            continue
        slot = int(rng.choice(slots))
        stored[slot], admitted[slot] = target, position
    return admitted
