"""Generates the C for one network: its sizes, tables and weights, which are all data."""

import re
from collections.abc import Iterable

import numpy as np

from ...arithmetic import Constants
from ...graph import INPUT, Layer, Node, Pool, Window
from ...integer import neuron_of
from . import detector, front_end
from .blob import ONE_TO_ONE, geometry_of, max_blob_bytes, topology_of, weight_bytes
from .layout import Layout, operation_of
from .learning import Learning
from .releases import SOURCES_VERSION, WEIGHTS_VERSION
from .settings import Camera, Sensor, Signal

_WORDS_A_LINE = 8


def sizes(
    layout: Layout,
    sensor: Sensor | None,
    classes: int,
    takes_images: bool,
    prefix: str,
    detects: bool,
    learning: Learning | None,
    new_classes: int,
) -> str:
    """The `#define` lines that replace the marker in staer.h."""
    graph, (channels, height, width) = layout.graph, layout.graph.input_shape
    camera = sensor if isinstance(sensor, Camera) else None
    topology = f"UINT64_C({topology_of(graph, sensor):#018x})"
    room = max_blob_bytes(graph, classes, detects, learning.features if learning else 0)
    defined: list[front_end.Define] = [
        ("SOURCES_VERSION", SOURCES_VERSION, ""),
        ("WEIGHTS_VERSION", WEIGHTS_VERSION, ""),
        ("TOPOLOGY", topology, "weights must have the same"),
        ("MAX_CLASSES", classes, "that later weights may have"),
        ("WEIGHTS_ROOM", room, "their bytes, with names of up to 63"),
        ("ARENA_BYTES", layout.arena_bytes, "inside a staer_net"),
        ("BY_LAYER", int(layout.by_layer), "or else step by step"),
        ("STEPS", graph.steps, ""),
        ("CHANNELS", channels, ""),
        ("HEIGHT", height, ""),
        ("WIDTH", width, ""),
        ("TAKES_IMAGES", int(takes_images), "or else a frame holds counts"),
        ("TAKES_EVENTS", int(camera is not None), "in a frame, OFF is channel 0 and ON is 1"),
    ]
    if camera:
        defined += [
            ("SENSOR_WIDTH", camera.sensor[0], ""),
            ("SENSOR_HEIGHT", camera.sensor[1], ""),
            ("WINDOW_US", camera.window_us, "a sample's length, or 0 for a whole recording"),
            ("STRIDE_US", camera.stride_us, "from one window to the next, in training"),
        ]
    if isinstance(sensor, Signal):
        defined += front_end.defines(sensor, prefix)
    if sensor and detects:
        defined += detector.defines(sensor, graph.steps)
    if learning:
        defined += learning.defines(sensor, new_classes)
    return "\n".join(
        f"#define STAER_{name} {value}" + (f" /* {note} */" if note else "")
        for name, value, note in defined
    )


def tables(layout: Layout, sensor: Sensor | None, detects: bool, learning: Learning | None) -> str:
    numbers = {name: number for number, name in enumerate(layout.frames)}
    inputs: list[tuple[str, str]] = []
    frames, nodes = [], []
    for name, f in layout.frames.items():
        at = layout.places[f.owner, "frames"]
        fields = _braces(*f.shape), at, f.slots, f.lag, f.bit_bytes, f.row_bytes
        frames.append((name, _braces(*fields)))
    for node in layout.nodes:
        its, scratch = _inputs(node, layout), layout.places[node.name, "scratch"] // 4
        own = f"FRAMES + {numbers[node.name]}", f"INPUTS + {len(inputs)}", len(its), scratch
        nodes.append((node.name, _braces(operation_of(node), *own, *_neurons(node, layout))))
        for source, (window, groups, size) in zip(node.inputs, its, strict=True):
            sides = _braces(*(side for pair in window for side in pair))
            inputs.append((node.name, _braces(f"FRAMES + {numbers[source]}", sides, groups, size)))
    parts = [
        "/* This network, in the types of staer_network.h. It is generated, and the same for each "
        "task. */",
        _array("Frames FRAMES", frames),
        _array("Input INPUTS", inputs) if inputs else "",
        _array("Node NODES", nodes or [("none", "{0}")]),
        f"#define NODE_COUNT {len(nodes)}\n#define FIRST (FRAMES + {numbers[INPUT]})\n"
        f"#define LAST (FRAMES + {numbers[layout.graph.output]})",
        _camera(sensor) if isinstance(sensor, Camera) else "",
        _signal(sensor) if isinstance(sensor, Signal) else "",
        detector.constants(sensor, layout.graph.steps) if sensor and detects else "",
        learning.constants(layout) if learning else "",
    ]
    return "\n\n".join(filter(None, parts)) + "\n"


