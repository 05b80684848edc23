"""A signal's front end in integer operators, which give the frames of `staer_frontend` exactly."""

import numpy as np
import onnx
from onnx import TensorProto, helper

from staer_frontend import MelBank, Scaling, mel, scaling

from .operators import OnnxBuilder, Ports, model_of

_Pair = tuple[str, str]  # the real and the imaginary part
_BEYOND_PRODUCTS = 2**62  # more than the size of any value that is shifted


class _Builder(OnnxBuilder):
    """Every value is an int64."""

    def whole(self, *values: int) -> str:
        return self.constant("_".join(map(str, ["whole", *values])), values, np.int64)

    def table(self, name: str, values: object) -> str:
        return self.constant(name, values, np.int64)

    def scalar_of(self, value: int) -> str:
        return self.table(f"scalar_{value}", value)

    def count_to(self, stop: int, step: int = 1) -> str:
        return self.op("Range", *map(self.scalar_of, (0, stop, step)))

    def reshaped(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.whole(*shape))

    def limited(self, x: str, low: int, high: int) -> str:
        return self.op("Clip", x, self.scalar_of(low), self.scalar_of(high))

    def shifted(self, x: str, bits: int) -> str:
        """`x >> bits`. ONNX shifts only unsigned values, so `x` is made positive first."""
        positive = self.op("Add", x, self.whole(_BEYOND_PRODUCTS))
        unsigned = self.op("Cast", positive, to=TensorProto.UINT64)
        by = self.constant(f"bits_{bits}", bits, np.uint64)
        shifted = self.op("BitShift", unsigned, by, direction="RIGHT")
        signed = self.op("Cast", shifted, to=TensorProto.INT64)
        return self.op("Sub", signed, self.whole(_BEYOND_PRODUCTS >> bits))

    def halves(self, x: str, axis: int) -> tuple[str, str]:
        names = f"{x}.first", f"{x}.second"
        self.ops("Split", [x], list(names), axis=axis)
        return names


def front_end_model(front_end: MelBank | Scaling, steps: int) -> onnx.ModelProto:
    """From clips of any length to the `frames` of `model.onnx`."""
    build = _Builder()
    samples = _padded(build, front_end, steps)
    if isinstance(front_end, MelBank):
        features = _mel_features(build, front_end, samples, steps)
    else:
        features = _scaled_features(build, front_end, samples, steps)
    shape = steps, front_end.features, 1, 1
    build.op("Cast", build.reshaped(features, -1, *shape), to=TensorProto.FLOAT, name="frames")
    inputs: Ports = {"samples": ("batch", "length", front_end.channels)}
    graph = build.graph("front_end", inputs, {"frames": ("batch", *shape)})
    sample_type = helper.np_dtype_to_tensor_dtype(np.dtype(front_end.dtype))
    graph.input[0].type.tensor_type.elem_type = sample_type
    return model_of(graph)


def _padded(build: _Builder, front_end: MelBank | Scaling, steps: int) -> str:
    """Cut or extend the clips to `[batch, steps·hop, channels]`."""
    op = build.op
    samples = op("Cast", "samples", to=TensorProto.INT64)
    length = op("Shape", samples, start=1, end=2)
    # A zero follows each clip. It is also at index −1, where an empty clip has its last sample.
    samples = op("Pad", samples, build.whole(0, 0, 0, 0, 1, 0))
    filler = op("Sub", length, build.whole(1)) if front_end.holds_last else length
    return op("Gather", samples, op("Min", build.count_to(steps * front_end.hop), filler), axis=1)


def _scaled_features(build: _Builder, front_end: Scaling, samples: str, steps: int) -> str:
    op, limit = build.op, scaling.MAX_SAMPLE
    hops = build.reshaped(samples, -1, steps, front_end.hop, front_end.channels)
    sums = op("ReduceSum", build.limited(hops, -limit, limit), build.whole(2), keepdims=0)
    scaled = op("Mul", sums, build.table("gains", front_end.gains))
    scaled = op("Add", scaled, build.table("offsets", front_end.offsets))
    # `Div` rounds a negative value up, but that is clipped to 0 either way.
    return build.limited(op("Div", scaled, build.whole(1 << scaling.GAIN_BITS)), 0, 255)


def _mel_features(build: _Builder, bank: MelBank, samples: str, steps: int) -> str:
    op, tables = build.op, bank.tables
    sound = op("Pad", samples, build.whole(0, mel.WINDOW - bank.hop, 0, 0, 0, 0))
    starts = build.reshaped(build.count_to(steps * bank.hop, bank.hop), -1, 1)
    windows = op("Gather", sound, op("Add", starts, build.count_to(mel.WINDOW)), axis=1)
    x = op("Mul", build.reshaped(windows, -1, mel.WINDOW), build.table("hann", tables.hann))
    x = op("Transpose", build.shifted(x, mel.WINDOW_SHIFT))
    real, imaginary = _real_fft(build, x, tables)
    power = op("Add", op("Mul", real, real), op("Mul", imaginary, imaginary))
    power = build.shifted(power, mel.POWER_SHIFT)
    energy = op("Transpose", op("MatMul", build.table("bands", tables.weights), power))

    levels, reached = build.table("levels", np.append(0, tables.levels)), build.whole(0)
    for bit in reversed(range(8)):  # a binary search
        tried = op("Add", reached, build.whole(1 << bit))
        reached = op("Where", op("Less", energy, op("Gather", levels, tried)), reached, tried)
    return reached


def _real_fft(build: _Builder, x: str, tables: mel.MelTables) -> _Pair:
    """Follows its namesake in mel.py, from `[WINDOW, frames]` to twice `[BINS, frames]`."""
    op = build.op

    def turned(real: str, imaginary: str, bins: int) -> _Pair:
        cos, sin = (
            build.table(f"{name}_{bins}", table[:: mel.BINS // bins, None])
            for name, table in (("cos", tables.cos), ("sin", tables.sin))
        )
        a = op("Add", op("Mul", real, cos), op("Mul", imaginary, sin))
        b = op("Sub", op("Mul", imaginary, cos), op("Mul", real, sin))
        return build.shifted(a, mel.TWIDDLE_BITS), build.shifted(b, mel.TWIDDLE_BITS)

    def joined(low: str, high: str) -> str:
        return op("Concat", op("Add", low, high), op("Sub", low, high), axis=0)

    # A row is a bin. It holds every frame of the first subsequence, then of the second, and so on.
    packed = build.halves(build.reshaped(x, mel.BINS, 2, -1), axis=1)
    real, imaginary = (build.reshaped(part, 1, -1) for part in packed)
    for bins in (1 << stage for stage in range(mel.BINS.bit_length() - 1)):
        (low_a, high_a), (low_b, high_b) = build.halves(real, 1), build.halves(imaginary, 1)
        a, b = turned(high_a, high_b, bins)
        real, imaginary = joined(low_a, a), joined(low_b, b)
    mirrored = build.table("mirrored", -np.arange(mel.BINS) % mel.BINS)
    mirror_a, mirror_b = op("Gather", real, mirrored), op("Gather", imaginary, mirrored)
    a, b = turned(op("Add", imaginary, mirror_b), op("Sub", mirror_a, real), mel.BINS)
    return op("Add", op("Add", real, mirror_a), a), op("Add", op("Sub", imaginary, mirror_b), b)
