"""Real processes that start quickly, because they fork from one that has imported torch."""

import multiprocessing
import os
import signal
import time

import staer_neuro as staer

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["staer_neuro.training", "staer_neuro.networks.kernels.plain", "torch._dynamo", "nir"]
)


def _call(environment, name, arguments, settings):
    os.environ |= environment
    # Tests started as a background job inherit an ignored Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    getattr(staer, name)(*arguments, **settings)


def start(name, *arguments, **settings):
    process = _context.Process(target=_call, args=(dict(os.environ), name, arguments, settings))
    process.start()
    return process


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.002)


def kill(process):
    """Whether it was still running."""
    process.kill()
    process.join()
    return process.exitcode == -signal.SIGKILL


def contents(folder):
    """Every file that isn't hidden, but for the report, which holds the folder's name."""
    files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    return {
        str(name): path.read_bytes()
        for name, path in files.items()
        if not any(part.startswith(".") for part in name.parts) and name.name != "report.html"
    }
