"""The 8-bit network with Loihi's arithmetic, fast enough for whole test sets."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from staer_datasets.frames import to_steps
from staer_export import Bundle
from staer_export.graph import INPUT, Layer, Node, Pool
from staer_export.integer import FULL_LEAK, IntegerGraph, neuron_of

from ..kernels import Kernel, native, portable
from .base import Output, State, StreamingRuntime, batch_size_for


class IntegerRuntime(StreamingRuntime):
    name = "integer"

    def __init__(
        self, graph: IntegerGraph, threads: int | None = None, compiled: bool = True
    ) -> None:
        self.graph, self.steps, self.input_shape = graph, graph.steps, graph.input_shape
        compiled = compiled and native.is_available()
        self._kernels = [(n.name, n.inputs, _kernel(n, graph, compiled)) for n in graph.nodes]
        # numpy's matrix product has threads of its own.
        self._threads = (threads or os.cpu_count() or 1) if compiled else 1
        self._pool = ThreadPoolExecutor(self._threads)
        self.batch_size = batch_size_for(graph.shapes.values()) * self._threads

    def _run(self, samples: np.ndarray, spikes: bool) -> Output:
        def run_part(part: np.ndarray) -> Output:
            return self._forward(to_steps(part, self.steps), self.steps, None, spikes)

        if len(samples) == 1 or self._threads == 1:
            return run_part(samples)
        parts = np.array_split(samples, min(self._threads, len(samples)))
        outputs = list(self._pool.map(run_part, parts))
        return Output(
            np.concatenate([output.logits for output in outputs]),
            {name: np.concatenate([o.spikes[name] for o in outputs]) for name in outputs[0].spikes},
        )

    def initial_state(self, batch: int = 1) -> State:
        state = {}
        for layer in self.graph.layers:
            channels, height, width = self.graph.shapes[layer.name]
            planes = 2 + (neuron_of(layer).current_leak < FULL_LEAK)
            state[layer.name] = np.zeros((batch, planes, height, width, channels), np.int32)
        return state

    def _step(self, frames: np.ndarray, state: State) -> tuple[np.ndarray, State]:
        state = {name: np.array(value, np.int32, order="C") for name, value in state.items()}
        return self._forward(frames[:, None], 1, state, False).logits[:, 0], state

    def activity(self, samples: np.ndarray) -> dict[str, np.ndarray]:
        """What the input and each node send, `[N, T, C, H, W]`. An image's T is 1 until neurons."""
        sent = self._activity(to_steps(self._checked(samples), self.steps), self.steps, None)
        return {name: values.transpose(0, 1, 4, 2, 3) for name, values in sent.items()}

    def _activity(self, frames: np.ndarray, steps: int, state: State | None) -> State:
        inputs = self.graph.quantise_input(frames).transpose(0, 1, 3, 4, 2)
        activity = {INPUT: np.ascontiguousarray(inputs)}
        for name, sources, kernel in self._kernels:
            kept = state.get(name) if state else None
            activity[name] = kernel([activity[source] for source in sources], steps, kept)
        return activity

    def _forward(self, frames: np.ndarray, steps: int, state: State | None, spikes: bool) -> Output:
        activity = self._activity(frames, steps, state)
        logits = self.graph.logits(activity[self.graph.output].sum(axis=(2, 3), dtype=np.int64))
        if logits.shape[1] < steps:  # an image that has passed no neurons
            logits = logits.repeat(steps, axis=1)
        firing = self.graph.firing if spikes else []
        return Output(logits, {n: activity[n].view(bool).transpose(0, 1, 4, 2, 3) for n in firing})


def _kernel(node: Node, graph: IntegerGraph, compiled: bool) -> Kernel:
    if isinstance(node, Layer):
        return native.NativeLayer(node, graph) if compiled else portable.PortableLayer(node)
    if isinstance(node, Pool):
        return native.NativePool(node, graph) if compiled else portable.PortablePool(node)
    return portable.flatten


def from_bundle(bundle: Bundle, threads: int | None) -> IntegerRuntime:
    return IntegerRuntime(bundle.integer_graph, threads)
