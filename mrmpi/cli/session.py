"""What every command has: a context, and one voice for all its ranks."""

import faulthandler
import json
import sys
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mrmpi.cli.progress import Progress
from mrmpi.context import Context
from mrmpi.dataset import Dataset
from mrmpi.engine import host, launcher
from mrmpi.engine.settings import Settings, say_on_stderr
from mrmpi.engine.transport import Transport
from mrmpi.engine.worker import Worker
from mrmpi.errors import InputError, LaunchError
from mrmpi.io.draft import hidden_beside
from mrmpi.io.formats import Format, Location
from mrmpi.io.grid import ceil_div
from mrmpi.sizes import format_bytes

# These may differ when a job is resumed, since they do not change its result.
_MEANS = {
    *("ranks", "memory", "scratch", "compress", "quiet", "json", "overwrite", "started"),
    *(
        "checkpoint",
        "checkpoint_every",
        "attempts",
        "backups",
        "resume",
        "restarts",
        "frozen_after",
    ),
    *("supervised", "history", "words", "network", "cluster", "invocation"),
}

_IDLE = "script:run", "store:info", "doctor:run"
_START_SECONDS = 600


class Session(Context):
    def __init__(self, options: Namespace) -> None:
        self._options, memory = options, options.memory
        launched = launcher.launched_size()
        if options.ranks and not options.plan and launched not in (None, options.ranks):
            raise LaunchError(f"-n asks for {options.ranks} ranks, but {launched} were launched")
        if options.plan and options.ranks and not (memory or Settings.of_site().memory):
            nodes = options.cluster.nodes if options.cluster else 1
            memory = host.default_memory(ceil_div(options.ranks, nodes))
        if options.copies > 1 and _writes_plain_files(options):
            raise InputError(f"--copies is for stores, and {options.output} would not be one")
        super().__init__(memory=memory)
        if options.copies > (self.hosts if self._team.lead.settings.disks else 1):
            self.say("Some copies will share one host. They need --disks, and a host for each.")
        hidden = {
            *("started", "supervised", "words", "is_job", "command", "quiet", "json"),
            "invocation",
        }
        self.note(**{n: v for n, v in vars(options).items() if n not in hidden and v})
        self.parts: list[Context] = [self]  # and the contexts of a script that it runs

    def settings(self, checkpoint: Path | None) -> Settings:
        """The command's options, with a default folder for checkpoints."""
        options = self._options
        return (
            Settings.of_site()
            ._replace(
                checkpoint=checkpoint,
                checkpoint_chosen=False,
                command=options.words,
                supervised=options.supervised,
                say=(lambda _: None) if options.quiet else say_on_stderr,
            )
            .choosing(
                memory=options.memory,
                scratch=options.scratch,
                network=options.network,
                compress=options.compress,
                checkpoint=options.checkpoint,
                checkpoint_every=options.checkpoint_every,
                attempts=options.attempts,
                backups=options.backups,
                resume=options.resume,
                invocation_token=options.invocation,
                copies=options.copies,
                disks=options.disks,
                history=options.history,
            )
        )

    def _defaults(self, comm: Any) -> Settings:
        options = self._options
        output = getattr(options, "output", None)
        if not output or options.plan:
            settings = self.settings(None)
            # A script's own contexts keep its history.
            is_work = not (options.plan or options.command in _IDLE)
            return settings._replace(checkpoint=None, history=settings.history and is_work)
        is_matrix = "block" in options and ":" in output
        target = Location.parse(output).path if is_matrix else Path(output).resolve()
        arguments = [f"{n}={value!a}" for n, value in vars(options).items() if n not in _MEANS]
        beside = hidden_beside(target, "checkpoint") if target.name else None
        settings = self.settings(beside)._replace(arguments=tuple(sorted(arguments)))
        # The commands of a streaming job are user code, of which the engine sees nothing.
        if "mapper" in options:
            return settings._replace(backups=bool(settings.backups))
        return settings._replace(resume=settings.resume is not False)

    def _connect(self, comm: Any, settings: Settings) -> Sequence[Transport]:
        # MPI_Init waits for ever for a rank that never comes, and no thread of Python's can run.
        faulthandler.dump_traceback_later(_START_SECONDS, file=2, exit=True)
        try:
            return super()._connect(comm, settings)
        finally:
            faulthandler.cancel_dump_traceback_later()

    def act[T](self, kind: str, body: Callable[[Worker], T]) -> T:
        return self._team.run(kind, body)

    @property
    def seconds(self) -> float:
        return time.monotonic() - float(self._options.started)

    @property
    def talkative(self) -> bool:
        return self.rank == 0 and not self._options.quiet

    def lines(self, *, raw: bool = False, with_source: bool = False) -> Dataset:
        options = self._options
        return self.read_text(
            options.inputs, raw=raw, with_source=with_source, split_bytes=options.split_size
        )

    def write(self, records: Dataset) -> None:
        """Run a job whose result is a folder of text."""
        with Progress("", self.talkative) as progress:

            def show(done: int, total: int) -> None:
                progress.label = f"stage {self._team.lead.stats.rounds + 1}"
                progress(done, total)

            self._team.lead.on_progress = show
            records.write_text(self._options.output, overwrite=self._options.overwrite)
        self.finish(f"Wrote {self._options.output}")

    def say(self, message: str) -> None:
        if self.talkative:
            print(message, file=sys.stderr, flush=True)

    def report(self, rows: Mapping[str, object], data: Mapping[str, Any]) -> None:
        """Print what the user asked to see: `data` with --json, else a table of `rows`."""
        if self.rank != 0:
            return
        if self._options.json:
            print(json.dumps(data), flush=True)
        elif rows:
            width = max(map(len, rows)) + 2
            print(*(f"{name:{width}}{value}" for name, value in rows.items()), sep="\n", flush=True)

    def finish(self, summary: str, **data: Any) -> None:
        """End a job whose result is a file."""
        measures = self.measures() | data
        more = f", {format_bytes(size)} spilled" if (size := measures["spilled_bytes"]) else ""
        for name, noun in ("retried_tasks", "failed attempt"), ("backup_tasks", "backup"):
            more += f", {counted(measures[name], noun)}" if measures[name] else ""
        self.say(
            f"{summary} in {self.seconds:.2f} s: {counted(self.size, 'rank')}, "
            f"{counted(measures['rounds'], 'round')}, "
            f"{format_bytes(measures['shuffled_bytes'])} shuffled{more}"
        )
        for name, total in measures["counters"].items():
            self.say(f"  {name}: {total}")
        self.report({}, measures)

    def measures(self) -> dict[str, Any]:
        stats, counters = [part.stats for part in self.parts], Counter[str]()
        for part in self.parts:
            counters.update(part.counters)
        return {
            "ranks": self.size,
            "seconds": round(self.seconds, 4),
            **{name: sum(getattr(s, name) for s in stats) for name in vars(self.stats)},
            "peak_memory_bytes": self.stats.peak_memory_bytes,
            "counters": dict(counters),
            "run": self.parts[-1].run,
        }


def _writes_plain_files(options: Namespace) -> bool:
    if not getattr(options, "output", None) or getattr(options, "materialize", False):
        return False
    is_matrix = "block" in options and getattr(options, "shape", True)
    return not (is_matrix and Location.parse(options.output).format is Format.STORE)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
