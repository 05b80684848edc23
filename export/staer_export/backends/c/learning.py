"""What the C library needs in order to learn: its sizes, its constants, and `rule.bin`."""

import hashlib
import struct
from dataclasses import dataclass

import numpy as np

from ... import learning_rule
from ...bundle.state import (
    MAX_SQUARES,
    NAME_BYTES,
    START,
    STATE_VERSION,
    backbone_of,
    sealed,
    state_size,
)
from ...bundle.statistics import Statistics
from ...errors import ExportError
from ...graph import Pool
from ...graph.graph import needed_by
from ...integer import MAX_ACTIVATION, IntegerGraph
from ...passes.feature_layer import FeatureLayer
from .blob import ONE_TO_ONE, scale_words, topology_of
from .front_end import Define
from .layout import Layout
from .releases import RULE_VERSION
from .settings import Sensor

# After the first four words, as staer_rule.h names them.
_HEADER = struct.Struct("<4s8siiqqqIq")
_MAX_LEAD = 2**38  # so that no threshold overflows
_FIELD_BYTES = 32  # of a `staer_learner` without its arrays


@dataclass(frozen=True)
class Learning:
    """Firmware holds the whole backbone, whichever head it runs, so teaching never changes it."""

    backbone: IntegerGraph
    layer: FeatureLayer
    reads_features: bool  # whether the deployed head reads the features, or the backbone's end
    statistics: Statistics | None = None  # without them, firmware can't learn by itself
    lead: int = 0  # the detector's threshold for the rule's head, over its number of classes

    @property
    def features(self) -> int:
        return self.layer.features(self.backbone)

    @property
    def feature_bytes(self) -> int:
        return 2 if self.backbone.steps * MAX_ACTIVATION < 2**16 else 4

    def topology(self, sensor: Sensor | None) -> int:
        """The hash that marks weights whose head reads these features."""
        place = list(self.backbone.shapes).index(self.layer.layer)
        facts = topology_of(self.backbone, sensor), place, self.features
        return int.from_bytes(hashlib.sha256(repr(facts).encode()).digest()[:8], "little")

    def defines(self, sensor: Sensor | None, room: int) -> list[Define]:
        topology = f"UINT64_C({self.topology(sensor):#018x})"
        return [
            ("LEARNS", 1, "see `staer_learn`"),
            ("FEATURE_TOPOLOGY", topology, "or this, if they were taught"),
            ("FEATURES", self.features, "the spike counts that a taught head reads"),
            ("FEATURE_TYPE", f"uint{8 * self.feature_bytes}_t", ""),
            ("NEW_CLASSES", room, "that a learner can learn or adapt"),
            ("NAME_BYTES", NAME_BYTES, "of such a class, with its final zero"),
            ("STATE_ROOM", state_size(self.features, room), "the bytes of the largest state"),
            ("STATE_VERSION", STATE_VERSION, ""),
            ("RULE_VERSION", RULE_VERSION, ""),
            ("MAX_DIRECTIONS", learning_rule.MAX_DIRECTIONS, ""),
        ]

    def constants(self, layout: Layout) -> str:
        """The lines of staer_tables.h."""
        graph, places = self.backbone, {node.name: n for n, node in enumerate(layout.nodes)}
        pool, shape = self.layer.nodes(graph)[0], graph.shapes[self.layer.layer]
        window = pool.window if isinstance(pool, Pool) else ONE_TO_ONE
        _, rows, columns = pool.output_shape(shape) if isinstance(pool, Pool) else shape
        needed = (places.get(node.name, 0) for node in needed_by(self.layer.layer, graph.by_name))
        values = {
            "FEATURE_NODE": places[self.layer.layer],
            "FEATURE_NODE_COUNT": max(needed) + 1,
            "CELL_ROWS": rows,
            "CELL_COLUMNS": columns,
        }
        for name in ("MEAN_BITS", "DIRECTION_BITS", "MAX_MEAN", "MAX_ROW", "MARGIN", "LIKENESS"):
            values[name] = getattr(learning_rule, name)
        sides = ", ".join(f"{side:d}" for pair in window for side in pair)
        lines = [f"#define {name} {value:d}" for name, value in values.items()]
        return "\n".join([*lines, f"static const Window CELL = {{{sides}}};"])

    def rule_bytes(self, classes: list[str]) -> int:
        """The length of `rule.bin`, which is empty if a class has no statistics."""
        if not self.statistics or set(classes) - set(self.statistics.classes):
            return 0
        fixed = START.size + _HEADER.size + self.statistics.rule.directions.nbytes
        records = len(classes) * (5 * self.features + 16)
        return -(-(fixed + records) // 4) * 4

    def rule_file(self, classes: list[str], weights: bytes) -> bytes:
        """`rule.bin` for the bytes of `weights.bin`."""
        if not (self.statistics and self.rule_bytes(classes)):
            return b""
        rule, backbone = self.statistics.rule, backbone_of(self.backbone, self.layer)
        numbers = len(rule.directions), rule.gain, rule.spread, rule.scatter
        scale = scale_words(rule.scale * self.backbone.steps)
        parts = [
            _HEADER.pack(weights[12:16], backbone, *numbers, *scale, min(self.lead, _MAX_LEAD))
        ]
        parts.append(rule.directions.astype("<i2").tobytes())
        for label in classes:
            examples = self.statistics.examples(label)
            words = np.append([examples.samples, examples.uncounted], examples.total)
            squares = -1 if examples.squares is None else examples.squares
            if words.max() >= 2**32 or squares > MAX_SQUARES:
                raise ExportError(f"Class {label!r} has too many examples for C. Teach it fewer.")
            parts += [rule.row(examples).tobytes(), struct.pack("<q", squares)]
            parts.append(words.astype("<u4").tobytes())
        summed = b"".join(parts)
        return sealed(b"RULE", RULE_VERSION, summed + bytes(-len(summed) % 4))

    @property
    def net_bytes(self) -> int:
        """What the features add to a `staer_net` on a 32-bit processor."""
        return 4 + -(-self.feature_bytes * self.features // 4) * 4

    @property
    def class_bytes(self) -> int:
        """The RAM of one class that is learnt: its lesson, its row, its index and its logit."""
        return state_size(self.features, 1) - state_size(0, 0) + self.features + 4 + 8

    def learner_bytes(self, room: int, class_limit: int) -> int:
        """The size of a `staer_learner` on a 32-bit processor."""
        scratch = (4 + self.feature_bytes) * self.features + 4 * learning_rule.MAX_DIRECTIONS
        fixed = _FIELD_BYTES + state_size(0, 0) + 8 * class_limit + scratch
        return -(-(fixed + room * self.class_bytes) // 8) * 8
