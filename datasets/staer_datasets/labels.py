"""Labels are the user's own, kept as text."""

import re
import unicodedata
from collections.abc import Iterable


def label_text(label: object) -> str:
    """The same label gives the same text, as 3 or 3.0, and as macOS or Linux spells "Été"."""
    if isinstance(label, bytes):
        label = label.decode(errors="backslashreplace")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", str(label))


def natural_key(text: str) -> tuple[list[int | str], str]:
    """Sorts "2" before "10", and alike on every machine."""
    text = unicodedata.normalize("NFC", text)
    parts = re.split(r"([0-9]+)", text.casefold())
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], text


def in_order(labels: Iterable[str]) -> list[str]:
    return sorted({str(label) for label in labels}, key=natural_key)
