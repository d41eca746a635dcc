"""What the probes mean: a line for each subject, and a remedy for each problem."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from mrmpi.doctor.probes import Launch, Rank
from mrmpi.engine.scratch import IN_MEMORY_FILE_SYSTEMS
from mrmpi.sizes import format_bytes

_SHARED = "nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "panfs"
_NARROW_KERNELS = {"katmai", "prescott", "core2", "nehalem", "sandybridge"}
_KERNELS_BELOW = {"avx2": _NARROW_KERNELS, "avx512f": {*_NARROW_KERNELS, "haswell", "zen"}}
_NOTICEABLE = 0.05  # of the traffic


class Fact(NamedTuple):
    subject: str
    text: str


class Problem(NamedTuple):
    problem: str
    remedy: str


Findings = Iterator[Fact | Problem]


def findings(launch: Launch, ranks: Sequence[Rank]) -> Findings:
    hosts = defaultdict[str, list[Rank]](list)
    for rank in ranks:
        hosts[rank.host].append(rank)
    yield from _of_launch(launch)
    yield Fact(
        "ranks", f"{len(ranks)} on {_listed(hosts)}, {_span(map(len, hosts.values()))} a host"
    )
    yield from _of_cores(ranks)
    yield from _of_blas(ranks)
    yield from _of_memory(hosts.values())
    yield from _of_disks(ranks)
    yield from _of_network(list(hosts.values()))
    yield Fact("to plan", f"--cluster {_cluster(list(hosts.values()))}")


def _of_launch(launch: Launch) -> Findings:
    library, launcher, made_for, plugin = launch
    if isinstance(library, str):
        yield Problem(*library.rsplit("; ", 1))
        return
    yield Fact("MPI", f"{library.vendor} {library.version}")
    family = "Open MPI" if library.vendor == "Open MPI" else "MPICH"
    if made_for not in (None, family):
        yield Fact("launcher", f"{launcher}, of {made_for}")
        yield Problem(
            f"{launcher} belongs to {made_for}, but mpi4py loads {library.vendor}",
            "put that library's mpiexec first on the PATH, or name another in MPI4PY_LIBMPI",
        )
    elif launcher:
        is_known = made_for or launcher in ("srun", "mpiexec")
        yield Fact("launcher", f"{launcher}, {'which matches' if is_known else 'of unknown make'}")
    elif plugin is None:
        yield Problem("there is no mpiexec", "load your MPI module, or install the mpich extra")
    if plugin:
        yield Fact("srun", f"needs --mpi={plugin}")
    elif plugin is not None:
        yield Problem(
            f"srun offers no --mpi={' or '.join(library.srun_plugins)} for {library.vendor}",
            "load the MPI that the site built for SLURM, or start the ranks with -n",
        )


def _of_cores(ranks: Sequence[Rank]) -> Findings:
    sharers = Counter((rank.host, rank.cores) for rank in ranks)
    is_bound = max(sharers.values()) == 1 < len(ranks)
    cores = _span(len(rank.cores) for rank in ranks)
    yield Fact("binding", f"each rank {'is bound to' if is_bound else 'may use'} {cores} cores")
    if crowded := [rank for rank in ranks if rank.own_cores < 1]:
        yield Problem(
            f"a rank has only {crowded[0].own_cores:.2g} of a core on {_hosts(crowded)}",
            "start fewer ranks on a host, or unbind them with --bind-to none or --cpu-bind=none",
        )
    if greedy := [rank for rank in ranks if rank.threads > max(1, rank.own_cores)]:
        yield Problem(
            f"a rank runs {greedy[0].threads} threads on fewer cores, on {_hosts(greedy)}",
            "unset OMP_NUM_THREADS, OPENBLAS_NUM_THREADS and MKL_NUM_THREADS",
        )


def _of_blas(ranks: Sequence[Rank]) -> Findings:
    yield Fact(
        "BLAS",
        f"{_listed(r.blas for r in ranks)}, kernel {_listed(r.kernel for r in ranks)}, "
        f"{_span(r.threads for r in ranks)} threads, "
        f"{_span(round(r.gflops, 1) for r in ranks)} Gflop/s a rank",
    )
    if slow := [r for r in ranks if r.kernel.lower() in _KERNELS_BELOW.get(r.widest_vectors, ())]:
        yield Problem(
            f"the {slow[0].kernel} kernel does not use {slow[0].widest_vectors} on {_hosts(slow)}",
            "unset OPENBLAS_CORETYPE" if slow[0].forced_kernel else "install a newer SciPy",
        )


def _of_memory(hosts: Iterable[Sequence[Rank]]) -> Findings:
    tightest = min(hosts, key=lambda ranks: ranks[0].host_bytes / len(ranks))
    rank, share = tightest[0], tightest[0].host_bytes // len(tightest)
    yield Fact("memory", f"{format_bytes(rank.memory_bytes)} a rank, of {format_bytes(share)}")
    if rank.memory_bytes > share:
        yield Problem(
            f"the ranks on {rank.host} may take more than its {format_bytes(rank.host_bytes)}",
            "lower --memory, or ask SLURM for more",
        )


def _of_disks(ranks: Sequence[Rank]) -> Findings:
    rank = min(ranks, key=lambda rank: rank.scratch_bytes)
    free = format_bytes(rank.scratch_bytes)
    yield Fact("scratch", f"{rank.scratch} ({rank.scratch_kind}), {free} free")
    remedy = "give --scratch a folder on a large disk of each host's own"
    for kinds, fault in (
        (IN_MEMORY_FILE_SYSTEMS, "is in memory"),
        (_SHARED, "is across the network"),
    ):
        if unfit := [r for r in ranks if r.scratch_kind.startswith(kinds)]:
            yield Problem(f"the scratch folder {fault} on {_hosts(unfit)}", remedy)
    if rank.scratch_bytes < rank.memory_bytes:
        yield Problem(f"the scratch folder has only {free} free on {rank.host}", remedy)
    if blind := [rank for rank in ranks if not rank.sees_folder]:
        yield Problem(
            f"the working folder is another one on {_hosts(blind)} than on {ranks[0].host}",
            "keep inputs, outputs and checkpoints on a shared file system",
        )


def _of_network(hosts: Sequence[Sequence[Rank]]) -> Findings:
    rate = _network_rate(hosts)
    if len(hosts) == 1:
        inside = f"{rate / 1e9:.1f} GB/s inside one host"
        yield Fact("all-to-all", inside if rate else "needs several ranks: try -n or srun")
        return
    sent = sum((Counter(ranks[0].sent) for ranks in hosts), Counter[str]())
    del sent["lo"]
    used = {
        n: size / sent.total()
        for n, size in sent.most_common()
        if size > _NOTICEABLE * sent.total()
    }
    # Less than a tenth of a second's worth, so the data went round the kernel's counters.
    if sent.total() < rate * len(hosts) / 10:
        used = {}
    carriers = ", ".join(f"{name} ({share:.0%})" for name, share in used.items())
    yield Fact("all-to-all", f"{rate * 8e-9:.2f} Gbit/s from a host, over {carriers or 'RDMA'}")
    speeds = hosts[0][0].speeds
    fastest = [name for name, speed in speeds.items() if speed == max(speeds.values())]
    choice = fastest[0] if len(fastest) == 1 else f"with the fastest of {', '.join(fastest)}"
    if len(used) > 1:
        yield Problem("MPI spreads the shuffle over several networks", f"pass --network {choice}")
    elif used.keys() & speeds.keys() and not used.keys() & fastest:
        yield Problem("the shuffle is not on the fastest network", f"pass --network {choice}")


def _network_rate(hosts: Sequence[Sequence[Rank]]) -> float:
    return min(sum(rank.shuffle_rate for rank in ranks) for ranks in hosts)


def _cluster(hosts: Sequence[Sequence[Rank]]) -> str:
    ranks = [rank for some in hosts for rank in some]
    parts = [f"nodes={len(hosts)}", f"gflops={min(rank.gflops for rank in ranks):.3g}"]
    if len(hosts) > 1:
        parts.append(f"network={max(1, _network_rate(hosts) * 8e-6):.0f}Mbit")
    if disk := sum(rank.disk_rate for rank in ranks):
        parts.append(f"disk={max(1, disk / 1e6):.0f}MB")
    return ",".join(parts)


def _hosts(ranks: Iterable[Rank]) -> str:
    return _listed(rank.host for rank in ranks)


def _listed(names: Iterable[str]) -> str:
    first, *others = dict.fromkeys(names)
    return " and ".join([first, f"{len(others)} more"] if len(others) > 1 else [first, *others])


def _span(numbers: Iterable[float]) -> str:
    ordered = sorted(set(numbers))
    return f"{ordered[0]:g}" + f" to {ordered[-1]:g}" * (len(ordered) > 1)
