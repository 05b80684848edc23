"""A device's state: the sums of the examples that it was taught, as `staer_state` gives them.

It has a header of eight words, and then each class in the order of the names' bytes: its name in
64 bytes, its number of examples in 32 bits, the sum of their squared features in 64, the low 16
bits of each feature's sum, and their high 4 bits, two to a byte. Zeros pad the features to a
multiple of 8. Everything is little-endian.
"""

import hashlib
import struct
import zlib
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..arithmetic import Constants
from ..errors import BundleError
from ..graph import Skip
from ..integer import IntegerGraph, neuron_of
from ..learning_rule import Examples
from ..passes.feature_layer import FeatureLayer, features_graph

STATE_VERSION = 1
NAME_BYTES = 64  # with the zero that ends a name
MAX_SUM = 2**20 - 1  # with 32 bits, a class of 512 features would pass 2 KB of RAM
MAX_SQUARES = 2**60
_MAGIC = b"LERN"
# A state, `weights.bin` and `rule.bin` all start alike.
START = struct.Struct("<4sIII")  # the magic, the version, the length, and the rest's CRC-32
_REST = struct.Struct("<8sII")  # the backbone, and the numbers of features and of classes


class State(NamedTuple):
    backbone: bytes
    features: int
    classes: Mapping[bytes, Examples]  # by name, in UTF-8

    def encoded(self) -> bytes:
        rows = []
        for name, examples in sorted(self.classes.items()):
            sums = np.pad(examples.total, (0, -self.features % 8))
            high = sums[::2] >> 16 | sums[1::2] >> 16 << 4
            rows.append((name, examples.samples, examples.squares, sums & 0xFFFF, high))
        summed = _REST.pack(self.backbone, self.features, len(rows))
        summed += np.array(rows, _lesson(self.features)).tobytes()
        return sealed(_MAGIC, STATE_VERSION, summed)


def sealed(magic: bytes, version: int, summed: bytes) -> bytes:
    return START.pack(magic, version, START.size + len(summed), zlib.crc32(summed)) + summed


def backbone_of(graph: IntegerGraph, layer: FeatureLayer) -> bytes:
    """A hash of what decides the features. Sums of one backbone mean nothing to another."""
    cut = features_graph(graph, layer)
    parts = [cut.steps, cut.input_limit, cut.input_shift, *cut.shapes.values()]
    for each in cut.layers:
        parts += [each.bias, *Constants.of(neuron_of(each)).arrays]
        parts += [s.gain if isinstance(s, Skip) else s.weight for s in each.synapses]
    return hashlib.sha256(b"".join(np.asarray(p, "<i8").tobytes() for p in parts)).digest()[:8]


def state_size(features: int, classes: int) -> int:
    return START.size + _REST.size + classes * (NAME_BYTES + 12 + 20 * -(-features // 8))


def decode_state(data: bytes, origin: object) -> State:
    """Read a state, which may be followed by other bytes, as in a dump of flash."""
    if len(data) < state_size(0, 0) or not data.startswith(_MAGIC):
        raise BundleError(f"{origin}: is not a device's state. Give the bytes of `staer_state`.")
    _, version, length, checksum = START.unpack_from(data)
    if version != STATE_VERSION:
        raise BundleError(
            f"{origin}: has version {version}, and this version reads {STATE_VERSION}. "
            "Upgrade staer-neuro."
        )
    backbone, features, count = _REST.unpack_from(data, START.size)
    damaged = BundleError(f"{origin}: is cut short or damaged. Read it from the device again.")
    is_whole = len(data) >= length == state_size(features, count)
    if not is_whole or zlib.crc32(data[START.size : length]) != checksum:
        raise damaged
    rows = np.frombuffer(data, _lesson(features), count, state_size(0, 0)) if count else ()
    classes = {}
    for name, examples, squares, low, high in rows:
        sums = low + (np.stack([high & 15, high >> 4], axis=1).ravel().astype(np.int64) << 16)
        classes[bytes(name).partition(b"\0")[0]] = Examples(
            int(examples), sums[:features], int(squares)
        )
    are_sound = (n and e.samples and (e.squares or 0) <= MAX_SQUARES for n, e in classes.items())
    if len(classes) < count or not all(are_sound):
        raise damaged
    return State(backbone, features, classes)


def _lesson(features: int) -> np.dtype:
    padded = features + -features % 8
    sums = ("low", "<u2", (padded,)), ("high", "u1", (padded // 2,))
    return np.dtype([("name", f"S{NAME_BYTES}"), ("examples", "<u4"), ("squares", "<u8"), *sums])
