"""`mrmpi run`: a user's script on every rank, with the command's options as its defaults."""

import os
import runpy
import sys
from argparse import Namespace
from contextlib import ExitStack
from itertools import count
from pathlib import Path

from mrmpi.cli.session import Session
from mrmpi.context import Context
from mrmpi.engine.fingerprint.hashing import compute_digest
from mrmpi.engine.fingerprint.reads import record_accesses
from mrmpi.engine.runner import RUNNER, Runner
from mrmpi.engine.settings import Settings
from mrmpi.engine.team import Team
from mrmpi.errors import InputError
from mrmpi.io.draft import hidden_beside


def run(session: Session, options: Namespace) -> None:
    if not (script := Path(options.script)).is_file():
        raise InputError(f"there is no script {options.script}")
    opened = ExitStack()  # Ranks meet in the script's contexts, even if it never leaves them.
    # Runs with other arguments, such as those of a job array, must not share a checkpoint.
    run = options.script, options.arguments, os.environ.get("SLURM_ARRAY_TASK_ID")
    folder = hidden_beside(Path.cwd() / script.name, f"checkpoint-{compute_digest(run):016x}"[:19])
    numbers, teams = count(), list[Team]()

    def settings() -> Settings:
        follows = teams[-1].lead.recovery.seal if teams else ""
        return session.settings(folder)._replace(number=next(numbers), follows=follows)

    def adopt(context: Context, team: Team) -> None:
        teams.append(team)
        session.parts.append(opened.enter_context(context))

    token, arguments, path = RUNNER.set(Runner(settings, adopt)), sys.argv, sys.path
    sys.argv, sys.path = [options.script, *options.arguments], [str(script.resolve().parent), *path]
    try:
        with record_accesses(), opened:
            runpy.run_path(options.script, run_name="__main__")
    except SystemExit as stop:
        if isinstance(stop.code, str):
            raise InputError(stop.code) from None
        if stop.code:
            raise
    finally:
        RUNNER.reset(token)
        sys.argv, sys.path = arguments, path
    session.once(lambda: None)  # An action, so that the report waits for every rank.
    session.finish(f"Ran {options.script}")
    for team in teams:  # Until now, the script could be killed and need them.
        session.on_leaving(team.clear_checkpoint)
