"""Peers that pin other versions of our dependencies, each run in a process of its own."""

import os
import subprocess
import sys

from conftest import made_once

# Without their own dependencies: they borrow this torch, and nothing here needs Sinabs's `samna`.
SINABS = ("sinabs==3.1.3", "nir==1.0.4", "nirtorch==1.0", "pbr")


def run_in_sinabs(shared, code, *arguments):
    def install(folder):
        pip = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
        _run([*pip, "--no-deps", "--target", folder, *SINABS])

    path = made_once(shared, "sinabs", install)
    _run([sys.executable, "-c", code, *arguments], PYTHONPATH=str(path))


def _run(command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
