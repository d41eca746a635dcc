"""`mrmpi experiment`."""

import json
import os
import sys
from argparse import Namespace
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

from mrmpi.cli.tables import print_table
from mrmpi.engine import launcher
from mrmpi.engine.settings import Settings
from mrmpi.engine.signals import STOPS, handling, stop_now
from mrmpi.errors import BudgetError, InputError, JobError, LaunchError, OutputError
from mrmpi.experiment.running import Laboratory, Result
from mrmpi.experiment.series import Point, Sweep, parse, read_series
from mrmpi.io.disk import writing
from mrmpi.io.locks import Lock
from mrmpi.sizes import format_bytes
from mrmpi.slurm import allocation

_SLOTS = "points/slots"


def run(options: Namespace) -> None:
    if (launcher.launched_size() or 1) > 1:
        raise LaunchError("an experiment starts its own ranks, so run it without srun or mpirun")
    is_allocated, (part, parts) = allocation.is_allocated(), options.part
    if part > parts:
        raise InputError(f"there is no part {part} of {parts}")
    folder = Path(options.output)
    slots = _recorded_slots(folder) if is_allocated else [os.process_cpu_count() or 1]
    # Part of each point, so that results from other settings are never mixed in.
    site = Settings.of_site().choosing(memory=options.memory)
    defaults = {
        "ranks": options.ranks or sum(slots),
        "memory": site.memory,
        "network": site.network,
    }
    sweeps = read_series(
        options.series,
        {name: value for name, value in defaults.items() if value},
        {name: values.split(",") for name, values in options.set},
        min(slots),
    )
    only = [(name, [parse(name, v) for v in values.split(",")]) for name, values in options.only]
    every = dict.fromkeys(point for sweep in sweeps for point in sweep.points)
    points = [p for p in every if all(getattr(p, name) in values for name, values in only)]
    if not points:
        raise InputError(f"--only leaves no point of {options.series}; --plan lists them")
    points, name = points[part - 1 :: parts], f"{part}-of-{parts}"
    given = {name: getattr(options, name) for name in ("scratch", "disks")}
    common = {name: value for name, value in given.items() if value}
    laboratory = Laboratory(folder, common, name)
    if options.plan:
        print_table([["point", "rounds", "disk"], *(_forecast(laboratory, p) for p in points)])
        return
    failures = []
    with ExitStack() as stack:
        stack.enter_context(handling(STOPS, stop_now))
        stack.callback(_claim(folder, name).release)
        stack.callback(laboratory.close)
        if is_allocated:
            laboratory.publish(folder / _SLOTS, lambda path: path.write_text(json.dumps(slots)))
        for number, point in enumerate(points, 1):
            if "seconds" not in (laboratory.result(point) or {}):
                print(
                    f"{number} of {len(points)}: {point.name}: ",
                    end="",
                    file=sys.stderr,
                    flush=True,
                )
                result = laboratory.run(point)
                print(_describe_result(result), file=sys.stderr)
                if "failed" in result:
                    failures.append(f"{point.name}: {result['failed']}")
        _publish(laboratory, sweeps)
    print(f"Wrote {folder / 'results.csv'} and the plots", file=sys.stderr)
    if failures:
        raise JobError(
            f"{len(failures)} of {len(points)} points failed; the first is {failures[0]}"
        )


def _describe_result(result: Result) -> str:
    if "failed" in result:
        return f"failed: {result['failed']}"
    if "skipped" in result:
        return f"skipped, since {result['skipped']}"
    return f"{result['seconds']:.1f} s"


def _recorded_slots(folder: Path) -> list[int]:
    """The tasks on each node, as at the series' first launch: a lost node changes no point."""
    with suppress(OSError):
        return list(json.loads((folder / _SLOTS).read_bytes()))
    return list(allocation.workers().values())


def _claim(folder: Path, part: str) -> Lock:
    with writing(str(folder)):
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()) and not (folder / "points").is_dir():
            raise OutputError(f"{folder} holds other files; choose a new folder for the results")
        (folder / "points").mkdir(exist_ok=True)
        try:
            return Lock(folder / f".lock-{part}")
        except BlockingIOError:
            raise OutputError(f"another experiment is running in {folder}") from None


def _forecast(laboratory: Laboratory, point: Point) -> list[object]:
    try:
        plan = laboratory.plan(point)
    except BudgetError as reason:
        return [point.name, "", reason]
    return [point.name, plan["rounds"], format_bytes(plan["disk_bytes"])]


def _publish(laboratory: Laboratory, sweeps: list[Sweep]) -> None:
    from mrmpi.experiment.plots import draw, write_table

    shown, folder, every = None, laboratory.folder, [p for s in sweeps for p in s.points]
    # Again if another part has added a point meanwhile, whose own plots these may have replaced.
    while shown != (results := {p: found for p in every if (found := laboratory.result(p))}):
        laboratory.publish(folder / "results.csv", partial(write_table, sweeps, results))
        for sweep in sweeps:
            laboratory.publish(folder / f"{sweep.name}.png", partial(draw, sweep, results))
        shown = results
