"""Runs the worker under a watchdog: when one of Lava's processes raises, the rest wait for ever."""

import os
import selectors
import signal
import subprocess
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from staer_datasets.progress import track

from ...runtime import RuntimeFailure

WORKER = Path(__file__).with_name("worker.py")
_GRACE_SECONDS = 10
_TRACEBACK_SECONDS = 1


def supervise(command: list[str], timeout: float, steps: int, description: str) -> None:
    """Run a worker until it ends. None of its processes outlives this call, even on an error."""
    # Lava makes a process of each layer already; BLAS threads in each would only compete.
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,  # the worker ends when this closes, even if we are killed
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=environment,
        start_new_session=True,
    ) as worker:
        try:
            deque(track(_follow(worker, timeout), description, steps), maxlen=0)
        finally:
            _end(worker)


def _follow(worker: "subprocess.Popen[bytes]", timeout: float) -> Iterator[None]:
    """Yield at each of Lava's steps. Raise RuntimeFailure if the worker fails or times out."""
    stage, last_message, raised = "starting", "", False
    deadline = time.monotonic() + timeout
    while (output := _read(worker, deadline)) is not None:
        if not output:
            cause = f"ended early ({last_message or 'with no message'})"
            break
        # The worker writes each "@" line in one short call, so a read doesn't split it.
        for line in output.decode(errors="replace").splitlines():
            if line.startswith("Traceback") and not raised:
                raised, deadline = True, time.monotonic() + _TRACEBACK_SECONDS
            if not line.startswith("@") or raised:
                last_message = line.strip() if line[:1].isalpha() else last_message
            elif line == "@done":
                return
            elif line == "@stopping":
                stage, deadline = "stopping", time.monotonic() + _GRACE_SECONDS
            else:
                deadline = time.monotonic() + timeout
                if line == "@step":
                    yield
                else:
                    stage = line[1:]
    else:
        if stage == "stopping" and not raised:
            return  # every answer is written, and `_end` stops what Lava could not
        cause = f"timed out after {timeout:g} s (set STAER_LAVA_TIMEOUT to wait longer)"
    if raised:
        cause = f"failed ({last_message})"
    raise RuntimeFailure(f"Lava's worker {cause} while {stage}. `staer doctor` checks the set-up.")


def _read(worker: "subprocess.Popen[bytes]", deadline: float) -> bytes | None:
    """Read the worker's output. Return None at the deadline, and b"" once it has wholly ended."""
    assert worker.stdout is not None
    with selectors.DefaultSelector() as selector:
        selector.register(worker.stdout, selectors.EVENT_READ)
        if time.monotonic() > deadline or not selector.select(deadline - time.monotonic()):
            return None
    return os.read(worker.stdout.fileno(), 1 << 20)


def _end(worker: "subprocess.Popen[bytes]") -> None:
    # Python's resource tracker ignores SIGTERM, and frees the shared memory once it is alone.
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(worker.pid, number)
        deadline = time.monotonic() + _GRACE_SECONDS
        while _read(worker, deadline):
            pass
