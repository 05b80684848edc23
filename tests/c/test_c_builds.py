"""The sizes that `fit` and the manual state hold however firmware builds the folder."""

import re
from dataclasses import replace

import pytest

from firmware import MAIN, WARNINGS, call, linked, model_of, needs, written
from graphs import ATTENTIVE, STEM, drawn
from staer_export.backends.c import Camera
from staer_hardware.backends.c.fit import STACK_BYTES, fit_on_part

SMALL = drawn((2, 5, 4), STEM, ("a", ("stem", (4, 4, 3, 3), 1, 1)))
MODEL = model_of(SMALL, Camera((4, 5), (0, 0, 4, 5), 1, ((1, 1),), 1000, 1000, 4))
M7 = "-mcpu=cortex-m7", "-mthumb"


@pytest.fixture
def sources(tmp_path):
    needs("arm-none-eabi-gcc")
    return written(MODEL, tmp_path)


def deepest_stack(folder):
    """Of any call into the library, by the call graph that GCC writes."""
    text = "".join(path.read_text() for path in folder.rglob("staer.*ci"))
    own = {f: int(n) for f, n in re.findall(r'title: "(.*?)" label: ".*?(\d+) bytes', text)}
    calls = re.findall(r'sourcename: "(.*?)" targetname: "(.*?)"', text)

    def depth(name):
        return own.get(name, 0) + max((depth(to) for by, to in calls if by == name), default=0)

    return max(map(depth, own))


def assert_as_stated(model, folder, *library):
    flash, ram = linked(folder, *library)
    stated = fit_on_part(model, "stm32f746")
    assert flash <= stated.flash_bytes and ram == stated.ram_bytes
    assert deepest_stack(folder) < STACK_BYTES


def test_every_source_compiles_into_one_program_with_the_users_main(tmp_path):
    sources = written(MODEL, tmp_path)
    (sources / "main.c").write_text(
        '#include "staer.h"\nstatic staer_net net;\n'
        "int main(void) { return (int)staer_load(&net, staer_weights, staer_weights_bytes); }\n"
    )
    call("cc", *WARNINGS, *sources.rglob("*.c"), "-o", tmp_path / "firmware")
    call(tmp_path / "firmware")


@pytest.mark.parametrize("level", ["-O0", "-Os", "-O3"])
@pytest.mark.parametrize("model", [MODEL, model_of(next(iter(ATTENTIVE.values())))])
def test_an_ides_build_has_the_stated_sizes(model, level, tmp_path):
    needs("arm-none-eabi-gcc")
    sources = written(model, tmp_path)
    flags = level, "-ffunction-sections", "-fcallgraph-info=su"
    call("arm-none-eabi-gcc", *M7, *flags, "-c", *sources.glob("*.c"), cwd=sources)
    assert_as_stated(model, sources, *sources.glob("*.o"))


def test_cmake_with_no_build_type_has_the_stated_sizes(sources):
    needs("cmake")
    toolchain = {
        "SYSTEM_NAME": "Generic",
        "C_COMPILER": "arm-none-eabi-gcc",
        "C_FLAGS": f"{' '.join(M7)} -fcallgraph-info=su -DSTAER_KEEP_FLAGS",  # CMake's part alone
        "TRY_COMPILE_TARGET_TYPE": "STATIC_LIBRARY",
    }
    call("cmake", "-B", "build", *(f"-DCMAKE_{k}={v}" for k, v in toolchain.items()), cwd=sources)
    call("cmake", "--build", "build", cwd=sources)
    assert_as_stated(MODEL, sources, "build/libstaer_library.a")


def test_make_builds_for_either_float_abi(sources):
    hard, library = ("-mfloat-abi=hard", "-mfpu=fpv5-sp-d16"), "cortex-m7/libstaer.a"
    call("make", "CPU=cortex-m7", cwd=sources)
    with pytest.raises(AssertionError, match="VFP register arguments"):
        linked(sources, *hard, library)
    call("make", "CPU=cortex-m7", "FLOAT_ABI=hard", "CFLAGS=-fcallgraph-info=su", cwd=sources)
    assert_as_stated(MODEL, sources, *hard, library)
    code = call("arm-none-eabi-objdump", "-d", sources / library).stdout.decode()
    assert "\tldr" in code and not re.search(r"\tv[a-z]+", code)  # whichever FPU the part has
    call("make", "CPU=cortex-m7", cwd=sources)
    linked(sources, library)


@pytest.mark.parametrize(
    ("chip", "bank", "beside"), [("stm32h743", 512 << 10, 0), ("nrf52840", 256 << 10, STACK_BYTES)]
)
def test_a_net_fits_only_where_one_bank_holds_it(chip, bank, beside, tmp_path):
    def with_classes(count):
        return replace(MODEL, settings=MODEL.settings.model_copy(update={"max_classes": count}))

    needs("arm-none-eabi-gcc")
    most = 128 + (bank - beside - fit_on_part(MODEL, chip).ram_bytes) // 8
    fitting, too_large = (fit_on_part(with_classes(n), chip) for n in (most, most + 1))
    assert fitting.fits and not too_large.fits and "KB of RAM" in too_large.problems[0]
    assert fitting.ram_limit == bank

    sources = written(with_classes(most), tmp_path)
    (sources / "main.c").write_text(MAIN)
    call("arm-none-eabi-gcc", *M7, "-c", "main.c", cwd=sources)
    listed = call("arm-none-eabi-nm", "-S", sources / "main.o").stdout.decode()
    assert int(re.search(r"(\w+) b net", listed)[1], 16) == bank - beside
