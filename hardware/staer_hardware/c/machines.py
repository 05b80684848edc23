"""Where the library runs, and the tools that each place takes."""

import os
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

from ..compiler import host_compiler
from ..errors import RuntimeFailure

SETTING = "STAER_C_TARGET"
HOST = "host"
_BOARDS = {"cortex-m4": "mps2-an386", "cortex-m7": "mps2-an500"}
_ARM_TOOLS = "arm-none-eabi-gcc", "qemu-system-arm"
GET_ARM_TOOLS = (
    "To run it on an emulated Cortex-M, install the Arm compiler and QEMU (on Debian: apt install "
    f"gcc-arm-none-eabi libnewlib-arm-none-eabi qemu-system-arm), and set {SETTING}=cortex-m4."
)


@dataclass(frozen=True)
class Machine:
    name: str
    compiler: tuple[str, ...]  # with its flags
    # The command that a program's path is added to. With none, the library is loaded here.
    runner: tuple[str, ...] | None = None

    def check_tools(self) -> None:
        for command in (self.compiler, self.runner):
            if command and not shutil.which(command[0]):
                remedy = "Install a C compiler, or name one in CC."
                raise RuntimeFailure(
                    f"The `c` runtime on {self.name} needs {shlex.quote(command[0])}, which is not "
                    f"on PATH. {GET_ARM_TOOLS if self.name in _BOARDS else remedy}"
                )


def machine_named(name: str) -> Machine:
    if name == HOST:
        return Machine(name, (*host_compiler(), "-fPIC", "-shared"))
    if name not in _BOARDS:
        choices = ", ".join([HOST, *_BOARDS])
        raise RuntimeFailure(f"{SETTING} can't be {name!r}. Choose from {choices}.")
    compiler, emulator = _ARM_TOOLS
    linking = "--specs=rdimon.specs", "-T", str(Path(__file__).with_name("board.ld"))
    board = "-machine", _BOARDS[name], "-icount", "shift=0", "-semihosting"
    bare = "-display", "none", "-monitor", "none", "-serial", "none"
    return Machine(
        name,
        (compiler, f"-mcpu={name}", "-mthumb", "-O2", *linking),
        (emulator, *board, *bare, "-kernel"),
    )


def chosen_machine() -> Machine:
    return machine_named(os.environ.get(SETTING) or HOST)


def has_arm_tools() -> bool:
    return all(map(shutil.which, _ARM_TOOLS))
