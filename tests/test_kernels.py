"""The generated kernels, for this processor and for others."""

import operator
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from llvmlite import binding as llvm

from mrmpi.kernels.cache import cached
from mrmpi.kernels.expression import trace
from mrmpi.kernels.generator import generate
from mrmpi.kernels.integers import CarriedResidues
from mrmpi.kernels.machine import Processor, this_processor
from mrmpi.kernels.product import kernel_for


def shifted(x, y):
    return (x << 32 >> 32) * (y << 32 >> 32)


CASES = {
    "min-plus": ("float64", min, operator.add, np.minimum, np.add),
    "max-min": ("float32", max, min, np.maximum, np.minimum),
    "wrapping": ("uint32", np.add, np.multiply, np.add, np.multiply),
    "exact": ("int64", np.add, np.multiply, np.add, np.multiply),
    "shifts": ("int64", np.add, shifted, np.add, shifted),
    "narrow": ("int8", max, min, np.maximum, np.minimum),
    "or-and": ("bool", np.logical_or, np.logical_and, np.logical_or, np.logical_and),
}
ARM = Processor("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 4)
ARM_TOOLS = "qemu-aarch64-static", "aarch64-linux-gnu-as"


def processor(name):
    here = this_processor()
    if name == "native":
        return here
    if platform.machine() != "x86_64" or (name == "avx2" and "+avx2" not in here.features):
        pytest.skip(f"this processor cannot run {name}")
    if name == "avx2":
        return Processor(here.triple, "haswell", "", 32, 2)
    return Processor(here.triple, "x86-64", "", 16, 2)


def example(case, seed, rows, depth, columns):
    dtype, _, _, add, multiply = CASES[case]
    random = np.random.default_rng(seed)

    def entries(shape):
        if dtype == "bool":
            return random.random(shape) < 0.1
        return random.integers(-(2**40), 2**40, shape).astype(dtype)

    c, a, b = map(entries, ((rows, columns), (rows, depth), (depth, columns)))
    want = c.copy()
    for h in range(depth):
        want = add(want, multiply(a[:, h, None], b[h]))
    return c, a, b, want


@pytest.mark.parametrize("name", ["native", "avx2", "sse2"])
@pytest.mark.parametrize("case", CASES)
@given(
    st.integers(0, 20), st.integers(0, 9) | st.just(520), st.integers(0, 300), st.integers(0, 99)
)
def test_a_kernel_matches_numpy_and_stays_inside_its_tile(case, name, rows, depth, columns, seed):
    dtype, add, multiply, *_ = CASES[case]
    c, a, b, want = example(case, seed, rows, depth, columns)
    framed = np.pad(c, 3, constant_values=1)
    kernel = kernel_for(trace(add), trace(multiply), np.dtype(dtype), 1, processor(name))
    kernel(framed[3:-3, 3:-3], a, b)
    np.testing.assert_array_equal(framed, np.pad(want, 3, constant_values=1), strict=True)


@pytest.mark.parametrize("modulus", [2**31 - 1, 2**32 - 5, 3 * 2**30 + 1])
@pytest.mark.parametrize("low", [0, 0.999999])
def test_carries_are_counted_exactly(modulus, low):
    random, lane = np.random.default_rng(0), np.dtype("u8")
    a, b = (
        random.integers(int(low * modulus), modulus, s, lane) for s in ((130, 2100), (2100, 600))
    )
    tile = np.full((130, 600), 2**64 - 7, lane)
    high, rest = (half @ b[:, ::50] % modulus for half in (a >> 16, a & 0xFFFF))
    want = ((high << 16) + rest + (2**64 - 7) % modulus) % modulus
    CarriedResidues(modulus, lane, None, None).accumulate(tile, a, b)
    np.testing.assert_array_equal(tile[:, ::50] % modulus, want)


def test_threads_share_out_the_rows():
    c, a, b, want = example("min-plus", 0, 301, 300, 600)
    kernel_for(trace(min), trace(operator.add), c.dtype, 3)(c, a, b)
    np.testing.assert_array_equal(c, want)


@pytest.mark.skipif(not all(map(shutil.which, ARM_TOOLS)), reason="QEMU or Arm binutils is missing")
@pytest.mark.parametrize("case", CASES)
def test_the_arm_kernel_under_emulation(case):
    dtype, add, multiply, *_ = CASES[case]
    rows, depth, columns = 13, 7, 150
    c, a, b, want = example(case, 0, rows, depth, columns)
    width = ARM.vector_bytes * ARM.vectors_per_row // c.itemsize
    strips = np.pad(b, ((0, 0), (0, -columns % width))).reshape(depth, -1, width).swapaxes(0, 1)
    code = arm_code(generate(trace(add), trace(multiply), np.dtype(dtype), ARM))
    output = run_on_arm(code, [c, columns, a, depth, strips, rows, columns, depth])
    np.testing.assert_array_equal(np.frombuffer(output, dtype).reshape(c.shape), want)


def arm_code(module):
    """The assembly for `module`."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(ARM.triple).create_target_machine(
        ARM.name, ARM.features, opt=3, codemodel="small", reloc="static"
    )
    return machine.emit_assembly(llvm.parse_assembly(str(module)))


def run_on_arm(assembly, arguments):
    """Call `product` in a program of its own, and return the bytes of its first argument."""
    start, data = [], []
    for register, value in enumerate(arguments):
        if isinstance(value, np.ndarray):
            Path(f"{register}.bin").write_bytes(value.tobytes())
            data.append(f'.balign 64\narray{register}: .incbin "{register}.bin"')
            value = f"array{register}"
        start.append(f"ldr x{register}, ={value}")
    write = f"mov x0, 1\nldr x1, =array0\nldr x2, ={arguments[0].nbytes}\nmov x8, 64\nsvc 0"
    leave = "mov x0, 0\nmov x8, 93\nsvc 0"
    lines = [assembly, ".text\n.globl _start\n_start:", *start, "bl product", write, leave]
    Path("program.s").write_text("\n".join([*lines, ".data", *data, ""]))
    subprocess.run(["aarch64-linux-gnu-as", "program.s", "-o", "program.o"], check=True)
    subprocess.run(["aarch64-linux-gnu-ld", "program.o", "-o", "program"], check=True)
    return subprocess.run(
        ["qemu-aarch64-static", "program"], check=True, capture_output=True
    ).stdout


def test_only_whole_and_private_code_comes_from_the_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cached("recipe", lambda: b"first") == cached("recipe", lambda: b"second") == b"first"
    [path] = (tmp_path / "mrmpi").iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert cached("recipe", lambda: b"third") == b"third"
    path.chmod(0o666)
    assert cached("recipe", lambda: b"fourth") == b"fourth"
    assert cached("another", lambda: b"fifth") == b"fifth"
