"""Runs the 8-bit network on this machine's processor, fast enough for whole test sets."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from staer_datasets.frames import steps_between
from staer_export import Bundle
from staer_export.arithmetic import planes_of
from staer_export.graph import INPUT, Delay, Layer, Node, Pool
from staer_export.integer import IntegerGraph

from ...runtime import CHUNK_STEPS, Output, State, StreamingRuntime, batch_size_for, chunks
from . import c_kernels, numpy_kernels
from .numpy_kernels import Kernel

Activations = dict[str, np.ndarray]  # by node, in the kernels' layout `[N, T, H, W, C]`


class IntegerRuntime(StreamingRuntime):
    name = "integer"

    def __init__(
        self, graph: IntegerGraph, threads: int | None = None, compiled: bool = True
    ) -> None:
        self.graph, self.steps, self.input_shape = graph, graph.steps, graph.input_shape
        compiled = compiled and c_kernels.is_available()
        self._stretches = [_Stretch(nodes, graph, compiled) for nodes in graph.stretches]
        readers = {name: each for each in self._stretches for name in each.outside - {graph.output}}
        self._last_uses = [[n for n in s.outside if readers.get(n) is s] for s in self._stretches]
        self._chained, self._chain = _chain(self._stretches, graph)
        self._states = list(_states(graph))
        # numpy's matrix product has threads of its own.
        self._threads = (threads or os.cpu_count() or 1) if compiled else 1
        self._pool = ThreadPoolExecutor(self._threads)
        self.batch_size = batch_size_for(graph.shapes.values(), graph.steps) * self._threads

    def _run(self, samples: np.ndarray, spikes: bool) -> Output:
        graph, leading = self.graph, (len(samples), self.steps)
        output = Output(np.empty((*leading, len(graph.head.weight)), np.float32))
        for name in graph.firing if spikes else ():
            channels, height, width = graph.shapes[name]
            dtype = np.uint8 if graph.max_values[name] > 1 else bool
            trains = np.empty((*leading, height, width, channels), dtype)
            output.spikes[name] = _channels_first(trains)

        def run_part(part: slice) -> None:
            for start, stop, outputs in self._chunks(samples[part], keeps_all=spikes):
                output.logits[part, start:stop] = self._logits(outputs)
                for name, kept in output.spikes.items():
                    kept[part, start:stop] = _channels_first(outputs[name].view(kept.dtype))

        self._in_parts(run_part, len(samples))
        return output

    def counts(self, samples: np.ndarray) -> np.ndarray:
        """The last node's outputs, summed over all steps and positions: int64 `[N, channels]`."""
        samples, output = self._checked(samples), self.graph.output
        counts = np.zeros((len(samples), self.graph.shapes[output][0]), np.int64)

        def count_part(part: slice) -> None:
            for _, _, outputs in self._chunks(samples[part], keeps_all=False):
                counts[part] += outputs[output].sum(axis=(1, 2, 3), dtype=np.int64)

        self._in_parts(count_part, len(samples))
        return counts

    def sums(self, samples: np.ndarray) -> np.ndarray:
        """The head's exact sums over all steps, int64 `[N, classes]`, as firmware has them."""
        return self.counts(samples) @ self.graph.head.weight.T.astype(np.int64)

    def _in_parts(self, work: Callable[[slice], None], samples: int) -> None:
        """Give each thread an equal part of the samples."""
        count = min(self._threads, samples)
        parts = [slice(i * samples // count, (i + 1) * samples // count) for i in range(count)]
        list((map if count == 1 else self._pool.map)(work, parts))

    def initial_state(self, batch: int = 1) -> State:
        return {name: np.zeros((batch, *shape), dtype) for name, shape, dtype in self._states}

    def _step(self, frames: np.ndarray, state: State) -> tuple[np.ndarray, State]:
        state = {name: np.array(state[name], dtype, order="C") for name, _, dtype in self._states}
        return self._logits(self._advance(frames[:, None], 1, state))[:, 0], state

    def activity(self, samples: np.ndarray) -> dict[str, np.ndarray]:
        """Return every node's output, `[N, T, C, H, W]`. An image keeps T = 1 until a layer."""
        samples = self._checked(samples)
        frames = steps_between(samples, self.steps, 0, self.steps)
        outputs = self._advance(frames, self.steps, self.initial_state(len(samples)))
        return {name: _channels_first(values) for name, values in outputs.items()}

    def activity_in_chunks(
        self, samples: np.ndarray
    ) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
        """Yield `activity` in chunks of a few steps, each with its number of steps."""
        for start, stop, outputs in self._chunks(self._checked(samples)):
            yield stop - start, {name: _channels_first(values) for name, values in outputs.items()}

    def _chunks(
        self, samples: np.ndarray, keeps_all: bool = True
    ) -> Iterator[tuple[int, int, Activations]]:
        # If each layer runs all its steps at once, no potentials need to be stored.
        at_once = self.steps <= CHUNK_STEPS and not self.graph.delays
        state = {} if at_once else self.initial_state(len(samples))
        for start, stop in chunks(self.steps):
            frames = steps_between(samples, self.steps, start, stop)
            yield start, stop, self._advance(frames, stop - start, state, keeps_all)

    def _advance(
        self, frames: np.ndarray, steps: int, state: State, keeps_all: bool = True
    ) -> Activations:
        """Run `steps` steps. Without `keeps_all`, outputs are freed early to reuse the cache."""
        outputs = {INPUT: _channels_last(self.graph.quantize_input(frames))}
        done = 0
        if self._chain and not (keeps_all or state):
            done = self._chained
            outputs[self._stretches[done - 1].names[0]] = self._chain(outputs[INPUT], steps)
        for stretch, last_uses in zip(self._stretches[done:], self._last_uses[done:], strict=True):
            stretch.advance(outputs, steps, state)
            for name in () if keeps_all else last_uses:
                del outputs[name]
        return outputs

    def _logits(self, outputs: Activations) -> np.ndarray:
        return self.graph.logits(outputs[self.graph.output].sum(axis=(2, 3), dtype=np.int64))


class _Stretch:
    """One node, or the nodes of a cycle. A cycle runs as many steps at once as its delays allow."""

    def __init__(self, nodes: tuple[Node, ...], graph: IntegerGraph, compiled: bool) -> None:
        places = {node.name: place for place, node in enumerate(nodes)}
        delays = (node for node in nodes if isinstance(node, Delay))
        self._closing = [d for d in delays if places.get(d.source, -1) >= places[d.name]]
        self._stride = min((delay.steps for delay in self._closing), default=0)
        self.names = list(places)
        self.outside = {name for node in nodes for name in node.inputs} - set(places)
        others = (node for node in nodes if not any(node is delay for delay in self._closing))
        self.kernels = [(n.name, n.inputs, _kernel(n, graph, compiled)) for n in others]

    def advance(self, outputs: Activations, steps: int, state: State) -> None:
        """Run the next `steps` steps, and add these nodes' activations to `outputs`."""
        if not self._closing:
            self._pass(outputs, steps, state)
            return
        parts = []
        for start in range(0, steps, self._stride):
            count = min(self._stride, steps - start)
            part = {name: _between(outputs[name], start, count) for name in self.outside}
            part |= {delay.name: state[delay.name][:, :count].copy() for delay in self._closing}
            self._pass(part, count, state)
            for delay in self._closing:
                numpy_kernels.delay([part[delay.source]], count, state[delay.name])
            parts.append((count, part))
        for name in self.names:
            spread = [p[name] if p[name].shape[1] == n else p[name].repeat(n, 1) for n, p in parts]
            outputs[name] = np.concatenate(spread, axis=1)

    def _pass(self, outputs: Activations, steps: int, state: State) -> None:
        for name, sources, kernel in self.kernels:
            outputs[name] = kernel([outputs[source] for source in sources], steps, state.get(name))


def _chain(
    stretches: list[_Stretch], graph: IntegerGraph
) -> tuple[int, c_kernels.CompiledChain | None]:
    """Chain the most leading compiled layers of which only the last is read afterwards."""
    kernels: dict[str, c_kernels.CompiledLayer] = {}
    chained: dict[str, c_kernels.CompiledLayer] = {}
    for count, stretch in enumerate(stretches if not graph.delays else (), 1):
        [(name, _, kernel)] = stretch.kernels
        if not isinstance(kernel, c_kernels.CompiledLayer):
            break
        needed = {graph.output}.union(*(each.outside for each in stretches[count:]))
        is_cut = needed.isdisjoint(kernels)
        kernels[name] = kernel
        chained = dict(kernels) if is_cut else chained
    return len(chained), c_kernels.CompiledChain(chained, graph) if chained else None


def _states(graph: IntegerGraph) -> Iterator[tuple[str, tuple[int, ...], type]]:
    """Yield the name, shape and type of each node's state, for one sample."""
    for node in graph.nodes:
        channels, height, width = graph.shapes[node.name]
        if isinstance(node, Layer):
            yield node.name, (planes_of(node), height, width, channels), np.int32
        elif isinstance(node, Delay):
            yield node.name, (node.steps, height, width, channels), np.uint8


def _between(outputs: np.ndarray, start: int, count: int) -> np.ndarray:
    return (
        outputs
        if outputs.shape[1] == 1
        else np.ascontiguousarray(outputs[:, start : start + count])
    )


def _channels_first(outputs: np.ndarray) -> np.ndarray:
    return outputs.transpose(0, 1, 4, 2, 3)


def _channels_last(frames: np.ndarray) -> np.ndarray:
    moved = frames.transpose(0, 1, 3, 4, 2)
    if not 1 < moved.shape[4] < moved.shape[3]:
        return np.ascontiguousarray(moved)
    copy = np.empty(moved.shape, np.uint8)
    for channel in range(moved.shape[4]):  # numpy is slow to copy along a short axis
        copy[..., channel] = moved[..., channel]
    return copy


def _kernel(node: Node, graph: IntegerGraph, compiled: bool) -> Kernel:
    """Choose a node's kernel. Only layers and pools need C; the rest are fast enough in numpy."""
    if compiled and isinstance(node, Layer):
        return c_kernels.CompiledLayer(node, graph)
    if compiled and isinstance(node, Pool):
        return c_kernels.CompiledPool(node, graph)
    return numpy_kernels.kernel_for(node, graph)


def from_bundle(bundle: Bundle, threads: int | None) -> IntegerRuntime:
    return IntegerRuntime(bundle.integer_graph, threads)
