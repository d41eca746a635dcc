"""Run one command, and turn its failure into one message and an exit status."""

import os
import signal
import sys
import time
import traceback
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any, NoReturn

from mrmpi.cli.crashes import record_crashes
from mrmpi.cli.heartbeat import INVOCATION, Heartbeat
from mrmpi.cli.options import parse
from mrmpi.cli.stdin import disable_consumed_stdin
from mrmpi.cli.supervisor import INTERRUPTED, supervise
from mrmpi.engine import failure, host, launcher, membership
from mrmpi.engine.error_report import write_error_report
from mrmpi.engine.signals import STOPS, Terminated, handling, stop_now
from mrmpi.errors import CheckpointError, JobError, MrmpiError, Stopped


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    sys.exit(run(sys.argv[1:] if arguments is None else arguments))


def run(arguments: Sequence[str]) -> int:
    options, heartbeat = parse(arguments), Heartbeat()
    options.started, options.supervised = time.monotonic(), heartbeat.supervised
    record_crashes()
    disable_consumed_stdin()
    options.invocation = os.environ.pop(INVOCATION, None)
    if options.is_job and (options.ranks or 0) > 1:
        launcher.leave_lone_step()
    launched = heartbeat.supervised or launcher.launched_rank() is not None
    options.words = ("mrmpi", *arguments)
    try:
        if not options.is_job:
            _function(options)(options)
            heartbeat.ended(0)
            return 0
        if options.ranks and not options.plan and not launched:
            return supervise(options, arguments)
        # A closed terminal must remove unfinished output, as Ctrl-C does.
        with handling([signal.SIGHUP], signal.default_int_handler), handling(STOPS, stop_now):
            _run_command(options, heartbeat)
        status = 0
    except KeyboardInterrupt as interruption:
        if not launcher.launched_rank():
            print("mrmpi: interrupted", file=sys.stderr)
        status = Stopped.STATUS if isinstance(interruption, Terminated) else INTERRUPTED
    except CheckpointError as error:
        advice = "" if heartbeat.supervised else ", so run it again"
        _print(error, f"; the job must start afresh{advice}")
        return Stopped.STATUS  # With no word of an end, a supervisor does that.
    except MrmpiError as error:
        _print(error)
        status = 1
    except BrokenPipeError:  # as in `mrmpi history | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        status = 128 + signal.SIGPIPE
    except SystemExit as stop:
        status = int(stop.code or 0)
    except Exception as error:
        if not type(error).__module__.startswith("mpi4py"):  # That is another rank's death.
            heartbeat.ended(1)
        raise
    heartbeat.ended(status)
    return status


def _print(error: MrmpiError, advice: str = "") -> None:
    if failure.should_print(error):
        write_error_report(error)
        if isinstance(error, JobError) and error.__cause__:
            traceback.print_exception(error.__cause__)
        print(f"mrmpi: error: {error}{advice}", file=sys.stderr, flush=True)


def _function(options: Namespace) -> Any:
    module, function = options.command.split(":")
    return getattr(import_module(f"mrmpi.cli.{module}"), function)


def _run_command(options: Namespace, heartbeat: Heartbeat) -> None:
    # BLAS starts its threads on import. The context adds any that this rank has cores for.
    with host.threads_at_import(1):
        from mrmpi.cli.session import Session

    command = _function(options)
    with Session(options) as session:
        barrier = partial(session.act, "opening a context", lambda worker: None)
        with membership.using_barrier(barrier):
            command(session, options)
        if session.rank == 0:
            heartbeat.ended(0)  # before the checkpoint is cleared
