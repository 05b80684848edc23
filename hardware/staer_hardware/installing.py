"""uv, for the runtimes whose packages can't lie beside ours."""

import subprocess

from .errors import RuntimeFailure


def run_uv(arguments: list[str], failure: str, remedy: str) -> None:
    """If it fails, its last words come between `failure` and `remedy`."""
    from uv import find_uv_bin

    done = subprocess.run([find_uv_bin(), *arguments], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeFailure(f"{failure}: {' '.join(done.stderr.split())[-400:]} {remedy}")
