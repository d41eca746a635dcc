"""The matrix products."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from ctypes.util import find_library
from functools import partial
from pathlib import Path

import timing
from timing import CORES, MPIEXEC, MRMPI, REPORT, RESULTS, Rival, script

OPERANDS, RESULT = ["A.npy", "B.npy"], f"{RESULTS}/C.npy"
FLINT_SIDE = 2048
peer = partial(script, "product_peers.py")


def generate(side: int, *options: str) -> None:
    for seed, name in enumerate(OPERANDS):
        shape = ["--shape", str(side), str(side), "--seed", str(seed)]
        subprocess.run([*MRMPI, "generate", *shape, *options, "-o", name, "--quiet"], check=True)


def compare(rivals: list[Rival], options: list[str], repeats: int, *pause: float) -> None:
    ours = [*MPIEXEC, sys.executable, "-m", "mrmpi.matmul", *OPERANDS, "-o", RESULT, *options]
    timing.compare([*ours, *REPORT], rivals, OPERANDS, repeats, *pause)


def scalapack(side: int, target: float | None) -> list[Rival]:
    mpirun = shutil.which("mpirun.openmpi")
    if not (mpirun and find_library("scalapack-openmpi")):
        print("  (no ScaLAPACK: install Debian's libscalapack-openmpi-dev and libopenblas0)")
        return []
    settings = ["OPENBLAS_NUM_THREADS=1", "MPI4PY_MPIABI=openmpi"]
    if "avx512f" in Path("/proc/cpuinfo").read_text():
        settings.append("OPENBLAS_CORETYPE=SkylakeX")  # Debian's build may predate the processor.
    launch = ["env", *settings, mpirun, "--allow-run-as-root", "--oversubscribe", "-n", str(CORES)]
    return [Rival("ScaLAPACK, in memory", [*launch, *peer("scalapack", side)], target)]


def float64(
    side: int, allowance: float, lead: float | None, options: list[str], repeats: int
) -> None:
    generate(side)
    rivals = [
        Rival("BLAS, in memory", peer("blas", *OPERANDS), 1 / allowance),
        Rival("NumPy", peer("numpy", *OPERANDS, RESULT), lead),
        Rival("Dask", peer("dask", *OPERANDS, RESULT), lead),
        *scalapack(side, lead),
    ]
    compare(rivals, options, repeats)


def strassen(repeats: int) -> None:
    generate(16384)
    plain = Rival("no Strassen", [*MRMPI, "matmul", *OPERANDS, "-o", RESULT, *REPORT], 1.1)
    compare([Rival("BLAS, in memory", peer("blas", *OPERANDS), 1), plain], ["--strassen"], repeats)


def min_plus(dtype: str, target: float, repeats: int) -> None:
    generate(8192, "--dtype", dtype)
    rivals = []
    if python := os.environ.get("TROPICAL_PYTHON"):
        command = [python, *peer("tropical_gemm", *OPERANDS)[1:]]
        rivals.append(Rival("tropical-gemm, in memory", command, target))
    else:
        print("  (no tropical-gemm: install it for Python 3.12, and name that in TROPICAL_PYTHON)")
    compare(rivals, ["--semiring", "min-plus"], repeats)


def against_flint(name: str, size: int, target: float, options: list[str], repeats: int) -> None:
    work = (FLINT_SIDE / 16384) ** 3
    rivals = [Rival(f"FLINT, side {FLINT_SIDE}", peer(name, FLINT_SIDE, size), target, work)]
    if size.bit_count() == 1:  # Other moduli take no steps.
        plain = peer("without_strassen", *OPERANDS, "-o", RESULT, *options, *REPORT)
        rivals.append(Rival("no Strassen", [*MPIEXEC, *plain], 1.1))
    compare(rivals, options, repeats)


def residues(modulus: int, target: float, repeats: int) -> None:
    generate(16384, "--dtype", "uint32", "--range", "0", str(modulus - 1))
    against_flint("flint", modulus, target, ["--semiring", f"mod:{modulus}"], repeats)


def integers(repeats: int) -> None:
    """Their sums pass what float64 holds."""
    generate(16384, "--dtype", "int64", "--range", str(-(2**23)), str(2**23))
    against_flint("flint_integers", 2**23, 10, [], repeats)


def start_up(options: list[str], repeats: int) -> None:
    generate(64)
    if options:
        os.environ["XDG_CACHE_HOME"] = os.devnull  # No kernel can be kept there.
    imports = [*MPIEXEC, sys.executable, "-c", "import mpi4py.MPI, numpy, h5py"]
    compare([Rival("importing the libraries", imports, 1 / 1.5)], options, 10 * repeats, 0)


CASES: dict[str, Callable[[int], None]] = {
    "start-up": partial(start_up, []),
    "start-up-compiling": partial(start_up, ["--semiring", "min-plus"]),
    "float64-8192": partial(float64, 8192, 1.3, None, []),
    "float64-16384": partial(float64, 16384, 1.15, 1, ["--memory", "1GiB"]),
    "strassen-16384": strassen,
    "min-plus-8192": partial(min_plus, "float64", 10),
    "min-plus-float32-8192": partial(min_plus, "float32", 2.5),
    "mod-2^32-16384": partial(residues, 2**32, 10),
    "mod-prime-16384": partial(residues, 2**31 - 1, 3),
    "int64-16384": integers,
}
