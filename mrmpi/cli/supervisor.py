"""`-n N`: launch the ranks, and launch them again if one dies or freezes."""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, pairwise
from pathlib import Path
from typing import IO, Any, TextIO

from mrmpi.cli import heartbeat
from mrmpi.cli.crashes import CRASH_DIRECTORY, Failure, describe_exit, find_crash
from mrmpi.cli.heartbeat import Pulse
from mrmpi.cli.launch import check_memory, launch_line
from mrmpi.cli.stdin import StandardInput
from mrmpi.engine.settings import Settings, say_on_stderr
from mrmpi.engine.signals import STOPS
from mrmpi.errors import LaunchError, Stopped

INTERRUPTED = 130
_TICK_SECONDS, _TICKS_PER_SURVEY, _GRACE_TICKS = 0.1, 5, 30
_LAUNCHER_EXIT_SECONDS = 2.0  # how long mpiexec may take to report the death of a rank
_PR_SET_CHILD_SUBREAPER = 36
_MPICH_NOTICE = b"=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES\n"  # its second line


def supervise(options: Namespace, arguments: Sequence[str]) -> int:
    """Returns the job's exit status. No process outlives it."""
    check_memory(options.ranks, Settings.of_site().choosing(memory=options.memory).memory)
    command, environment = launch_line(options.ranks, arguments)
    environment[heartbeat.INVOCATION] = os.urandom(16).hex()
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Orphans then come to this one.
    signals: list[int] = []
    for number in *STOPS, signal.SIGINT, signal.SIGHUP:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: signals.append(number))
    signal.signal(signal.SIGTSTP, _suspend)
    previous_failure, standard_input = None, StandardInput()
    for restart in range(options.restarts + 1):
        with (
            tempfile.TemporaryDirectory(prefix="mrmpi-") as folder,
            tempfile.TemporaryFile() as held,
        ):
            environment[heartbeat.VARIABLE] = f"{os.getpid()}:{folder}"
            environment[CRASH_DIRECTORY] = folder
            launch = _Launch(
                command, environment, Path(folder), options, held if options.json else None
            )
            try:
                failure = launch.watch(signals)
            finally:
                launch.end()
            status = launch.status()
            _pass_on(held, sys.stdout if status == 0 else sys.stderr)
        if signals and status != 0:
            return Stopped.STATUS if signals[0] in STOPS else INTERRUPTED
        if status is not None:
            return status
        failure.raise_if_repeated(previous_failure)
        previous_failure = failure
        standard_input.prepare_relaunch(environment)
        if restart < options.restarts:
            count = f"{restart + 1} of {options.restarts} times"
            say_on_stderr(f"{failure.description}; launching again, {count}")
    failure.print_traceback()
    raise LaunchError(
        f"{failure.description}, and --restarts {options.restarts} allows no more launches"
    )


