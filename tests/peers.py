"""Peers that pin other versions of our dependencies, each run in a process of its own."""

import os
import subprocess
import sys

from staer_hardware.backends.speck.sinabs import SINABS_ENVIRONMENT


def run_in_sinabs(code, *arguments):
    command = [sys.executable, "-c", code, *arguments]
    variables = os.environ | {"PYTHONPATH": str(SINABS_ENVIRONMENT.install())}
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
