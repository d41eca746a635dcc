"""This rank's share of its host's cores and memory."""

import ctypes
import gc
import os
import resource
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from mrmpi.engine import launcher

_THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")
_CGROUPS = Path("/sys/fs/cgroup")
_MIB = 1 << 20
_YOUNG_OBJECTS = 50_000


class Seat(NamedTuple):
    """Where a rank runs."""

    host: str
    cores: frozenset[int]


def this_seat() -> Seat:
    bound = hasattr(os, "sched_getaffinity")
    cores = os.sched_getaffinity(0) if bound else range(os.cpu_count() or 1)
    return Seat(os.uname().nodename, frozenset(cores))


def neighbours(seats: Sequence[Seat], rank: int) -> int:
    """The ranks on this host, counting those that the launcher started outside this job."""
    return max(sum(seat.host == seats[rank].host for seat in seats), launcher.ranks_on_this_host())


def cores_per_rank(seats: Sequence[Seat], rank: int) -> float:
    """The cores that this rank has to itself; below 1 when there are more ranks than cores."""
    host, cores = seats[rank]
    on_host = neighbours(seats, rank)
    rivals = on_host - sum(seat.host == host and not seat.cores & cores for seat in seats)
    quotas = [*_cgroup_cores(), launcher.number("SLURM_CPUS_ON_NODE")]
    shares = [quota / on_host for quota in quotas if quota]
    return min(len(cores) / rivals, launcher.number("SLURM_CPUS_PER_TASK") or len(cores), *shares)


def chosen_threads() -> int | None:
    """The thread count that the user set, which is always kept."""
    return launcher.number(*_THREAD_VARIABLES) or None


@contextmanager
def threads_at_import(threads: int) -> Iterator[None]:
    """Limit the thread pools of libraries that are imported meanwhile."""
    if chosen_threads():
        yield
        return
    os.environ["OMP_NUM_THREADS"] = str(threads)
    try:
        yield
    finally:
        os.environ.pop("OMP_NUM_THREADS", None)


@contextmanager
def limit_threads(threads: int) -> Iterator[None]:
    """Limit BLAS, OpenMP and numba, whether they are imported already or later."""
    from threadpoolctl import ThreadpoolController

    numba_unset = "numba" not in sys.modules and "NUMBA_NUM_THREADS" not in os.environ
    if numba_unset:
        os.environ["NUMBA_NUM_THREADS"] = str(threads)
    try:
        if chosen_threads():
            yield
        else:
            with ThreadpoolController().limit(limits=threads), threads_at_import(threads):
                yield
    finally:
        # Once numba has read the variable, it refuses to see it change.
        if numba_unset and "numba" not in sys.modules:
            os.environ.pop("NUMBA_NUM_THREADS", None)


@contextmanager
def patient_collector() -> Iterator[None]:
    """Let a batch of records die young. By default, Python would walk the heap for every few."""
    young, *older = before = gc.get_threshold()
    gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)
    try:
        yield
    finally:
        gc.set_threshold(*before)


def allowed_memory(ranks_on_host: int, *, free: bool = False) -> int:
    """What the machine has, or has `free`, unless its cgroup or SLURM allows less."""
    import psutil

    machine = psutil.virtual_memory()
    allowed = [machine.available if free else machine.total]
    allowed += _cgroup_numbers("memory", "memory.max", "memory.limit_in_bytes")
    allowed += launcher.slurm_memory(ranks_on_host)
    return int(min(allowed))


def default_memory(ranks_on_host: int) -> int:
    """A safe share for one rank."""
    import psutil

    # Half of a quiet machine is the same on every run, and so is the plan that follows from it.
    safe = min(psutil.virtual_memory().total / 2, 0.8 * allowed_memory(ranks_on_host, free=True))
    return int(safe / ranks_on_host) // _MIB * _MIB


def peak_memory() -> int:
    """This process's largest resident size so far, in bytes."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's getrusage would count the launcher's size before exec.
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10


def resident_memory() -> int:
    """This process's resident size now, in bytes; 0 where that cannot be read."""
    if sys.platform != "linux":
        return 0
    with open("/proc/self/statm", "rb", buffering=0) as file:
        return int(file.read(100).split()[1]) * resource.getpagesize()


def load() -> tuple[int, list[int], int, dict[str, tuple[int, int]]]:
    """The host's cores; its ticks so far (in all, idle, waiting for a disk); the bytes of memory
    that it uses; and the bytes that each interface has sent and received. psutil is slow to load.
    """
    processor, memory, network = (
        Path("/proc", name).read_text().splitlines() for name in ("stat", "meminfo", "net/dev")
    )
    ticks = list(map(int, processor[0].split()[1:9]))
    total, _, available = (int(line.split()[1]) << 10 for line in memory[:3])
    fields = (line.replace(":", " ").split() for line in network[2:])
    interfaces = {name: (int(counts[8]), int(counts[0])) for name, *counts in fields}
    return os.cpu_count() or 1, [sum(ticks), *ticks[3:5]], total - available, interfaces


def release_free_memory() -> None:
    """glibc keeps freed blocks resident, in case the same thread wants them again."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _cgroup_cores() -> list[float]:
    quotas = _cgroup_numbers("cpu", "cpu.max", "cpu.cfs_quota_us")
    return [quota / 100_000 for quota in quotas]  # microseconds in each default period


def _cgroup_numbers(controller: str, version_2: str, version_1: str) -> Iterator[int]:
    """One limit, from each of this process's cgroups and their parents that sets it."""
    membership = Path("/proc/self/cgroup")
    for line in membership.read_text().splitlines() if membership.exists() else []:
        _, controllers, group = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        inside = Path(group.lstrip("/"))
        for folder in inside, *inside.parents:
            limit = _CGROUPS / controllers / folder / (version_1 if controllers else version_2)
            if os.access(limit, os.R_OK) and (value := limit.read_text().split()[0]).isdecimal():
                yield int(value)
