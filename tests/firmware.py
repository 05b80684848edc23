"""The folder `c/`, used as firmware would use it."""

import ctypes
import os
import re
import shutil
import subprocess
from enum import IntEnum

import numpy as np
import pytest

from staer_export.backends.c import CLibrary, CSettings

WARNINGS = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wshadow", "-Werror")

STM32F746 = """
MEMORY {
    FLASH (rx) : ORIGIN = 0x08000000, LENGTH = 1M
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 320K
}
ENTRY(start)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) *(.ARM.exidx*) } > FLASH
    .data : { *(.data*) } > RAM AT > FLASH
    .bss : { *(.bss*) } > RAM
}
"""
MAIN = """
#include "staer.h"
static staer_net net;
void start(void) {
    volatile int32_t *port = (volatile int32_t *)0x40000000;
    staer_load(&net, staer_weights, staer_weights_bytes);
#ifdef STAER_HAS_DETECTOR
    static staer_detector detector;
    staer_listen(&detector, &net);
    staer_set_threshold(&detector, staer_threshold(&detector) + *port);
#if STAER_TAKES_EVENTS
    staer_listen_event(&detector, port[0], port[1], port[2], (uint32_t)port[3]);
#else
    int32_t taken;
    staer_listen_samples(&detector, (const staer_sample *)0x60000000, *port, &taken);
#endif
    if (staer_listen_finish(&detector)) *port = staer_detected(&detector)->answer;
#endif
#if STAER_TAKES_EVENTS
    while (staer_add_event(&net, port[0], port[1], port[2], (uint32_t)port[3]) == STAER_OK) {}
#elif defined STAER_TAKES_SIGNAL
    while (staer_add_samples(&net, (const staer_sample *)0x60000000, *port, 0) == STAER_OK) {}
#endif
    staer_run(&net, (const uint8_t *)0x60000000, 1);
    *port = *staer_class_name(&net, staer_class(&net));
}
__attribute__((section(".vectors")))
void (*const vectors[])(void) = {(void (*)(void))0x20050000, start};
"""


def model_of(graph, camera=None, classes=None, signal=None, detector=None, **settings):
    classes = classes or list(map(str, range(len(graph.head.weight))))
    return CLibrary(graph, classes, camera, CSettings(**settings), signal=signal, detector=detector)


def written(model, folder):
    model.write(folder / "c")
    return folder / "c"


def needs(*programs):
    for program in programs:
        if not shutil.which(program):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, **options)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done


def linked_for_stm32f746(sources, folder):
    shutil.copytree(sources, folder)
    call("make", "CPU=cortex-m7", cwd=folder)
    return linked(folder, "cortex-m7/libstaer.a")


def linked(folder, *given, main=MAIN):
    """Bytes of flash and of RAM, by the linker's map. It fails if they don't fit an STM32F746."""
    (folder / "part.ld").write_text(STM32F746)
    (folder / "main.c").write_text(main)
    flags = "-mcpu=cortex-m7 -mthumb -O2 -nostartfiles -Tpart.ld -Wl,--gc-sections,-Map=map"
    call("arm-none-eabi-gcc", *flags.split(), "main.c", *given, cwd=folder)
    found = re.findall(r"^\.(text|data|bss) +\S+ +(\S+)", (folder / "map").read_text(), re.M)
    sizes = {name: int(size, 16) for name, size in found}
    return sizes["text"] + sizes.get("data", 0), sizes.get("data", 0) + sizes["bss"]


class Library:
    """`staer_step(&net)` is `library.step()`."""

    def __init__(self, sources, folder, loaded=True):
        folder.mkdir(exist_ok=True)
        files = sources / "staer.c", sources / "staer_weights.c"
        call("cc", *WARNINGS, "-O1", "-shared", "-fPIC", *files, "-o", folder / "library.so")
        self.c = ctypes.CDLL(str(folder / "library.so"))
        self.c.staer_logits.restype = ctypes.POINTER(ctypes.c_int64)
        self.c.staer_class_name.restype = ctypes.c_char_p
        header = (sources / "staer.h").read_text()
        self.defines = {k: int(v) for k, v in re.findall(r"#define STAER_(\w+) (\d+)", header)}
        statuses = re.findall(r"^ +STAER_(\w+)", header, re.M)
        self.Status = IntEnum("Status", statuses, start=0)
        words = self.defines["ARENA_BYTES"] // 8 + self.defines["MAX_CLASSES"] + 16
        words += 400 + 2 * self.defines["CHANNELS"]  # for a front end
        words += self.defines.get("FEATURES", 0)
        self.net, self._blobs = (ctypes.c_int64 * words)(), []
        if loaded:
            assert self.load((sources / "weights.bin").read_bytes()) == "OK"

    def __getattr__(self, name):
        return lambda *arguments: getattr(self.c, f"staer_{name}")(self.net, *arguments)

    def load(self, blob):
        self._blobs.append(blob)  # they are read in place
        return self.Status(self.c.staer_load(self.net, blob, len(blob))).name

    def push(self, t, x, y, p):
        time = ctypes.c_uint32(int(t) % 2**32)
        return self.Status(self.add_event(int(x), int(y), int(p), time)).name

    def label(self):
        return self.class_name(getattr(self, "class")()).decode()

    def sums(self):
        return np.array(self.logits()[: self.class_count()])

    def summed_logits(self):
        mantissa, exponent = ctypes.c_int64(), ctypes.c_int32()
        self.logit_scale(ctypes.byref(mantissa), ctypes.byref(exponent))
        return self.sums() * np.ldexp(mantissa.value, exponent.value)
