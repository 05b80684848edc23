"""Which of a dict's or an .npz's arrays are the samples and labels of which split."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import DataError
from ..progress import log
from .split_names import TEST, TRAIN, VALIDATION, split_called

# The earlier word wins: scikit-learn has `images`, and the same pixels in rows as `data`.
_WORDS = {"x": ("x", "images", "frames", "data"), "y": ("y", "labels", "targets", "target")}


def named_splits(name: str, arrays: Mapping[Any, Any]) -> tuple[Any, Any, str]:
    """The training pair, the pair to score on or None, and what that one is called."""
    keys = keys_by_role(arrays)
    splits = {split: arrays[key] for key in arrays if (split := split_called(str(key)))}
    for split in (TRAIN, TEST, VALIDATION):
        if split == VALIDATION and TEST in splits:
            break
        found = [keys[split, role] for role in "xy" if (split, role) in keys]
        if len(found) == 2:
            splits[split] = arrays[found[0]], arrays[found[1]]
        elif found or TRAIN not in splits:
            raise DataError(
                f"{name}: holds {sorted(map(str, arrays))}. A data set needs x_train and y_train, "
                "and may have x_test with y_test."
            )
    scored_on = VALIDATION if VALIDATION in splits and TEST not in splits else TEST
    if scored_on == VALIDATION:
        log.info(f"{name}: has no test split, and is scored on its validation split.")
    return splits[TRAIN], splits.get(scored_on), scored_on


def keys_by_role(keys: Iterable[Any]) -> dict[tuple[str, str], Any]:
    """By split, and by "x" or "y". A key that names no split is for training."""
    found = []
    for key in keys:
        words = re.split("[ _-]", str(key).lower())
        splits = [split for word in words if (split := split_called(word))]
        rest = " ".join(word for word in words if not split_called(word))
        for role, names in _WORDS.items():
            if rest in names and len(splits) < 2:
                rank = not splits, names.index(rest)
                found.append((rank, (splits[0] if splits else TRAIN, role), key))
    return {place: key for _, place, key in sorted(found, key=lambda f: f[0], reverse=True)}
