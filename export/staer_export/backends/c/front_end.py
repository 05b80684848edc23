"""What the C library needs to know of a signal's front end: its sizes, tables and memory."""

import re

import numpy as np

from staer_frontend import MelBank
from staer_frontend.mel import BINS, WINDOW

from .settings import Signal

Define = tuple[str, object, str]  # a name without its prefix, a value and a comment


def defines(signal: Signal, prefix: str) -> list[Define]:
    front_end = signal.front_end
    rate = repr(front_end.rate or 0).removesuffix(".0")
    found: list[Define] = [
        ("TAKES_SIGNAL", 1, "a frame has STAER_CHANNELS features"),
        ("TAKES_SOUND", int(isinstance(front_end, MelBank)), "or else a sensor's channels"),
        ("RATE_HZ", rate, "samples a second" if front_end.rate else "the recordings stated none"),
        ("HOP", front_end.hop, "samples from one step to the next"),
        ("SIGNAL_CHANNELS", front_end.channels, "values in a sample"),
    ]
    if isinstance(front_end, MelBank):
        return found
    if signal.channel_names:
        names = ", ".join(_quoted(name, prefix) for name in signal.channel_names)
        found.append(("CHANNEL_NAMES", f"{{{names}}}", "in a sample's order"))
    units = ", ".join(map(repr, front_end.units))
    return [
        *found,
        ("UNITS", f"{{{units}}}", "by channel, what 1 stands for in the recordings"),
        ("HOLDS_LAST", int(front_end.holds_last), "or else a short clip goes on with zeros"),
    ]


def arrays(signal: Signal) -> dict[str, np.ndarray]:
    """The tables of staer_mel.h or staer_scaling.h, by name and in their C types."""
    front_end = signal.front_end
    if not isinstance(front_end, MelBank):
        gains, offsets = np.array(front_end.gains, np.int32), np.array(front_end.offsets, np.int64)
        return {"GAINS": gains, "OFFSETS": offsets}
    tables = front_end.tables
    inside = tables.weights > 0  # a band's bins are adjacent, and a narrow band may have none
    starts = inside.argmax(axis=1)
    return {
        "HANN": tables.hann.astype(np.uint16),
        "COSINES": tables.cos.astype(np.int32),
        "SINES": tables.sin.astype(np.int32),
        "BAND_STARTS": starts.astype(np.uint16),
        "BAND_STOPS": (starts + inside.sum(axis=1)).astype(np.uint16),
        "BAND_WEIGHTS": np.append(tables.weights[inside], 0).astype(np.uint16),  # never empty
        "LEVELS": tables.levels,
    }


def state_bytes(signal: Signal) -> int:
    """The size of a `staer_front_end`."""
    features = signal.front_end.features
    if isinstance(signal.front_end, MelBank):
        return 8 * BINS + 2 * WINDOW + 8 + -(-features // 8) * 8
    return 8 * features + 4 + -(-features // 4) * 4


def _quoted(text: str, prefix: str) -> str:
    """A user's text as a C string, with nothing in it that a change of prefix would rewrite."""
    unsafe = rf"[^\w .,:/^%()\[\]+-]|(?:(?<=staer)|(?<={prefix}))[_.]".encode()
    encoded = text.encode(errors="backslashreplace")
    escaped = re.sub(unsafe, lambda found: b"\\%03o" % ord(found[0]), encoded, flags=re.I)
    return f'"{escaped.decode()}"'
