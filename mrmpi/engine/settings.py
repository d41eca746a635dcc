"""What a user chooses for a context."""

import os
import sys
from collections.abc import Callable
from math import inf
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from mrmpi.engine import launcher
from mrmpi.engine.scratch import find_disk_directory
from mrmpi.errors import InputError
from mrmpi.sizes import parse_bytes

_OF_SITE = "memory", "scratch", "network", "disks"
_RANGES = {
    "attempts": (1, 100),
    "copies": (1, 16),
    "skip_bad_records": (0, inf),
    "checkpoint_every": (0, inf),
}


def say_on_stderr(message: str) -> None:
    print(f"mrmpi: {message}", file=sys.stderr, flush=True)


class Settings(NamedTuple):
    memory: int | None = None  # bytes
    buffer_bytes: int | None = None
    scratch: Path | None = None
    network: str | None = None
    compress: bool = False
    attempts: int | None = None  # By default, only transient errors are retried.
    backups: bool | None = None  # By default, only tasks without user code get one.
    skip_bad_records: int = 0
    copies: int = 1
    disks: tuple[Path, ...] = ()
    checkpoint: Path | None = None
    checkpoint_every: float | None = None  # seconds
    history: bool = True
    history_folder: Path | None = None
    # The rest are set by commands.
    command: tuple[str, ...] = ()
    checkpoint_chosen: bool = True  # If not, the job runs even if it cannot have that folder.
    number: int = 0  # of the context, among those that share the folder
    follows: str = ""  # the seal of the context before it
    arguments: tuple[str, ...] | None = None  # that decide the result; by default, the script's
    supervised: bool = False
    resume: bool | None = None  # By default, only a relaunch resumes.
    invocation_token: str | None = None
    say: Callable[[str], None] = say_on_stderr  # for what --quiet hides

    @classmethod
    def of_site(cls) -> Settings:
        """The defaults that the environment gives."""
        given = {name: os.environ.get(f"MRMPI_{name.upper()}") for name in _OF_SITE}
        disks = (given.pop("disks") or "").split(",")
        try:
            scratch = launcher.slurm_scratch() or find_disk_directory()
            return cls(scratch=scratch).choosing(disks=disks, **given)
        except InputError as error:
            raise InputError(f"MRMPI_MEMORY: {error}") from None

    def choosing(self, **given: Any) -> Settings:
        """With a context's arguments, of which None and "" leave a setting as it is."""
        chosen = {name: value for name, value in given.items() if value not in (None, "")}
        for name, (least, most) in _RANGES.items():
            if not least <= chosen.get(name, least) <= most:
                upper = f" to {most}" if most < inf else " up"
                raise InputError(f"{name} must be from {least}{upper}, not {chosen[name]}")
        if "memory" in chosen:
            chosen["memory"] = parse_bytes(chosen["memory"])
        if "disks" in chosen:
            disks = [disks] if isinstance(disks := chosen["disks"], str | PathLike) else disks
            chosen["disks"] = tuple(Path(disk).absolute() for disk in disks if disk)
        if not isinstance(chosen.get("history", True), bool):
            chosen["history"], chosen["history_folder"] = True, chosen["history"]
        for name in {"scratch", "checkpoint", "history_folder"} & chosen.keys():
            chosen[name] = Path(chosen[name]).absolute()
        if "checkpoint" in chosen:
            chosen["checkpoint_chosen"] = True
        return self._replace(**chosen)
