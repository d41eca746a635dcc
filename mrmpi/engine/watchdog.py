"""Fail the job when this rank's process ends without shutting Python down.

After a rank calls `_exit(0)`, MPICH's mpiexec kills the other ranks and reports success, and srun
lets them wait forever. No code in the rank can intercept that call. So a shell process waits on a
pipe from the rank, and aborts the job if the pipe closes without a line having been sent.
"""

import os
import subprocess
from contextlib import suppress

from mrmpi.engine import launcher

# The arguments are the rank's process id and number, and optionally the command that aborts the
# job. Without one, standard output is the rank's PMI socket. The last field of /proc/PID/stat is
# the wait status, which is readable until the launcher reaps the rank.
_SCRIPT = r"""
trap '' HUP INT PIPE TERM USR1 USR2
exec 3<&0
{
    read -r line <&3 && exit
    wait_status=$(cat "/proc/$1/stat" 2>/dev/null)
    wait_status=${wait_status##* }
    signal=$((${wait_status:-0} & 127)) status=$((${wait_status:-0} >> 8))
    if [ "$signal" != 0 ]; then
        status=$((128 + signal))
        echo "mrmpi: rank $2 was killed by SIG$(kill -l "$signal")" >&2
    else
        echo "mrmpi: rank $2 exited${wait_status:+ with status $status} before the job ended" >&2
    fi
    shift 2
    sleep 0.05  # The launcher drops output that it has not yet forwarded.
    [ $# = 0 ] || exec "$@"
    echo "cmd=abort exitcode=$((status ? status : 1))"
    sleep 1  # The launcher must read the request before it sees the socket close.
} &
"""

_pipe_descriptor: int | None = None


def start_watchdog(rank: int) -> None:
    """Call once, after MPI_Init. Open MPI's mpirun detects an early exit by itself."""
    global _pipe_descriptor
    pmi_descriptor = launcher.number("PMI_FD") if launcher.is_hydra() else None
    abort_command = launcher.build_cancel_command() if pmi_descriptor is None else []
    if pmi_descriptor is None and not abort_command:
        return
    read_descriptor, _pipe_descriptor = os.pipe()
    # mpiexec reaps the rank when its standard output closes, so the watchdog keeps that open.
    with suppress(OSError), open(read_descriptor, "rb") as pipe, open(os.dup(1), "wb") as output:
        subprocess.run(
            [
                "/bin/sh",
                "-c",
                _SCRIPT,
                "mrmpi-watchdog",
                str(os.getpid()),
                str(rank),
                *abort_command,
            ],
            stdin=pipe,
            stdout=pmi_descriptor,
            pass_fds=[output.fileno()],
            env=os.environ | {"PATH": os.pathsep.join([*os.get_exec_path(), os.defpath])},
        )


def stop_watchdog() -> None:
    if _pipe_descriptor is not None:
        with suppress(BrokenPipeError):
            os.write(_pipe_descriptor, b"\n")
    _close_pipe()


def _close_pipe() -> None:
    global _pipe_descriptor
    if _pipe_descriptor is not None:
        os.close(_pipe_descriptor)
        _pipe_descriptor = None


os.register_at_fork(after_in_child=_close_pipe)  # A forked child may outlive the rank.
