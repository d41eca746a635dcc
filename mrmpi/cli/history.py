"""`mrmpi history` and `mrmpi report`."""

import json
import sys
from argparse import Namespace
from typing import Any

from mrmpi.cli.tables import print_table
from mrmpi.errors import InputError, OutputError
from mrmpi.history.database import loaded
from mrmpi.history.diagnosis import Profile
from mrmpi.history.runs import History, Run
from mrmpi.sizes import format_bytes

_LISTED = "run", "started", "status", "seconds", "ranks", "rounds", "command"
_COMPARED = *_LISTED[:-1], "shuffled_bytes", "spilled_bytes", "peak_memory_bytes", "error"


def show(options: Namespace) -> None:
    history = History(options.history)
    chosen = list(map(history.find, options.runs))
    if options.sqlite:
        with loaded(runs := chosen or _readable(history.runs, with_events=True), options.sqlite):
            print(f"Loaded {len(runs)} runs into {options.sqlite}", file=sys.stderr)
        return
    runs = chosen or _readable(history.runs[-options.last :])
    if options.json:
        print(json.dumps([run.summary for run in runs]))
    elif chosen:
        columns = list(map(_facts, chosen))
        names = {name: None for part in zip(*columns, strict=True) for own in part for name in own}
        merged = [{name: own[name] for own in column for name in own} for column in columns]
        print_table([[name, *(facts.get(name, "") for facts in merged)] for name in names])
    elif runs:
        print_table([_LISTED, *([_cell(run, name) for name in _LISTED] for run in runs)])
    else:
        print(f"There are no runs in {history.folder}", file=sys.stderr)


def report(options: Namespace) -> None:
    from mrmpi.history.report import report

    run = History(options.history).find(options.run)
    page, sentence = report(run)
    name = options.output or f"report-{run.name}.html"
    try:
        with open(
            name, "w" if options.overwrite or not options.output else "x", encoding="utf-8"
        ) as file:
            file.write(page)
    except FileExistsError:
        raise OutputError(f"{name} exists; pass --overwrite to replace it") from None
    except OSError as error:
        raise OutputError(f"cannot write {name}: {error.strerror}") from None
    print(f"{sentence}\nWrote {name}", file=sys.stderr)


def _readable(runs: list[Run], *, with_events: bool = False) -> list[Run]:
    def is_readable(run: Run) -> bool:
        try:
            if with_events:
                run.check_complete()
            return bool(run.summary)
        except InputError as error:
            print(f"mrmpi: {error}", file=sys.stderr)
            return False

    return list(filter(is_readable, runs))


def _facts(run: Run) -> list[dict[str, Any]]:
    with loaded([run]) as database:
        phases = Profile.of(database).phases
    return [
        {name: _cell(run, name) for name in _COMPARED if run.summary.get(name) is not None},
        {f"phase {name}": f"{seconds:.2f} s" for name, seconds in phases.items()},
        {f"counter {name}": total for name, total in run.summary.get("counters", {}).items()},
        {f"parameter {name}": value for name, value in run.summary["parameters"].items()},
    ]


def _cell(run: Run, name: str) -> Any:
    value = run.summary.get(name, "")
    if name == "started":
        return value[:19]
    if name == "seconds":
        return f"{value:.2f}"
    return format_bytes(value) if name.endswith("_bytes") else value
