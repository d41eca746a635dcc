"""Find runs, and read their summaries."""

import json
import os
import re
import shlex
import time
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from mrmpi.engine.events import FORMAT, RUN_NAME, SUMMARY_NAME, chosen_folder, default_folder
from mrmpi.errors import InputError
from mrmpi.history.clocks import align_clocks

_SILENT_SECONDS = 30  # after which a run with no end is taken to have been killed


class Run:
    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, folder.name

    @cached_property
    def summary(self) -> dict[str, Any]:
        """With the keys of the table `runs`, and more."""
        try:
            found: dict[str, Any] = json.loads((self.folder / SUMMARY_NAME).read_bytes())
            if found["format"] > FORMAT:
                raise InputError(f"{self.folder} is from a later mrmpi; upgrade to read it")
            if "status" not in found:
                heard = max(path.stat().st_mtime for path in self.folder.iterdir())
                alive = time.time() - heard < _SILENT_SECONDS
                found["status"] = "unfinished" if alive else "killed"
                found["seconds"] = max(0, heard - found["started"])
            started = datetime.fromtimestamp(found["started"]).astimezone()
            return found | {
                "run": self.name,
                "started": started.isoformat(" ", "seconds"),
                "command": shlex.join(found["command"]),
                "ranks": len(found["hosts"]),
            }
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.folder / SUMMARY_NAME} is damaged: {error}") from None

    def check_complete(self) -> None:
        """Raise `InputError` if a host's events are absent, since every total would be too low."""
        for index, host in enumerate(dict.fromkeys(self.summary["hosts"])):
            if not (self.folder / f"host-{index}.jsonl").exists():
                raise InputError(
                    f"{self.folder} lacks host-{index}.jsonl, the events of {host}; copy it from "
                    "that host, and give --history a directory that all hosts share"
                )

    def events(self) -> list[list[Any]]:
        self.check_complete()
        events = []
        for path in sorted(self.folder.glob("host-*.jsonl")):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError):  # A crash may have cut it short.
                    events += json.loads(line)
        align_clocks(events, self.summary["hosts"])
        return events


class History:
    def __init__(self, folder: str | Path | None = None) -> None:
        self.folder = Path(folder) if folder else chosen_folder() or default_folder()
        if folder and not self.folder.is_dir():
            raise InputError(f"there is no folder {folder}")
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        folders = (self.folder / name for name in sorted(filter(RUN_NAME.fullmatch, names)))
        self.runs = [Run(folder) for folder in folders if (folder / SUMMARY_NAME).exists()]

    def find(self, name: str) -> Run:
        """By a part of its name, or as `last`, `last~1` and so on."""
        if back := re.fullmatch(r"last(?:~(\d{1,9}))?", name):
            found = self.runs[::-1][int(back[1] or 0) :][:1]
        else:
            found = [run for run in self.runs if name in run.name]
        if len(found) != 1:
            problem = f"{len(found)} runs match" if found else "no run matches"
            raise InputError(f"{problem} '{name}' in {self.folder}; mrmpi history lists them")
        return found[0]
