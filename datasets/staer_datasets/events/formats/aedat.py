"""iniVation's AEDAT 2.0 and 3.1. Frames, IMU records and triggers are passed over."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...errors import DataError
from ...settings import ReadingSettings
from ..recording import Events, Recording, unwrapped
from .binary import cut_short, read_header, records
from .decoded import read_aedat4

_SENSORS = {
    "dvs128": (128, 128),
    "tmpdiff128": (128, 128),
    "davis128": (128, 128),
    "davis208": (208, 192),
    "davis240": (240, 180),
    "davis346": (346, 260),
    "davis640": (640, 480),
}
_PACKET = struct.Struct("<HHIIIIII")
_POLARITY_PACKET = 1


def read(path: Path, settings: ReadingSettings) -> Recording:
    header, start = read_header(path, b"#")
    version = header.removeprefix("#!AER-DAT")[:3]
    if version == "4.0":
        return read_aedat4(path)
    camera = re.search(r"^#\s*(?:AEChip|Source \d+):(.*)", header, re.M)
    model = next((name for name in _SENSORS if camera and name in camera[1].lower()), "")
    size = _SENSORS.get(model)
    if version == "3.1":
        return Recording(str(path), lambda: _version_3(path, start), size)
    if version != "2.0":
        raise DataError(f"{path}: doesn't begin as AEDAT 2.0, 3.1 or 4.0 does. Convert it to one.")
    return Recording(str(path), lambda: unwrapped(_version_2(path, start, model), 32), size)


def _version_2(path: Path, start: int, model: str) -> Iterator[Events]:
    for chunk in records(path, start, [("address", ">u4"), ("t", ">u4")]):
        address, t = chunk["address"].astype(np.uint32), chunk["t"].astype(np.int64)
        model = model or ("davis" if address.max() >> 16 else "dvs128")
        if model.startswith("davis"):
            events = Events(t, address >> 12 & 1023, address >> 22 & 511, address & 2048 > 0)
            yield events.select(address & (1 << 31 | 1 << 10) == 0)
        else:
            events = Events(t, address >> 1 & 127, address >> 8 & 127, address & 1 > 0)
            yield events.select(address & 1 << 15 == 0)


def _version_3(path: Path, start: int) -> Iterator[Events]:
    end = path.stat().st_size
    with path.open("rb") as file:
        file.seek(start)
        while header := file.read(_PACKET.size):
            if len(header) < _PACKET.size:
                raise cut_short(path)
            kind, _, size, _, overflows, capacity, count, _ = _PACKET.unpack(header)
            following = file.tell() + size * capacity
            if following > end:
                raise cut_short(path)
            if kind == _POLARITY_PACKET:
                if size != 8 or count > capacity:
                    raise DataError(f"{path}: has a damaged packet. Copy it again.")
                data, t = np.frombuffer(file.read(8 * count), "<u4").reshape(-1, 2).T
                t = t.astype(np.int64) | overflows << 31
                yield Events(t, data >> 17, data >> 2 & 32767, data & 2 > 0).select(data & 1 > 0)
            file.seek(following)
