"""Signs that a recording was misread or is damaged, and how they are said.

A note holds no figures of its own file, so that files with the same note can share one line.
"""

import unicodedata
from collections.abc import Iterable

import numpy as np

from ..notes import some
from ..preparation import EventInput
from ..progress import log

_FEWEST_EVENTS = 30  # fewer can look like anything
_SAMPLED_TIMES = 512
_NAMED_FILES = 3


class Survey:
    """The extremes of a recording, and an even sample of its times."""

    def __init__(self) -> None:
        self.count = self.first = self.last = 0
        self.left = self.top = self.right = self.bottom = -1
        self._times, self._every = np.zeros(0, np.int64), 1

    def add(self, t: np.ndarray, x: np.ndarray, y: np.ndarray, right: int, bottom: int) -> None:
        first, last, left, top = int(t.min()), int(t.max()), int(x.min()), int(y.min())
        if self.count:
            first, last = min(first, self.first), max(last, self.last)
            left, top = min(left, self.left), min(top, self.top)
        self.first, self.last, self.left, self.top = first, last, left, top
        self.right, self.bottom = max(right, self.right), max(bottom, self.bottom)
        self._times = np.concatenate([self._times, t[-self.count % self._every :: self._every]])
        while len(self._times) > _SAMPLED_TIMES:
            self._times, self._every = self._times[::2], 2 * self._every
        self.count += len(t)

    def doubts(self, stated_size: tuple[int, int] | None) -> list[str]:
        if self.count < _FEWEST_EVENTS:
            return []
        width, height = stated_size or (None, None)
        found = [
            f"all events lie in one {line} of pixels. Check the file, and the settings that read it"
            for line, is_one, side in (
                ("row", self.top == self.bottom, height),
                ("column", self.left == self.right, width),
            )
            if is_one and side != 1
        ]
        length, steps = self.last - self.first, np.diff(self._times)
        ordered, spare = np.sort(self._times), len(self._times) // 20
        if (ordered[len(ordered) - 1 - spare :] - ordered[: spare + 1]).min() <= length / 10:
            found.append(
                "nearly all events come within a tenth of the time, and crowd into one bin. "
                "Check for stray times"
            )
        # Times in no order fall at every other step, and are binned as well as any.
        elif np.count_nonzero(steps < 0) <= 3 and -steps.min() > length / 4:
            found.append(
                "the clock falls back, so later events are laid over earlier ones. If it was "
                "reset, split the file there"
            )
        return found


def binning_doubts(events: int, binned: int, longest_us: int, how: EventInput) -> list[str]:
    """`binned` of a recording's `events` fell in samples, cut from stretches up to `longest_us`."""
    if not binned:
        return ["no event is left in the samples. Check `crop`, and the times of any labels"]
    if events >= _FEWEST_EVENTS and longest_us * how.bins <= (how.window_us or 0):
        return [
            "all events of a sample fall in one bin, the window's first. Check `time_unit` and "
            "`window`, and the unit of any labels"
        ]
    return []


def stepping_doubts(is_clipped: bool, longest_us: int, how: EventInput) -> list[str]:
    """Whether a network's fixed steps suit a recording."""
    notes = []
    if is_clipped:
        notes.append("events are lost to counts that stop at 255. A shorter `dt` would keep them")
    if how.takes_first_window and longest_us > 2 * (how.window_us or 0):
        notes.append(
            f"only the first {how.window:g} ms are used, which is less than half. More `steps` or "
            "a longer `window` would take in more"
        )
    return notes


def warn_of_labels_alike(name: str, labels: Iterable[str]) -> None:
    """Typed into span files, "wave", "Wave" and "wave." become three classes."""
    alike: dict[str, list[str]] = {}
    for label in sorted(set(labels)):
        alike.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), []).append(
            label
        )
    groups = [group for key, group in alike.items() if len(group) > 1 and len(key) > 1]
    if said := "; ".join(" and ".join(map(repr, group)) for group in groups[:_NAMED_FILES]):
        log.warning(f"{name}: {said} are separate classes. If they are one, spell them alike.")


def warn_by_name(notes: Iterable[tuple[str, list[str]]]) -> None:
    """One line for each note, however many files have it."""
    files: dict[str, list[str]] = {}
    for name, found in notes:
        for note in found:
            files.setdefault(note, []).append(name)
    for note, names in files.items():
        log.warning(f"{some(names, _NAMED_FILES)}: {note}.")