def table_bytes(layout: Layout, sensor: Sensor | None) -> int:
    """The size of the generated tables on a 32-bit processor."""
    inputs = sum(len(node.inputs) for node in layout.nodes)
    hot = len(sensor.hot_pixels) if isinstance(sensor, Camera) else 0
    arrays = front_end.arrays(sensor).values() if isinstance(sensor, Signal) else ()
    words = 8 * len(layout.frames) + 9 * inputs + 10 * len(layout.nodes) + hot
    return 4 * words + sum(array.nbytes for array in arrays)


def compiled_in(name: str, blob: bytes) -> str:
    """The file `name`.bin as an array, which C doesn't allow to be empty."""
    words = _lines(f"{word:#010x}" for word in np.frombuffer(blob, "<u4").tolist() or [0])
    return (
        f'/* {name}.bin, as words. It is generated. */\n#include "staer.h"\n\n'
        f"const uint32_t staer_{name}_bytes = {len(blob)};\n"
        f"const uint32_t staer_{name}[] = {{\n{words}}};\n"
    )


def _inputs(node: Node, layout: Layout) -> list[tuple[Window, int, int]]:
    if not isinstance(node, Layer):
        return [(node.window if isinstance(node, Pool) else ONE_TO_ONE, 0, 0)] * len(node.inputs)
    outputs = layout.shapes[node.name][0]
    return [(*geometry_of(s), weight_bytes(s, outputs, layout.shapes)) for s in node.synapses]


def _neurons(node: Node, layout: Layout) -> tuple[str | int, ...]:
    if not isinstance(node, Layer):
        return (0,) * 5
    neuron = neuron_of(node)
    c = Constants.of(neuron)
    words = 0 if node.name in layout.graph.residuals else layout.state_words(node)
    state = layout.places[node.name, "state"] // 4, words
    return c.kind.name, int(neuron.keeps_current), c.max_spikes, *state


def _camera(camera: Camera) -> str:
    hot = sorted({y * camera.sensor[0] + x for x, y in camera.hot_pixels})
    names = "CROP_LEFT", "CROP_TOP", "CROP_COLUMNS", "CROP_ROWS", "DOWNSCALE", "SHARES", "HOT_COUNT"
    values = *camera.crop, camera.downscale, camera.shares, len(hot)
    defined = "".join(f"#define {n} {value:d}\n" for n, value in zip(names, values, strict=True))
    pixels = _lines([*(f"{pixel:d}" for pixel in hot), "UINT32_MAX"])
    return f"{defined}static const uint32_t HOT_PIXELS[] = {{\n{pixels}}};"


def _signal(signal: Signal) -> str:
    return "\n\n".join(
        f"static const {array.dtype}_t {name}[] = {{\n{_lines(map(str, array.tolist()))}}};"
        for name, array in front_end.arrays(signal).items()
    )


def _lines(values: Iterable[str]) -> str:
    items = list(values)
    rows = (items[start : start + _WORDS_A_LINE] for start in range(0, len(items), _WORDS_A_LINE))
    return "".join(f"    {', '.join(row)},\n" for row in rows)


def _array(declared: str, rows: list[tuple[str, str]]) -> str:
    """A node's name is a user's text, so only its plainest characters reach a comment."""
    lines = (f"    {row}, /* {re.sub(r'[^A-Za-z0-9_.]', '_', name)} */\n" for name, row in rows)
    return f"static const {declared}[] = {{\n{''.join(lines)}}};"


def _braces(*fields: str | int) -> str:
    return "{" + ", ".join(each if isinstance(each, str) else f"{each:d}" for each in fields) + "}"
