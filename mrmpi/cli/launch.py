"""`-n N`: how to run this same command on N ranks."""

import os
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from mrmpi.engine import host, launcher
from mrmpi.engine.memory import LIBRARY_BYTES, MIN_BUFFER_BYTES, Limits
from mrmpi.errors import BudgetError, LaunchError
from mrmpi.interpreter import build_command
from mrmpi.sizes import format_bytes

# For MPICH, and for Open MPI 4 and 5. Unbound ranks can use spare cores.
_SETTINGS = {
    "MPIR_CVAR_SUPPRESS_ABORT_MESSAGE": "1",  # A rank says why before it aborts.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_orte_execute_quiet": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",  # Its exit status says how a rank died.
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
}
# With one of these, mpiexec may spread the ranks over several hosts.
_HOST_LIST_VARIABLES = (
    *("HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE", "PBS_NODEFILE", "LSB_MCPU_HOSTS", "PE_HOSTFILE"),
    *("OMPI_MCA_orte_default_hostfile", "PRTE_MCA_prte_default_hostfile"),
)


def check_memory(rank_count: int, memory_bytes: int | None) -> None:
    """Raise `BudgetError` if `rank_count` ranks cannot all have the minimum budget on this host."""
    if memory_bytes is not None:
        Limits.of_memory(memory_bytes)
    node_count = launcher.number("SLURM_JOB_NUM_NODES") if "SLURM_JOBID" in os.environ else 1
    if (node_count or 1) > 1 or any(name in os.environ for name in _HOST_LIST_VARIABLES):
        return
    minimum_bytes = LIBRARY_BYTES + MIN_BUFFER_BYTES
    allowed_share = host.allowed_memory(rank_count) // rank_count
    share = host.default_memory(rank_count) if memory_bytes is None else allowed_share
    if share >= minimum_bytes:
        return
    minimum = f"{minimum_bytes >> 20}MiB"
    max_rank_count = share * rank_count // minimum_bytes
    remedy = f"use at most -n {max_rank_count}" if max_rank_count else "make more memory available"
    if allowed_share >= minimum_bytes:
        remedy += f", or pass --memory {minimum}"
    raise BudgetError(
        f"-n {rank_count} leaves each rank {format_bytes(share)} of this host's memory, "
        f"but the minimum is {minimum}; {remedy}"
    )


def find_mpiexec() -> str | None:
    # The mpich wheel puts its launcher beside Python, whether or not that is on the PATH.
    folders = [str(Path(sys.executable).parent), *os.get_exec_path()]
    return shutil.which("mpiexec", path=os.pathsep.join(folders))


def launch_line(ranks: int, arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """A command and its environment. One rank needs no launcher."""
    command = build_command(*arguments)
    if ranks == 1:
        return command, dict(os.environ)
    if (mpiexec := find_mpiexec()) is None:
        raise LaunchError(
            "-n needs mpiexec, which is not on the PATH; load your cluster's MPI module, "
            "or install the mpich extra"
        )
    return [mpiexec, "-n", str(ranks), *command], _SETTINGS | dict(os.environ)
