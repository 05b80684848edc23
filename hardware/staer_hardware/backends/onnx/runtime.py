"""Runs a bundle's `model.onnx`, `step.onnx` and `front_end.onnx` on ONNX Runtime."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np
import onnxruntime

from staer_datasets.frames import steps_between
from staer_datasets.preprocessing import SignalInput
from staer_export import Bundle, BundleError
from staer_export.graph import Graph

from ...runtime import (
    CHUNK_STEPS,
    Output,
    SignalRuntime,
    State,
    StreamingRuntime,
    batch_size_for,
    chunks,
    empty_spikes,
)
from ...signals import signal_input_of

_LEAST_PART = 4  # samples that are worth a thread of their own


def start_session(model: bytes, threads: int | None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    # Idle threads that spin would take the cores from whatever runs between two calls.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.log_severity_level = 3  # errors only: it would warn that inputs override constants
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors have no narrower base class
        raise BundleError(
            f"ONNX Runtime can't load the model ({error}). Export it again."
        ) from error


class OnnxRuntime(StreamingRuntime):
    name = "onnx"

    def __init__(
        self, model: bytes, step_model: bytes, graph: Graph, threads: int | None = None
    ) -> None:
        self._model, self._step_model, self._threads = model, step_model, threads
        self._graph, self._states = graph, graph.state_shapes
        self.steps, self.input_shape = graph.steps, graph.input_shape
        self.batch_size = batch_size_for(graph.shapes.values(), graph.steps)
        self._sessions: dict[tuple[bool, int | None], onnxruntime.InferenceSession] = {}
        self._workers = threads or os.cpu_count() or 1
        self._pool = ThreadPoolExecutor(self._workers)

    def _session(self, spikes: bool, threads: int | None) -> onnxruntime.InferenceSession:
        if (spikes, threads) not in self._sessions:
            model = self._model
            if spikes or self.steps > CHUNK_STEPS:
                model = with_state_and_spike_ports(model, self._graph, spikes)
            self._sessions[spikes, threads] = start_session(model, threads)
        return self._sessions[spikes, threads]

    @cached_property
    def _step_session(self) -> onnxruntime.InferenceSession:
        return start_session(self._step_model, self._threads)

    def _run(self, samples: np.ndarray, spikes: bool) -> Output:
        if spikes or not 1 < self._workers <= len(samples) // _LEAST_PART:
            return self._run_on(self._session(spikes, self._threads), samples, spikes)
        # A thread with samples of its own keeps them in its cache, and never waits for the others.
        session, parts = self._session(False, 1), np.array_split(samples, self._workers)
        logits = self._pool.map(lambda part: self._run_on(session, part, False).logits, parts)
        return Output(np.concatenate(list(logits)))

    def _run_on(
        self, session: onnxruntime.InferenceSession, samples: np.ndarray, spikes: bool
    ) -> Output:
        count = len(samples)
        is_loop = session.get_inputs()[0].shape[1] != self.steps
        carried = [f"first_state.{name}" for name in self._states] if is_loop else []
        by_layer = empty_spikes(self._graph, count, self.steps) if spikes else {}
        logits: list[np.ndarray] = []
        state: State = {}
        for start, stop in chunks(self.steps) if is_loop else [(0, self.steps)]:
            frames = np.empty((count, stop - start, *self.input_shape), np.float32)
            frames[:] = steps_between(samples, self.steps, start, stop)
            found, *more = session.run(None, {"frames": frames, **state})
            logits.append(found)
            state, probed = dict(zip(carried, more, strict=False)), more[len(carried) :]
            for kept, train in zip(by_layer.values(), probed, strict=True):
                kept[:, start:stop] = train.reshape(-1, count, *kept.shape[2:]).swapaxes(0, 1)
        return Output(np.concatenate(logits, axis=1), by_layer)

    def initial_state(self, batch: int = 1) -> State:
        return {name: np.zeros((batch, *shape), np.float32) for name, shape in self._states.items()}

    def _step(self, frames: np.ndarray, state: State) -> tuple[np.ndarray, State]:
        feed = {f"state.{name}": np.asarray(value, np.float32) for name, value in state.items()}
        logits, *after = self._step_session.run(None, {"frame": frames.astype(np.float32), **feed})
        return logits, dict(zip(self._states, after, strict=True))


class OnnxSignalRuntime(OnnxRuntime, SignalRuntime):
    def __init__(
        self,
        model: bytes,
        step_model: bytes,
        front_end: bytes,
        graph: Graph,
        how: SignalInput,
        threads: int | None = None,
    ) -> None:
        super().__init__(model, step_model, graph, threads)
        self._front_end, self.signal_input = front_end, how

    @cached_property
    def _front_end_session(self) -> onnxruntime.InferenceSession:
        return start_session(self._front_end, self._threads)

    def _run_signals(self, clips: list[np.ndarray], spikes: bool) -> tuple[np.ndarray, Output]:
        # One clip at a time, since their lengths differ.
        each = [self._front_end_session.run(None, {"samples": clip[None]})[0] for clip in clips]
        frames = np.concatenate(each).astype(np.uint8)
        return frames, self._run(frames, spikes)


def from_bundle(bundle: Bundle, threads: int | None) -> OnnxRuntime:
    model, step_model = (bundle.file(name).read_bytes() for name in ("model.onnx", "step.onnx"))
    if how := signal_input_of(bundle.manifest):
        front_end = bundle.file("front_end.onnx").read_bytes()
        return OnnxSignalRuntime(model, step_model, front_end, bundle.graph, how, threads)
    return OnnxRuntime(model, step_model, bundle.graph, threads)


def with_state_and_spike_ports(serialised: bytes, graph: Graph, spikes: bool) -> bytes:
    """Add outputs after the logits: a loop's last state, and then each layer's spikes by step.

    A looped model also gets inputs for its first state, so that a long sample can run in chunks.
    """
    # `onnx` is slow to import, and a plain prediction needs only `onnxruntime`.
    import onnx
    from google.protobuf.message import DecodeError
    from onnx import helper

    try:
        model = onnx.load_from_string(serialised)
    except DecodeError:
        return serialised  # ONNX Runtime says what is wrong with it
    main = model.graph
    scan = next((node for node in main.node if node.op_type == "Scan"), None)
    for name, shape in graph.state_shapes.items() if scan else ():
        sides = [None] * (1 + len(shape))
        main.input.append(
            helper.make_tensor_value_info(f"first_state.{name}", onnx.TensorProto.FLOAT, sides)
        )
        main.output.add().name = f"last_state.{name}"
    for layer in graph.firing if spikes else ():
        port = main.output.add().name = f"train.{layer}"
        if scan:
            helper.get_node_attr_value(scan, "body").output.add().name = f"spikes.{layer}.0"
            scan.output.append(port)
        else:
            by_step = [f"spikes.{layer}.{step}" for step in range(graph.steps)]
            main.node.append(helper.make_node("Concat", by_step, [port], axis=0))
    return model.SerializeToString()
