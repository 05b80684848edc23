"""What the C library needs to know of a detector: its sizes, constants, weights and memory."""

import struct

from staer_frontend import MelBank, gate
from staer_frontend.activity_filter import cell_size
from staer_frontend.mel import WINDOW

from ...bundle.detector import Detector, lead_of
from ...errors import ExportError
from .front_end import Define, state_bytes
from .settings import Camera, Sensor, Signal

BLOCK = struct.Struct("<10iq4s")  # the end of weights.bin, as staer_blob.h names its words
_CAMERA_FIELD_BYTES = 152  # the size of a `staer_detector` without its arrays
_SIGNAL_FIELD_BYTES = 156


def check(detector: Detector, sensor: Sensor | None, steps: int) -> None:
    if sensor is None or isinstance(sensor, Camera) != (detector.clock is not None):
        raise ExportError("The detector is for another kind of sensor. Export the run again.")
    if detector.gate.longest > (most := _max_ticks(sensor, steps)):
        raise ExportError(
            f"The detector's events last up to {detector.gate.longest} steps, and the C library "
            f"has room for {most}. Export the run again."
        )


def block_of(detector: Detector) -> bytes:
    g, clock = detector.gate, detector.clock
    times = (clock.period_us, clock.periods_a_tick, clock.ticks_a_share) if clock else (0, 0, 0)
    settings = g.least, g.ratio, g.fall, g.hangover, g.shortest, g.longest, detector.group, *times
    return BLOCK.pack(*settings, detector.threshold, b"GATE")


def defines(sensor: Sensor, steps: int) -> list[Define]:
    """The sizes in staer.h. They depend on the preprocessing, and not on the task."""
    found: list[Define] = [("HAS_DETECTOR", 1, "see `staer_listen`")]
    if isinstance(sensor, Camera):
        rows, row_bytes = _filter_shape(sensor)
        return [
            *found,
            ("FILTER_ROWS", rows, "of cells in the background-activity filter"),
            ("FILTER_ROW_BYTES", row_bytes, ""),
        ]
    lead, ring, frames = _buffers(sensor, steps)
    return [
        *found,
        ("LEAD", lead, "hops before the gate opens that belong to an event"),
        ("RING_HOPS", ring, "that the detector keeps while the gate is closed"),
        ("EVENT_FRAMES", frames, "that it keeps of an event"),
    ]


def constants(sensor: Sensor, steps: int) -> str:
    """The lines of staer_tables.h."""
    names = "MAX_LEVEL", "FLOOR_BITS", "WEIGHT_SHIFT", "PROMINENCE"
    values = {name: getattr(gate, name) for name in names}
    values["MAX_TICKS"] = _max_ticks(sensor, steps)
    if isinstance(sensor, Camera):
        values["CELL_SIZE"] = cell_size(*sensor.crop[2:])
    return "\n".join(f"#define {name} {value:d}" for name, value in values.items())


def detector_bytes(sensor: Sensor, steps: int) -> int:
    """The size of a `staer_detector` on a 32-bit processor."""
    if isinstance(sensor, Camera):
        rows, row_bytes = _filter_shape(sensor)
        size = _CAMERA_FIELD_BYTES + 2 * rows * row_bytes
    else:
        front_end, (_, ring, frames) = sensor.front_end, _buffers(sensor, steps)
        size = _SIGNAL_FIELD_BYTES + frames * front_end.features
        if isinstance(front_end, MelBank):
            size += 4 + 2 * ring * front_end.hop
        else:
            size += state_bytes(sensor) + ring * front_end.features
    return -(-size // 8) * 8


def _max_ticks(sensor: Sensor, steps: int) -> int:
    return gate.MAX_TICKS if isinstance(sensor, Camera) else min(2 * steps, gate.MAX_TICKS)


def _filter_shape(camera: Camera) -> tuple[int, int]:
    """With the border. Rows are read two bytes at a time, and a plane is cleared in words."""
    size = cell_size(*camera.crop[2:])
    columns, rows = (-(-side // size) for side in camera.crop[2:])
    return -(-(rows + 2) // 4) * 4, (columns - 1) // 8 + 2


def _buffers(signal: Signal, steps: int) -> tuple[int, int, int]:
    """The lead and the ring in hops, and an event's frames. A sensor's sample is the first ones."""
    front_end = signal.front_end
    if isinstance(front_end, MelBank):
        lead = lead_of("sound", steps)
        return lead, lead + -(-WINDOW // front_end.hop), lead + _max_ticks(signal, steps)
    lead = lead_of("sensor" if front_end.holds_last else "spikes", steps)
    return lead, lead + 1, steps
