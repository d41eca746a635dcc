"""The nodes and the time that a batch job has, and the `srun` line that starts ranks on them."""

import os
import re
import subprocess
import time
from collections.abc import Sequence
from functools import cache
from math import inf
from operator import itemgetter

from mrmpi.engine import launcher, mpi
from mrmpi.errors import BudgetError, LaunchError
from mrmpi.interpreter import build_command

_PATIENCE_SECONDS, _PAUSES = 120, (0, 1, 4, 10)


def ask(*command: str) -> str:
    """A busy controller fails now and then, so it is asked again."""
    # A user's own filters for squeue would hide the job.
    environment = {n: v for n, v in os.environ.items() if not n.startswith("SQUEUE_")}
    for pause in _PAUSES:
        time.sleep(pause)
        try:
            done = subprocess.run(
                command, capture_output=True, text=True, timeout=_PATIENCE_SECONDS, env=environment
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise LaunchError(f"cannot run {command[0]}: {error}") from None
        if not done.returncode:
            return done.stdout or done.stderr
    raise LaunchError(f"{command[0]} failed: {done.stderr.strip()}")


def is_allocated() -> bool:
    """Whether this is a job's script or shell, from which steps can be started."""
    return "SLURM_JOB_NODELIST" in os.environ and launcher.launched_size() is None


def workers() -> dict[str, int]:
    """The ranks that each node may run. The job's own variables go on listing dead nodes."""
    nodes = _names(os.environ["SLURM_JOB_NODELIST"])
    tasks = dict(zip(nodes, task_counts(os.environ["SLURM_TASKS_PER_NODE"]), strict=True))
    live = _names(about_job("%N"))
    working = [node for node in live if node != os.environ.get("MRMPI_MASTER")] or live
    return {node: tasks[node] for node in working}


def about_job(field: str) -> str:
    """One field of `squeue`. The id of an array's last task is also that of the whole array."""
    job = os.environ["SLURM_JOB_ID"]
    rows = ask("squeue", "--noheader", "--jobs", job, "--format", f"%A {field}").splitlines()
    return next((row.partition(" ")[2] for row in rows if row.startswith(f"{job} ")), "")


def task_counts(text: str) -> list[int]:
    """
    >>> task_counts("4(x3),2")
    [4, 4, 4, 2]
    """
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", text)
    return [int(count) for count, times in runs for _ in range(int(times or 1))]


def seconds_in(duration: str) -> float:
    """
    >>> seconds_in("1-02:00:05"), seconds_in("0:59"), seconds_in("UNLIMITED")
    (93605, 59, inf)
    """
    if not re.fullmatch(r"[\d:-]+", duration):
        return inf
    parts = reversed(re.split("[:-]", duration))
    return sum(int(part) * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False))


def first_nodes(nodes: dict[str, int], count: int | None, ranks: int) -> dict[str, int]:
    """Room for so many ranks: on `count` nodes, or else on as few as will do."""
    chosen: dict[str, int] = {}
    smallest_first = sorted(list(nodes.items())[:count], key=itemgetter(1))
    for node, room in smallest_first if count else nodes.items():
        if (left := ranks - sum(chosen.values())) > 0:
            chosen[node] = min(room, -(-left // max(1, (count or 0) - len(chosen))))
    if sum(chosen.values()) < ranks or count not in (None, len(chosen)):
        raise BudgetError(
            f"{ranks} ranks{f' on {count} nodes' * bool(count)} do not fit the job's "
            f"{sum(nodes.values())} tasks on {len(nodes)} nodes"
        )
    return chosen


def srun_line(nodes: dict[str, int], arguments: Sequence[str]) -> list[str]:
    plugin = os.environ.get("MRMPI_MPI") or os.environ.get("SLURM_MPI_TYPE") or fitting_plugin()
    return [
        "srun",
        *([f"--mpi={plugin}"] if plugin else []),
        f"--nodes={len(nodes)}",
        f"--nodelist={','.join(nodes)}",
        f"--ntasks={sum(nodes.values())}",
        f"--ntasks-per-node={max(nodes.values())}",
        # Some versions of srun do not inherit this.
        *([f"--cpus-per-task={cpus}"] if (cpus := launcher.number("SLURM_CPUS_PER_TASK")) else []),
        "--distribution=block",
        "--export=ALL",
        "--kill-on-bad-exit",
        *build_command(*arguments),
    ]


@cache
def fitting_plugin() -> str | None:
    """The `--mpi` of this SLURM that suits our MPI library, or None for the site's default."""
    offered = re.findall(r"\w+", ask("srun", "--mpi=list"))
    return next((name for name in mpi.library().srun_plugins if name in offered), None)


def _names(nodes: str) -> list[str]:
    return ask("scontrol", "show", "hostnames", nodes).split()
