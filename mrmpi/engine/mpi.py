"""The transport over MPI, and the choice of transport for this process."""

import atexit
import os
import sys
import time
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mrmpi.engine import failure, launcher, membership
from mrmpi.engine.network import interface_on, pinning
from mrmpi.engine.signals import enable_crash_traceback
from mrmpi.engine.transport import ThreadTransport, Transport
from mrmpi.engine.watchdog import start_watchdog, stop_watchdog
from mrmpi.errors import LaunchError, OutputError
from mrmpi.io.disk import Extent, opened
from mrmpi.kernels.arrays import Array, cuts

_MOST_BYTES = 1 << 30  # Before MPI 4, a count has 32 bits.
_LONGEST_NAME = 200
_has_inherited_mpi = False  # true in the forked child of a process that has started MPI


class Library(NamedTuple):
    vendor: str
    version: str

    @property
    def srun_plugins(self) -> tuple[str, ...]:
        """The values of `srun --mpi` that it can start under, with the surest first."""
        if self.vendor == "Open MPI":
            return "pmix", "pmi2"
        return ("cray_shasta", "pmi2") if "CRAY_MPICH_VERSION" in os.environ else ("pmi2", "pmix")


def library() -> Library:
    """The MPI that this process has or would load. Asking does not start it."""
    if "mpi4py.MPI" not in sys.modules:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)
    vendor, version = _load_mpi().get_vendor()
    return Library(vendor, ".".join(map(str, version)))


def connect(comm: Any = None, network: str | None = None) -> Transport:
    """Collective. Join `comm`, or by default every rank that was launched with this one."""
    if _has_inherited_mpi or (launcher.is_alone() and not _is_started()):
        launcher.hide_launcher_variables()
        return ThreadTransport.connect(1)[0]
    mpi = _start(network)
    launched = launcher.launched_size() or 1
    # Some launchers give a process its rank, but not the number of processes.
    if mpi.COMM_WORLD.size == 1 and (launched > 1 or launcher.launched_rank()):
        error = LaunchError(
            f"{launched if launched > 1 else 'several'} processes were launched, but each is "
            f"alone in its MPI world: use srun --mpi={library().srun_plugins[0]}, "
            f"or {library().vendor}'s own mpiexec"
        )
        if launched > 1:  # Otherwise rank 0 does not know.
            failure.mark_shared(error, launcher.launched_rank() or 0)
        launcher.let_first_rank_speak()
        raise error
    _set_up_rank_process()
    if comm is None:
        membership.announce_context(mpi.COMM_WORLD)
    return MpiTransport(mpi.COMM_WORLD if comm is None else comm)


@cache
def _set_up_rank_process() -> None:
    """Runs once, after MPI_Init."""
    mpi = _load_mpi()
    launcher.hide_launcher_variables()
    start_watchdog(mpi.COMM_WORLD.rank)
    atexit.register(_shut_down_rank_process)
    # MPI_Finalize deletes the attributes of COMM_SELF first, and a script may call it itself.
    key = mpi.Comm.Create_keyval(delete_fn=lambda *_: _shut_down_rank_process())
    mpi.COMM_SELF.Set_attr(key, True)
    os.register_at_fork(after_in_child=_mark_mpi_inherited)


def _shut_down_rank_process() -> None:
    membership.announce_exit()
    stop_watchdog()


def _mark_mpi_inherited() -> None:
    global _has_inherited_mpi
    _has_inherited_mpi = True


def _start(network: str | None) -> Any:
    enable_crash_traceback()
    try:
        if network and not _is_started():
            os.environ.pop("OMPI_MCA_btl_tcp_if_exclude", None)  # Open MPI refuses to have both.
            os.environ.update(pinning(interface_on(network)))
        mpi = _load_mpi()
    except LaunchError:
        atexit.register(launcher.end_the_others)
        launcher.let_first_rank_speak()
        raise
    if not mpi.Is_initialized():
        mpi.Init_thread()
    return mpi


