"""Words that several commands' messages share."""

from staer_datasets.notes import some

_NAMED = 20


def listed(labels: list[str]) -> str:
    return some(map(repr, labels), _NAMED)
