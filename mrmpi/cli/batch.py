"""See a command through in a batch job, past dead nodes and the time limit."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from math import inf
from pathlib import Path

from mrmpi.cli.crashes import CRASH_DIRECTORY, Failure, describe_exit, find_crash
from mrmpi.cli.heartbeat import INVOCATION, VERDICT
from mrmpi.engine import launcher
from mrmpi.engine.settings import say_on_stderr
from mrmpi.engine.signals import STOPS
from mrmpi.errors import LaunchError, Stopped
from mrmpi.interpreter import build_command
from mrmpi.io.disk import writing
from mrmpi.io.locks import AFTER_CRASH
from mrmpi.slurm import allocation

# Together they outlast the five minutes that SLURM takes, by default, to give up a silent node.
_PAUSES = 0, 0, 5, 20, 80, 320
_MOST_REQUEUES = 20
_MOST_MARGIN_SECONDS, _TICK_SECONDS = 300, 0.1


def see_through(arguments: Sequence[str], *, is_job: bool) -> int:
    """Returns the exit status. A command that `is_job` runs on every rank, and any other here."""
    if not allocation.is_allocated():
        raise LaunchError("this needs a SLURM job around it: submit it with sbatch, not srun")
    clock = _Clock()
    os.environ[INVOCATION] = os.urandom(16).hex()
    failure = None
    for launch, pause in enumerate(_PAUSES):
        if failure:
            say_on_stderr(f"{failure.description}; launching again, {launch} of {len(_PAUSES) - 1}")
        if clock.wait(pause):
            break
        if launch or launcher.number("SLURM_RESTART_COUNT"):
            os.environ[AFTER_CRASH] = "1"
        nodes = allocation.workers()
        line = allocation.srun_line(nodes, arguments) if is_job else build_command(*arguments)
        previous_failure = failure
        status, failure = _run(line, clock)
        if clock.signal and status in (None, Stopped.STATUS):
            break
        if status == 0 or (status is not None and allocation.workers() == nodes):
            return status
        failure.raise_if_repeated(previous_failure)
        if launch == len(_PAUSES) - 1:
            failure.print_traceback()
            raise LaunchError(
                f"{failure.description}; the job gives up after {launch + 1} launches"
            )
    if clock.signal == signal.SIGUSR1:  # SIGTERM comes from scancel.
        _requeue()
    return Stopped.STATUS


class _Clock:
    """Knows when the job must stop: on a signal, or in time for a checkpoint before its limit."""

    def __init__(self) -> None:
        self.signal: int | None = None
        margin = launcher.number("MRMPI_MARGIN")
        left = allocation.seconds_in(allocation.about_job("%L"))
        self._margin = margin if margin and margin < left else min(left / 4, _MOST_MARGIN_SECONDS)
        self._end = time.monotonic() + left
        for number in STOPS:
            signal.signal(number, self._hear)

    def wait(self, seconds: float) -> bool:
        """Returns whether to stop."""
        deadline = time.monotonic() + seconds
        while not self.signal and time.monotonic() < deadline:
            time.sleep(_TICK_SECONDS)
            if self._is_within(self._margin):
                self._hear(signal.SIGUSR1)
        return bool(self.signal)

    @property
    def is_out(self) -> bool:
        """Whether the job must be requeued now, since SLURM will not do that at the limit."""
        return self._end - time.monotonic() < self._margin / 8

    def _is_within(self, seconds: float) -> bool:
        if self._end - time.monotonic() <= seconds:  # The limit may have been raised since.
            with suppress(LaunchError):
                self._end = time.monotonic() + allocation.seconds_in(allocation.about_job("%L"))
        return self._end < inf and self._end - time.monotonic() <= seconds

    def _hear(self, number: int, _: object = None) -> None:
        self.signal = number if self.signal != signal.SIGTERM else self.signal


def _run(line: list[str], clock: _Clock) -> tuple[int | None, Failure]:
    """Return the status that the command reported, if any, and the reason for a relaunch."""
    with ExitStack() as stack:
        with writing("a file in the job's folder"):
            directory = tempfile.TemporaryDirectory(
                dir=Path.cwd(), prefix=".mrmpi-verdict-", ignore_cleanup_errors=True
            )
            verdict = Path(stack.enter_context(directory), "verdict")
            verdict.touch()
        environment = os.environ | {VERDICT: str(verdict), CRASH_DIRECTORY: directory.name}
        process = stack.enter_context(subprocess.Popen(line, env=environment))
        while process.poll() is None and not clock.wait(_TICK_SECONDS):
            pass
        process.send_signal(signal.SIGUSR1)  # srun passes it on.
        while process.poll() is None and not clock.is_out:
            time.sleep(_TICK_SECONDS)
        process.kill()
        exit_status = process.wait()
        said = sorted(map(int, verdict.read_text().split()))
        crash = find_crash(verdict.parent)
    errors = [status for status in said if status not in (0, Stopped.STATUS)]
    failure = describe_exit(exit_status, through_launcher=True)
    if exit_status:  # srun fails in the same way at every launch until SLURM notices a dead node.
        failure = Failure(f"the ranks were lost (launcher status {exit_status})")
    return next(iter(errors or said), None), crash or failure


def _requeue() -> None:
    job = os.environ["SLURM_JOB_ID"]
    if (launcher.number("SLURM_RESTART_COUNT") or 0) >= _MOST_REQUEUES:
        raise LaunchError(f"the job has been requeued {_MOST_REQUEUES} times; submit it again")
    say_on_stderr(f"requeuing job {job}, which will resume")
    try:
        allocation.ask("scontrol", "requeue", job)
    except LaunchError as error:
        raise LaunchError(f"{error}; submit the job again, with --resume") from None
