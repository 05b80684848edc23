"""The chip's limits, and which core holds which layer. The figures are from Sinabs's source."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .cores import Core

POOLS = (1, 2, 4)
STRIDES = (1, 2, 4, 8)
MAX_INPUT_SIDE = 128
MAX_OUTPUT_SIDE = 64
MAX_CHANNELS = 1024
MAX_KERNEL = 16
MAX_PADDING = 7


class Words(NamedTuple):
    """The sizes of a core's two memories, or what a layer needs of them."""

    kernel: int
    neuron: int

    def hold(self, needed: "Words") -> bool:
        return needed.kernel <= self.kernel and needed.neuron <= self.neuron


_KIBI = [(16, 64)] * 3 + [(32, 32)] * 2 + [(64, 16)] * 2 + [(16, 16)] * 2  # in units of 1,024 words
CORES = tuple(Words(kernel << 10, neuron << 10) for kernel, neuron in _KIBI)


class Placement(NamedTuple):
    numbers: dict[str, int]  # by layer, the number of its core, if it has one
    problems: list[str]


def words_for(core: Core, channels: int | None = None) -> Words:
    """The memory that a layer needs, or would with `channels`. Sizes round up to powers of 2."""
    (own, inputs, *size), (_, rows, columns) = core.weight.shape, core.shape
    channels = channels or own
    kernel = inputs * _power_of_two(size[0] * size[1]) * _power_of_two(channels)
    return Words(kernel, channels * _power_of_two(rows) * _power_of_two(columns))


def place(cores: Sequence[Core]) -> Placement:
    """Assign layers to cores by bipartite matching, which finds a placement if there is one."""
    problems = [f"{core.name}: {limit}." for core in cores for limit in _limits_passed(core)]
    holders: dict[int, Core] = {}

    def seat(core: Core, tried: set[int]) -> bool:
        """Put the layer on the smallest free core, or on one whose layer can move to another."""
        for number in sorted(_able(core), key=lambda each: (each in holders, sum(CORES[each]))):
            if number not in tried:
                tried.add(number)
                if number not in holders or seat(holders[number], tried):
                    holders[number] = core
                    return True
        return False

    left = [core for core in cores if not seat(core, set())]
    if len(cores) > len(CORES):
        problems.append(
            f"It needs {len(cores)} cores, one for each layer and the head, and the chip has "
            f"{len(CORES)}. Leave out {len(cores) - len(CORES)} of its layers."
        )
        left = [core for core in left if not _able(core)]
    free = [number for number in range(len(CORES)) if number not in holders]
    problems += [_shortage(core, holders, free) for core in left]
    return Placement({core.name: number for number, core in holders.items()}, problems)


def _able(core: Core) -> list[int]:
    """The numbers of the chip's cores that have enough memory for the layer."""
    needed = words_for(core)
    return [number for number, words in enumerate(CORES) if words.hold(needed)]


def _limits_passed(core: Core) -> Iterator[str]:
    (channels, inputs, *size), (_, *sides) = core.weight.shape, core.shape
    read = [side * core.pool for side in core.source[1:]]
    if max(read) > MAX_INPUT_SIDE:
        yield f"reads {_by(read)}, and the most is {MAX_INPUT_SIDE} a side. Crop or downscale it"
    if max(sides) > MAX_OUTPUT_SIDE:
        yield f"gives {_by(sides)}, and the most is {MAX_OUTPUT_SIDE} a side. Lengthen its stride"
    if max(channels, inputs) > MAX_CHANNELS:
        yield f"joins {inputs} channels to {channels}, and the most is {MAX_CHANNELS}"
    if size[0] != size[1] or size[0] > MAX_KERNEL:
        yield (
            f"has a kernel of {_by(size)}, and the chip's are square, of up to {MAX_KERNEL} a "
            "side. A dense layer's is the map that it reads: stride or pool that down"
        )
    if not set(core.stride) <= set(STRIDES):
        yield f"has a stride of {_by(core.stride)}, and the chip's are 1, 2, 4 or 8"
    if max(core.padding) > MAX_PADDING:
        yield f"is padded by {max(core.padding)}, and the most is {MAX_PADDING}"


def _shortage(core: Core, holders: dict[int, Core], free: list[int]) -> str:
    """Explain why a layer has no core. A core that the remedy relies on is removed from `free`."""
    needed = words_for(core)
    if able := _able(core):
        taken = ", ".join(f"{number} by {holders[number].name}" for number in able)
        limit = f"the cores that have so many are taken: {taken}"
    else:
        kinds = (f"{w.kernel:,} with {w.neuron:,}" for w in sorted(set(CORES) - {min(CORES)}))
        limit = f"the largest cores have {', '.join(kinds)}"
    fewer = range(min(len(core.weight) - 1, MAX_CHANNELS), 0, -1)
    fitting = ((f, n) for f in fewer for n in free if CORES[n].hold(words_for(core, f)))
    remedy = "Give it a smaller kernel or map, or fewer input channels."
    if found := next(fitting, None):
        free.remove(found[1])
        remedy = f"With {found[0]} channels in place of {len(core.weight)}, it would fit."
    return (
        f"{core.name}: needs {needed.kernel:,} kernel words with {needed.neuron:,} neuron words, "
        f"and {limit}. {remedy}"
    )


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _by(pair: Sequence[int]) -> str:
    return f"{pair[0]}×{pair[1]}"
