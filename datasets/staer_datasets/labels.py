"""Class labels, which are kept as the user's own text: normalising and sorting them."""

import re
import unicodedata
from collections.abc import Iterable

from .progress import log


def label_text(label: object) -> str:
    """Normalise a label, so that 3 equals 3.0 and macOS's "Été" equals Linux's."""
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", str(label))


def natural_key(text: str) -> tuple[list[int | str], str]:
    """A sort key that puts "2" before "10", and gives the same order on every machine."""
    text = unicodedata.normalize("NFC", text)
    parts = re.split(r"([0-9]+)", text.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], text


def in_order(labels: Iterable[str]) -> list[str]:
    return sorted({str(label) for label in labels}, key=natural_key)


def warn_of_similar_labels(name: str, labels: Iterable[str]) -> None:
    """Warn of likely typos: "wave", "Wave" and "wave." would be three separate classes."""
    alike: dict[str, list[str]] = {}
    for label in sorted(set(labels)):
        key = unicodedata.normalize("NFKC", label).casefold().rstrip(".")
        alike.setdefault(key, []).append(label)
    groups = [group for key, group in alike.items() if len(group) > 1 and len(key) > 1]
    if listed := "; ".join(" and ".join(map(repr, group)) for group in groups[:3]):
        log.warning(f"{name}: {listed} are separate classes. If they are one, spell them alike.")
