"""Runs `model.speck.nir` in stock Sinabs, in a process that lasts as long as the runtime."""

import os
import pickle
import subprocess
import sys
import tempfile
import weakref
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from staer_datasets.frames import steps_between
from staer_export import Bundle
from staer_export.backends.speck import read_speck

from ...runtime import Output, Runtime, RuntimeFailure, batch_size_for
from ...toolchain import SideEnvironment
from .runtime import logits_of, model_in

_WORKER = Path(__file__).with_name("sinabs_worker.py")
# Sinabs pins an older `nir`, so it is installed where only its own process sees it. Dependencies
# are left out: our torch serves, and `samna`, which only a real chip needs, downloads code when it
# is imported.
PACKAGES = ("sinabs==3.1.3", "nir==1.0.4", "nirtorch==1.0", "pbr")

SINABS_ENVIRONMENT = SideEnvironment("Sinabs", "sinabs-3.1.3", PACKAGES, "Check the network.")


class SinabsRuntime(Runtime):
    name = "sinabs"

    def __init__(self, model: Path, threads: int | None = None) -> None:
        self._chain = chain = read_speck(model)
        self.steps, self.input_shape = chain.steps, chain.input_shape
        shapes = [chain.input_shape, *(core.shape for core in chain.cores)]
        self.batch_size = max(1, batch_size_for(shapes, chain.steps) // chain.steps)
        folder = SINABS_ENVIRONMENT.install()
        path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
        variables = {"PYTHONPATH": path} | ({"OMP_NUM_THREADS": str(threads)} if threads else {})
        opened = ExitStack()
        weakref.finalize(self, opened.close)  # the worker ends when its input closes
        self._stderr = opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._worker = opened.enter_context(
            subprocess.Popen(
                [sys.executable, "-P", _WORKER, model, str(chain.steps)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr,
                env=os.environ | variables,
            )
        )

    def _run(self, samples: np.ndarray, spikes: bool) -> Output:
        frames = steps_between(samples, self.steps, 0, self.steps)
        frames = np.broadcast_to(frames, (len(samples), self.steps, *self.input_shape)).copy()
        assert self._worker.stdin and self._worker.stdout
        try:
            pickle.dump(frames, self._worker.stdin)
            self._worker.stdin.flush()
            trains = pickle.load(self._worker.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._worker.wait()
            self._stderr.seek(0)
            last = (self._stderr.read().decode(errors="replace").splitlines() or ["no message"])[-1]
            raise RuntimeFailure(
                f"Sinabs's process ended ({last}). `staer doctor` checks the set-up."
            ) from None
        fired = {core.name: train for core, train in zip(self._chain.cores, trains, strict=True)}
        return Output(logits_of(self._chain, fired), fired if spikes else {})


def from_bundle(bundle: Bundle, threads: int | None) -> SinabsRuntime:
    return SinabsRuntime(model_in(bundle), threads)
