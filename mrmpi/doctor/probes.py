"""What each rank can see and measure."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
from threadpoolctl import threadpool_info

from mrmpi.engine import host, launcher, mpi
from mrmpi.engine.network import interfaces
from mrmpi.engine.scratch import get_file_system_type
from mrmpi.engine.worker import Worker
from mrmpi.errors import LaunchError
from mrmpi.io.disk import flush
from mrmpi.kernels.blas import blas_product
from mrmpi.slurm import allocation

_OF_MPIEXEC = {"OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS"}
_SECONDS, _MOST_BYTES, _SIDE = 0.5, 32 << 20, 768


class Launch(NamedTuple):
    library: mpi.Library | str  # or why there is none
    launcher: str | None
    made_for: str | None  # the family of MPI, unless the ranks have joined one world already
    srun_plugin: str | None  # "" if none suits


class Rank(NamedTuple):
    host: str
    cores: frozenset[int]
    own_cores: float
    threads: int
    blas: str
    kernel: str
    forced_kernel: bool
    widest_vectors: str
    memory_bytes: int
    host_bytes: int  # what its ranks may take together
    scratch: Path
    scratch_kind: str
    scratch_bytes: int
    sees_folder: bool
    speeds: dict[str, int]  # of each interface in Mbit/s, or 0
    sent: dict[str, int]  # bytes that the host's interfaces carried of the shuffle
    gflops: float
    shuffle_rate: float  # bytes a second, from this rank to the other hosts, or else ranks
    disk_rate: float  # its host's, while all hosts write


def launch(mpiexec: str | None) -> Launch:
    try:
        library = mpi.library()
    except LaunchError as error:
        return Launch(str(error), mpiexec, None, None)
    if launcher.launched_rank() is not None:
        is_srun = launcher.srun_tasks() and not any(name in os.environ for name in _OF_MPIEXEC)
        return Launch(library, "srun" if is_srun else "mpiexec", None, None)
    family = plugin = None
    with suppress(OSError, subprocess.TimeoutExpired):
        if mpiexec:
            said = subprocess.run([mpiexec, "--version"], capture_output=True, timeout=20).stdout
            found = re.search(rb"(Open ?MPI|OpenRTE)|HYDRA|Intel", said)
            family = found and ("Open MPI" if found[1] else "MPICH")
    with suppress(LaunchError):
        if allocation.is_allocated():
            plugin = allocation.fitting_plugin() or ""
    return Launch(library, mpiexec, family, plugin)


def ranks(threads: int, worker: Worker) -> list[Rank]:
    """Collective. Only rank 0 gets them all."""
    limits, scratch = worker.budget.limits, worker.scratch or Path(tempfile.gettempdir())
    gflops = _gflops(worker)
    pools: list[dict[str, Any]] = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    blas = max(pools, key=lambda pool: "scipy.libs" in pool["filepath"], default={})
    flags = Path("/proc/cpuinfo").read_text().split()
    sees_folder, disk_rate = _disk(worker)
    shuffle_rate, sent = _shuffle(worker)
    links = psutil.net_if_stats()
    mine = Rank(
        *worker.seats[worker.rank],
        own_cores=host.cores_per_rank(worker.seats, worker.rank),
        threads=threads,
        blas=f"{blas.get('internal_api', 'unknown')} {blas.get('version', '')}",
        kernel=blas.get("architecture") or "unknown",
        forced_kernel="OPENBLAS_CORETYPE" in os.environ,
        widest_vectors=next((name for name in ("avx512f", "avx2") if name in flags), ""),
        memory_bytes=limits.fixed_bytes + limits.pool_bytes,
        host_bytes=host.allowed_memory(host.neighbours(worker.seats, worker.rank)),
        scratch=scratch,
        scratch_kind=get_file_system_type(scratch),
        scratch_bytes=shutil.disk_usage(scratch).free,
        sees_folder=sees_folder,
        speeds={name: links[name].speed for name in interfaces() if name != "lo"},
        sent=sent,
        gflops=gflops,
        shuffle_rate=shuffle_rate,
        disk_rate=disk_rate,
    )
    return worker.gather(mine, to=[0])


def _gflops(worker: Worker) -> float:
    c, a = np.zeros((_SIDE, _SIDE)), np.ones((_SIDE, _SIDE // 2))
    b = a.T.copy()
    blas_product(c, a, b)
    worker.gather(None)
    began, products = time.monotonic(), 0
    while (seconds := time.monotonic() - began) < _SECONDS or not products:
        blas_product(c, a, b)
        products += 1
    return products * _SIDE**3 / seconds / 1e9


def _shuffle(worker: Worker) -> tuple[float, dict[str, int]]:
    peers = worker.size - len(worker.hosts.ranks[worker.hosts.here]) or worker.size - 1
    share = np.ones(min(_MOST_BYTES, worker.budget.limits.pool_bytes // 2) // worker.size, np.uint8)
    if not peers:
        return 0, {}
    worker.gather(share[: 1 << 16])  # MPI connects on first use.
    before, began, times = host.load()[3], time.monotonic(), 0
    while not times or worker.on_first_rank(lambda: time.monotonic() - began < _SECONDS):
        worker.gather(share)
        times += 1
    rate = times * peers * share.nbytes / (time.monotonic() - began)
    after = host.load()[3]
    return rate, {name: after[name][0] - before[name][0] for name in after.keys() & before}


def _disk(worker: Worker) -> tuple[bool, float]:
    """Whether this host sees what rank 0 makes in the working folder, and how fast it writes."""
    with ExitStack() as stack:

        def make() -> str | None:
            with suppress(OSError):
                return stack.enter_context(tempfile.TemporaryDirectory(prefix=".mrmpi-", dir="."))
            return None

        folder, rate = worker.on_first_rank(make), 0.0
        seen = folder is None or os.path.isdir(folder)
        if folder and seen and worker.hosts.is_first:
            path, began = Path(folder, str(worker.rank)), time.monotonic()
            with suppress(OSError):
                path.write_bytes(os.urandom(1 << 20) * (_MOST_BYTES >> 20))
                flush(path)
                rate = _MOST_BYTES / (time.monotonic() - began)
        worker.gather(None)
    return seen, rate