class _Launch:
    def __init__(
        self,
        command: list[str],
        environment: dict[str, str],
        folder: Path,
        options: Namespace,
        output: IO[bytes] | None,
    ) -> None:
        self._folder, self._ranks = folder, options.ranks
        self._frozen_after_seconds = options.frozen_after
        # In a session of its own, so that signals reach the ranks only through this process.
        self._process = subprocess.Popen(
            command, env=environment, start_new_session=True, stdout=output
        )
        self._waiter = threading.Thread(target=self._process.wait)
        self._waiter.start()
        self._stopped_seconds: dict[int, float] = {}  # by process id

    def watch(self, signals: list[int]) -> Failure:
        """Wait for the end, or for a reason to force it. The result applies if `status` is None."""
        passed_on, ticks, ticks_since_failure = Counter[int](), 0, 0
        while True:
            self._waiter.join(_TICK_SECONDS)
            pulses, ticks = Pulse.all_in(self._folder), ticks + 1
            # Asked first, since a rank may say how it ends, and end, at any moment.
            dead = [p.pid for p in pulses if not heartbeat.is_alive(p.pid)]
            pulses = Pulse.all_in(self._folder)
            silent = [pulse for pulse in pulses if pulse.status is None]
            # The rest may have a message to print, or may be waiting inside MPI_Init for ever.
            ticks_since_failure += any(pulse.status for pulse in pulses if pulse.pid in dead)
            if ticks_since_failure > _GRACE_TICKS:
                return Failure("the ranks ended")
            if (dead and len(silent) == len(pulses)) or not self._waiter.is_alive():
                return self._diagnose_death()
            if (signals and not pulses) or signals.count(signal.SIGINT) > 1:
                return Failure("interrupted")
            for pulse in silent:
                for number in signals[passed_on[pulse.pid] :]:
                    passed_on[pulse.pid] += 1
                    with suppress(ProcessLookupError):
                        os.kill(pulse.pid, number)
            if ticks % _TICKS_PER_SURVEY == 0 and (frozen := self._find_frozen_process(pulses)):
                limit = f"{self._frozen_after_seconds:g} s (--frozen-after)"
                return Failure(f"{frozen} has been frozen by a stop signal for more than {limit}")

    def status(self) -> int | None:
        """None if the job should run again."""
        pulses = Pulse.all_in(self._folder)
        said = [pulse.status for pulse in pulses]
        for status in said:
            if status not in (None, 0, Stopped.STATUS):
                return status
        # A rank can exit early with status 0, so the launcher's status counts only if rank 0,
        # which would have reported success, is on another host.
        is_rank_0_remote = all(pulse.rank for pulse in pulses)
        if 0 in said or (is_rank_0_remote and self._process.returncode == 0):
            return 0
        return Stopped.STATUS if said == [Stopped.STATUS] * self._ranks else None

    def end(self) -> None:
        self._process.kill()  # first, so that it does not report the rest
        self._waiter.join()
        with suppress(ChildProcessError):
            while True:
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    _signal_all(signal.SIGKILL)
                    time.sleep(0.01)

    def _diagnose_death(self) -> Failure:
        self._waiter.join(_LAUNCHER_EXIT_SECONDS)
        if crash := find_crash(self._folder):
            return crash
        if self._process.returncode is None:
            return Failure("a rank exited before the job ended")
        return describe_exit(self._process.returncode, through_launcher=self._ranks > 1)

    def _find_frozen_process(self, pulses: list[Pulse]) -> str | None:
        """Name a process that has been in the stopped state for longer than --frozen-after.

        An idle rank is not frozen: compiled code may keep the GIL while it waits, for any time.
        """
        import psutil

        previous_seconds, self._stopped_seconds = self._stopped_seconds, {}
        for process in _descendants():
            with suppress(psutil.Error):
                if process.status() == psutil.STATUS_STOPPED:
                    # Time is counted in surveys, so that a laptop's sleep is not taken for a fault.
                    seconds = previous_seconds.get(process.pid, 0)
                    self._stopped_seconds[process.pid] = seconds + _TICK_SECONDS * _TICKS_PER_SURVEY
        names = {pulse.pid: f"rank {pulse.rank}" for pulse in pulses}
        for pid, seconds in self._stopped_seconds.items():
            if seconds > self._frozen_after_seconds:
                return names.get(pid, f"process {pid}")
        return None


def _pass_on(held: IO[bytes], stream: TextIO) -> None:
    """With --json, only the launch that succeeds is heard, and not MPICH's notice of a death."""
    held.seek(0)
    for line, next_line in pairwise(chain(held, [b""])):
        if next_line == _MPICH_NOTICE:
            break
        stream.buffer.write(line)
    stream.flush()


def _suspend(*_: object) -> None:
    """Ctrl-Z."""
    _signal_all(signal.SIGSTOP)
    os.kill(os.getpid(), signal.SIGSTOP)
    _signal_all(signal.SIGCONT)


def _signal_all(number: int) -> None:
    for process in _descendants():
        with suppress(ProcessLookupError, PermissionError):
            os.kill(process.pid, number)


def _descendants() -> list[Any]:
    import psutil

    return list(psutil.Process().children(recursive=True))
