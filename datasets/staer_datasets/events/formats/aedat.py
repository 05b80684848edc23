"""iniVation's AEDAT 2.0, 3.1 and 4. Frames, IMU records and triggers are skipped."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...errors import DataError
from ...preprocessing import ReadOptions
from ..recording import Events, Recording, unwrapped
from .binary import cut_short, read_aedat4, read_header, records

_SENSORS = {
    "dvs128": (128, 128),
    "tmpdiff128": (128, 128),
    "dvs640": (640, 480),
    "davis128": (128, 128),
    "davis208": (208, 192),
    "davis240": (240, 180),
    "davis346": (346, 260),
    "davis640": (640, 480),
}
_RECORD = np.dtype([("address", ">u4"), ("t", ">u4")])
_PACKET = struct.Struct("<HHIIIIII")
_POLARITY_PACKET = 1
_V2E_NOISE = 1 << 10


class _AddressLayout(NamedTuple):
    """Bit masks of the fields in an AEDAT 2.0 address."""

    x: int
    y: int
    on: int
    not_an_event: int


_LAYOUTS = {
    "dvs128": _AddressLayout(x=127 << 1, y=127 << 8, on=1, not_an_event=1 << 15),
    "dvs640": _AddressLayout(x=1023 << 1, y=1023 << 11, on=1, not_an_event=0),
    "davis": _AddressLayout(x=1023 << 12, y=511 << 22, on=1 << 11, not_an_event=1 << 31 | 1 << 10),
}
_CHOOSE = f"Set `address_layout` to one of {', '.join(_LAYOUTS)}."


def read_aedat(path: Path, options: ReadOptions) -> Recording:
    header, start = read_header(path, b"#")
    version = header.removeprefix("#!AER-DAT")[:3]
    if version == "4.0":
        return read_aedat4(path)
    cameras = re.findall(r"^#\s*(?:AEChip|Source \d+):(.*)", header, re.M)
    cameras = cameras or re.findall(r"^#\s*HardwareInterface:(.*)", header, re.M)
    camera = cameras[0].lower() if cameras else ""
    size = next((size for name, size in _SENSORS.items() if name in camera), None)
    if version == "3.1":
        return Recording(str(path), lambda: _version_3(path, start), size)
    if version != "2.0":
        raise DataError(f"{path}: doesn't begin as AEDAT 2.0, 3.1 or 4.0 does. Convert it to one.")
    if start == path.stat().st_size:
        return Recording(str(path), lambda: iter(()), size)

    declared = next((name for name in _LAYOUTS if name in camera.replace("tmpdiff", "dvs")), None)
    from_v2e = not camera and re.search(r"\bv2e\b", header)
    if from_v2e:
        declared, size = _layout_of_v2e(path, start)
    name, notes = options.explicit.address_layout or declared, []
    if not name and (name := options.trained.address_layout):
        notes.append(f"no camera is named, so `address_layout` is {name}, as in training")
    if not name:
        raise DataError(f"{path}: its header doesn't say how addresses are laid out. {_CHOOSE}")
    layout = _LAYOUTS[name]
    # v2e writes only events, and uses bit 10 to mark them as noise.
    if from_v2e and name == "davis":
        layout = layout._replace(not_an_event=0)
    size = size if name == declared else _SENSORS.get(name)
    return Recording(
        str(path), lambda: unwrapped(_version_2(path, start, layout), 32), size, notes=notes
    )


def _layout_of_v2e(path: Path, start: int) -> tuple[str | None, tuple[int, int] | None]:
    """Tell v2e's two address layouts apart by the bits in use, since their header is the same."""
    used = 0
    for chunk in records(path, start, _RECORD):
        used |= int(np.bitwise_or.reduce(chunk["address"]))
    if used >> 22 and not used & 1023:
        return "davis", None  # the sensor may be 240×180 or 346×260
    if used & 1023 and 1 << 16 <= used < 1 << 20:
        return "dvs640", _SENSORS["dvs640"]
    return None, None


def _version_2(path: Path, start: int, layout: _AddressLayout) -> Iterator[Events]:
    def part(address: np.ndarray, bits: int) -> np.ndarray:
        return (address & bits) // (bits & -bits)

    unused = 0xFFFFFFFF ^ (layout.x | layout.y | layout.on | _V2E_NOISE)
    for chunk in records(path, start, _RECORD):
        address, t = chunk["address"].astype(np.uint32), chunk["t"].astype(np.int64)
        is_event = address & layout.not_an_event == 0
        address, t = address[is_event], t[is_event]
        if np.count_nonzero(address & unused) > len(address) / 2:
            raise DataError(f"{path}: its addresses are not laid out as stated. {_CHOOSE}")
        yield Events(t, part(address, layout.x), part(address, layout.y), address & layout.on > 0)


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
