"""The usual names of splits, as in `train`, `n-cars_test`, `TrainingSet` and `val2017`."""

import re

TRAIN, TEST, VALIDATION = "training", "test", "validation"
_WORDS = {
    TRAIN: "train(ing)?",
    TEST: "test(ing)?",
    VALIDATION: "val|valid|validate|validation|dev|eval|evaluation|holdout|heldout",
}


def split_called(word: str) -> str | None:
    """The split that `word` names, with nothing else in it."""
    for split, words in _WORDS.items():
        if re.fullmatch(f"({words})(set|data)?", word, re.I):
            return split
    return None


def split_mentioned(name: str) -> str | None:
    """The one split among the words of `name`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    splits = set(map(split_called, words)) - {None}
    return splits.pop() if len(splits) == 1 else None