def check_pinned(network: str, hosts: int) -> None:
    if hosts > 1 and not pinning(interface_on(network)).items() <= os.environ.items():
        raise LaunchError(
            f"MPI had already started, so it cannot be pinned to {network}; "
            "open the context before importing mpi4py.MPI, or use mrmpi run --network"
        )


def _is_started() -> bool:
    return "mpi4py.MPI" in sys.modules and bool(_load_mpi().Is_initialized())


def _load_mpi() -> Any:
    if "mpi4py.MPI" in sys.modules:
        return sys.modules["mpi4py.MPI"]
    # On loading, UCX would install its own handlers for SIGHUP and for the fatal signals.
    defaults = {"UCX_DEBUG_SIGNO": "0", "UCX_ERROR_SIGNALS": ""}
    if Path(sys.prefix, "lib/mpich").is_dir():  # mpi4py prefers the mpich wheel to any other MPI.
        if "PMIX_RANK" in os.environ and "PMI_RANK" not in os.environ:  # It cannot join this job.
            defaults["MPI4PY_MPIABI"] = "openmpi"
        elif launcher.srun_tasks():  # Its default, UCX, sometimes fails to start under srun.
            os.environ.setdefault("MPIR_CVAR_CH4_NETMOD", "ofi")
    added = {name: value for name, value in defaults.items() if name not in os.environ}
    os.environ.update(added)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise LaunchError(
            f"no MPI library could be loaded ({str(error).splitlines()[0]}); "
            "load your cluster's MPI module, or install the mpich extra"
            + " and use srun --mpi=pmi2"
            * bool(launcher.srun_tasks())
        ) from None
    finally:
        for name in added:  # A child process may use another MPI.
            del os.environ[name]
    return MPI


class MpiTransport:
    def __init__(self, comm: Any) -> None:
        self._mpi = _load_mpi()
        self._comm = comm.Dup()  # Our collectives must not meet the user's.
        self.rank: int = comm.rank
        self.size: int = comm.size

    def alltoallv(
        self, send: Array, sent: Array | None, receive: Array, received: Array | None
    ) -> Callable[[], bool]:
        def message(buffer: Array, counts: Array) -> list[Any]:
            return [buffer, (counts.tolist(), (np.cumsum(counts) - counts).tolist()), byte]

        byte = self._mpi.BYTE
        # Kept here so that MPI's buffers outlive an exchange that is given up.
        if sent is None or received is None:  # MPI can then take log P steps, instead of P.
            self._request = self._comm.Ialltoall([send, byte], [receive, byte])
        else:
            self._request = self._comm.Ialltoallv(message(send, sent), message(receive, received))
        poll: Callable[[], bool] = self._request.Test
        return poll

    def write_shared(self, path: Path, extents: Iterable[Extent]) -> None:
        # MPI-IO knows which file systems, such as NFS, need locks around neighbouring writes.
        try:
            with opened(path.parent, os.O_RDONLY) as folder:
                # Open MPI aborts on a long name, and ROMIO reads a file system's before a colon.
                is_awkward = len(bytes(path)) > _LONGEST_NAME or ":" in str(path)
                name = f"/proc/self/fd/{folder}/{path.name}" if is_awkward else str(path)
                file = self._mpi.File.Open(self._mpi.COMM_SELF, name, self._mpi.MODE_RDWR)
                try:
                    if not all(self._write_at(file, *extent) for extent in extents):
                        raise OutputError(f"cannot write all of {path}: is the disk full?")
                finally:
                    file.Close()
        except self._mpi.Exception as error:
            raise OutputError(f"cannot write {path}: {str(error).splitlines()[0]}") from None

    def _write_at(self, file: Any, offset: int, data: memoryview) -> bool:
        status = self._mpi.Status()
        for part in cuts(len(data), _MOST_BYTES):
            file.Write_at(offset + part.start, [data[part], self._mpi.BYTE], status)
            if status.Get_count(self._mpi.BYTE) != len(data[part]):
                return False
        return True

    def close(self) -> None:
        if not self._mpi.Is_finalized():
            self._comm.Free()

    def abort(self) -> None:
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(0.3)  # The launcher drops output that it has not yet passed on.
        stop_watchdog()
        self._comm.Abort(1)
