"""The bundle's `model.onnx` on ONNX Runtime."""

from functools import cached_property

import numpy as np
import onnxruntime

from staer_datasets.frames import to_steps
from staer_export import Bundle, BundleError
from staer_export.graph import Graph

from .base import Output, State, StreamingRuntime, batch_size_for


def start_session(model: bytes, threads: int | None) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads or 0
    # Idle threads that spin would take the cores from whatever runs between two calls.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # its errors share no narrower base
        raise BundleError(
            f"ONNX Runtime can't load the model ({error}). Export it again."
        ) from error


class OnnxRuntime(StreamingRuntime):
    name = "onnx"

    def __init__(
        self, model: bytes, step_model: bytes, graph: Graph, threads: int | None = None
    ) -> None:
        self._model, self._step_model, self._threads = model, step_model, threads
        self._layers, self._states = graph.firing, graph.state_shapes
        self.steps, self.input_shape = graph.steps, graph.input_shape
        self.batch_size = batch_size_for(graph.shapes.values())

    @cached_property
    def _session(self) -> onnxruntime.InferenceSession:
        return start_session(self._model, self._threads)

    @cached_property
    def _step_session(self) -> onnxruntime.InferenceSession:
        return start_session(self._step_model, self._threads)

    @cached_property
    def _probed_session(self) -> onnxruntime.InferenceSession:
        """The same model, with its spike tensors declared as outputs."""
        import onnx

        model = onnx.load_from_string(self._model)
        for layer in self._layers:
            for step in range(self.steps):
                model.graph.output.add().name = f"spikes.{layer}.{step}"
        return start_session(model.SerializeToString(), self._threads)

    def _run(self, samples: np.ndarray, spikes: bool) -> Output:
        shape = (len(samples), self.steps, *self.input_shape)
        feed = {"frames": np.broadcast_to(to_steps(samples, self.steps), shape).copy()}
        if not spikes:
            return Output(self._session.run(None, feed)[0])
        logits, *probed = self._probed_session.run(None, feed)
        by_layer = {
            layer: np.stack(probed[i * self.steps : (i + 1) * self.steps], axis=1) > 0
            for i, layer in enumerate(self._layers)
        }
        return Output(logits, by_layer)

    def initial_state(self, batch: int = 1) -> State:
        return {name: np.zeros((batch, *shape), np.float32) for name, shape in self._states.items()}

    def _step(self, frames: np.ndarray, state: State) -> tuple[np.ndarray, State]:
        feed = {f"state.{name}": np.asarray(value, np.float32) for name, value in state.items()}
        logits, *after = self._step_session.run(None, {"frame": frames.astype(np.float32), **feed})
        return logits, dict(zip(self._states, after, strict=True))


def from_bundle(bundle: Bundle, threads: int | None) -> OnnxRuntime:
    model, step_model = (bundle.file(name).read_bytes() for name in ("model.onnx", "step.onnx"))
    return OnnxRuntime(model, step_model, bundle.graph, threads)
