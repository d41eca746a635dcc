"""What mpirun, mpiexec or srun tells a process through its environment."""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from mrmpi.engine.environment import hide_variables
from mrmpi.engine.scratch import is_writable_disk
from mrmpi.sizes import parse_bytes

_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "PALS_RANKID", "ALPS_APP_PE")
# Given the first three, mpiexec would try to start a step of its own.
_OF_THE_STEP = re.compile(r"SLURM_(JOBID|(JOB_)?NODELIST|TASKS_PER_NODE|STEP|PROCID)|PMIX?_")
# With these, a child process would try to join this rank's MPI world. Tuning parameters stay.
_LAUNCHER_VARIABLES = re.compile(
    rf"{_OF_THE_STEP.pattern}|HYDI_|MPI_LOCAL|MV2_COMM_WORLD_|PALS_|ALPS_APP_PE|PRTE_LAUNCHED"
    r"|OMPI_(COMM_WORLD_|WORLD_|UNIVERSE_|APP_CTX_|NUM_APP_|FIRST_RANKS|ARGV|COMMAND|FILE_LOCATION)"
    r"|OMPI_MCA_(ess|orte_|pmix|initial_wdir|num_procs|mpi_oversubscribe|shmem_RUNTIME_)"
)
_FIRST_SPECIAL_STEP = 0xFFFFFFF0  # SLURM's ids for the batch script and the interactive shell


def number(*names: str) -> int | None:
    """The first of these environment variables that holds a whole number."""
    values = (os.environ.get(name, "") for name in names)
    return next((int(value) for value in values if value.isdecimal()), None)


def launched_size() -> int | None:
    """How many processes a launcher started together with this one, if one did and says so."""
    return number(*_SIZE_VARIABLES) or srun_tasks()


def launched_rank() -> int | None:
    """This process's rank, or None if no launcher started it."""
    rank = number(*_RANK_VARIABLES)
    if rank is None and launched_size():
        return number("SLURM_PROCID") or 0
    return rank


def ranks_on_this_host() -> int:
    return number("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS") or 1


def is_alone() -> bool:
    """Whether there is no need for MPI. A step of one task may have no means to start it."""
    return launched_rank() is None or launched_size() == srun_tasks() == 1


def leave_lone_step() -> None:
    """Let a step of one task, such as the shell of `srun --pty`, launch ranks on its own node."""
    if srun_tasks() == launched_size() == 1:
        for name in list(filter(_OF_THE_STEP.match, os.environ)):
            del os.environ[name]


def hide_launcher_variables() -> None:
    """Make child processes independent of the launcher. MPI_Init needs the variables first."""
    if launched_rank() is not None:
        hide_variables(_LAUNCHER_VARIABLES)


def is_hydra() -> bool:
    """Whether MPICH's mpiexec started this process."""
    return "MPI_LOCALNRANKS" in os.environ


def build_cancel_command() -> list[str]:
    """Return the command that kills the srun step of this rank, or [] outside such a step."""
    if srun_tasks() and (job := number("SLURM_JOB_ID")) and "SLURM_CONF" in os.environ:
        # Without --ctld, scancel signals the nodes itself, and may be killed before the last one.
        return ["scancel", "--ctld", "--signal=KILL", f"{job}.{number('SLURM_STEP_ID')}"]
    return []


def let_first_rank_speak() -> None:
    """Before failing without MPI: a launcher may end rank 0 as soon as any rank fails."""
    if launched_rank():
        time.sleep(1)


def end_the_others() -> None:
    """For a rank that cannot start MPI. The others would wait for it there for ever."""
    time.sleep(0.3)  # The launcher drops output that it has not yet passed on.
    if is_hydra():  # MPICH's mpiexec heeds only a death by a signal.
        os.kill(os.getpid(), signal.SIGKILL)
    elif command := build_cancel_command():
        with suppress(OSError):
            subprocess.run(command)


def slurm_memory(ranks_on_host: int) -> list[int]:
    """The limits that SLURM sets on this host's ranks together, in bytes."""
    given = {scope: number(f"SLURM_MEM_PER_{scope}") for scope in ("NODE", "CPU")}
    limits = {scope: megabytes << 20 for scope, megabytes in given.items() if megabytes}
    # Outside a batch job srun sets neither. One rank asks, since all take the least limit.
    on_node = number("SLURM_CPUS_ON_NODE")
    if not limits and on_node and "SLURM_CONF" in os.environ and not launched_rank():
        with suppress(OSError, subprocess.TimeoutExpired):
            asking = ["scontrol", "show", "job", os.environ.get("SLURM_JOB_ID", "0")]
            job = subprocess.run(asking, capture_output=True, timeout=10).stdout
            found = re.findall(r"MinMemory(Node|CPU)=([1-9][\d.]*[KMGT])", ascii(job))
            limits = {scope.upper(): parse_bytes(size) for scope, size in found}
    cpus = (number("SLURM_CPUS_PER_TASK") or 1) * ranks_on_host
    cpus = min(cpus, on_node or cpus)  # One task may hold several ranks.
    return [size * (cpus if scope == "CPU" else 1) for scope, size in limits.items()]


def slurm_scratch() -> Path | None:
    """The node's own folder for a job's files, if SLURM or the site names one on a disk."""
    if "SLURM_JOB_ID" not in os.environ:
        return None
    names = [os.environ.get(name) for name in ("SLURM_TMPDIR", "SLURM_SCRATCH", "TMPDIR")]
    with suppress(OSError):
        settings = Path(os.environ.get("SLURM_CONF", "")).read_text(errors="replace")
        names += re.findall(r"(?im)^\s*TmpFS=([^\s#]+)", settings)
    # SLURM sets TMPDIR to /tmp where it was unset, so that tells nothing.
    candidates = [Path(name) for name in names if name and name != "/tmp"]
    return next(filter(is_writable_disk, candidates), None)


def srun_tasks() -> int | None:
    # A batch script has SLURM_NTASKS and SLURM_PROCID too, although it is one plain process.
    step = number("SLURM_STEP_ID", "SLURM_STEPID")
    if step is None:
        return number("SLURM_STEP_NUM_TASKS")
    return number("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS") if step < _FIRST_SPECIAL_STEP else None
