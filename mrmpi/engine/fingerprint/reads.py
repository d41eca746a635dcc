"""Record the files and environment variables that the user's code reads through Python."""

import os
import re
import stat
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from types import FrameType
from typing import Any, Literal, NamedTuple

import xxhash

from mrmpi.engine.attempts import ATTEMPT
from mrmpi.engine.fingerprint.ownership import is_library_file, is_mrmpi_module, is_user_module

_MAX_HASHED_FILE_BYTES = 1 << 20
_SYSTEM_DIRECTORIES = ("/proc/", "/sys/", "/dev/")
# Launchers, schedulers and login sessions set these anew for each launch of the same job.
_LAUNCH_VARIABLE = re.compile(
    r"(?!SLURM_ARRAY_TASK_ID$)(SLURMD?|SRUN|SBATCH|PBS|PALS|ALPS|PMIX?|OMPI|OPAL|PRTE|MPI|MPIR|MPICH"
    r"|MPI4PY|HYDRA|HYDI|I_MPI|MV2|MVP|UCX|MRMPI|SSH|XDG|TMUX|DBUS|TERM|GFORTRAN)(_.*)?"
    r"|.*_(NUM_THREADS|VISIBLE_DEVICES)|TMPDIR|HOSTNAME|ENVIRONMENT|_|OLDPWD|SHLVL|STY|WINDOW(ID)?"
    r"|DISPLAY|COLUMNS|LINES|IPATH_NO_BACKTRACE|HFI_NO_BACKTRACE|ZES_ENABLE_SYSMAN"
)

Table = Literal[
    "files",  # read, and older than the job
    "new_files",  # read, but written since the job began, so that it may delete them again
    "rewritten_files",  # read and then written by the job itself, so that they do not count
    "task_outputs",  # written by a task that has committed, or by a function of `once`
    "environment",
]


class Access(NamedTuple):
    table: Table
    name: str
    version: str | None = None


class AccessLog:
    """Any thread may append to it. Each access is listed once."""

    def __init__(self) -> None:
        self.accesses: list[Access] = []
        self._initial_environment = dict(os.environ)
        self._start_ns = time.time_ns()
        self._read_paths: set[str] = set()
        self._listed: set[tuple[Table, str]] = set()
        self._module_count = 0

    def get_environment_version(self, name: str) -> str | None:
        """A digest of the value that the job started with. The value itself may be a secret."""
        value = self._initial_environment.get(name)
        return None if value is None else xxhash.xxh3_64_hexdigest(os.fsencode(value))

    def note_environment_read(self, name: str) -> None:
        if ("environment", name) in self._listed or _LAUNCH_VARIABLE.fullmatch(name):
            return
        if _is_called_by_user():
            self._append(Access("environment", name, self.get_environment_version(name)))

    def note_read(self, path: str) -> None:
        if path in self._read_paths:
            return
        self._read_paths.add(path)
        table: Table = "files"
        with suppress(OSError):
            status = os.stat(path)
            if not stat.S_ISREG(status.st_mode):
                return
            if status.st_ctime_ns > self._start_ns:
                table = "new_files"
        self._append(Access(table, path, compute_file_version(path)))

    def note_write(self, path: str, *, is_output: bool) -> None:
        if path in self._read_paths:
            self._append(Access("rewritten_files", path))
        if is_output and (attempt := ATTEMPT.get()):
            attempt.own(self, list[str], self.commit_outputs).append(path)
        elif is_output and (paths := _PENDING_OUTPUTS.get()) is not None:
            paths.append(path)

    def note_imported_modules(self) -> None:
        """A task may import one of the user's modules on some ranks only."""
        if self._module_count != len(sys.modules):
            self._module_count = len(sys.modules)
            for module in filter(is_user_module, list(sys.modules.values())):
                if isinstance(path := getattr(module, "__file__", None), str):
                    self.note_read(os.path.abspath(path))

    def commit_outputs(self, paths: list[str]) -> None:
        for path in filter(os.path.isfile, paths):  # The rest were temporary.
            self._append(Access("task_outputs", path))

    def _append(self, access: Access) -> None:
        if (access.table, access.name) not in self._listed:
            self._listed.add((access.table, access.name))
            self.accesses.append(access)


_active_logs: list[AccessLog] = []
_PENDING_OUTPUTS: ContextVar[list[str] | None] = ContextVar("pending outputs", default=None)


@contextmanager
def record_outputs() -> Iterator[None]:
    """For a call outside any task that a resumed job skips: note the files that it writes."""
    paths: list[str] = []
    with _PENDING_OUTPUTS.set(paths):
        yield
    if _active_logs:
        _active_logs[0].commit_outputs(paths)


@contextmanager
def record_accesses() -> Iterator[AccessLog]:
    """Yield the log that is already recording, as under `mrmpi run`, or else a new one."""
    _install_audit_hook()
    log = _active_logs[0] if _active_logs else AccessLog()
    _active_logs.append(log)
    os.environ.__class__ = _RecordingEnvironment
    try:
        yield log
    finally:
        _active_logs.pop()
        if not _active_logs:
            os.environ.__class__ = os._Environ


def compute_file_version(path: str) -> str | None:
    """A digest of a small file's contents, the size and times of a large one, or None if absent."""
    with suppress(OSError), open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_size > _MAX_HASHED_FILE_BYTES:
            return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        return xxhash.xxh3_64_hexdigest(file.read())
    return None


class _RecordingEnvironment(os._Environ):  # type: ignore[type-arg]
    """Python raises no audit event for reading a variable."""

    def __getitem__(self, name: str) -> Any:
        if _active_logs and isinstance(name, str):
            _active_logs[0].note_environment_read(name)
        return super().__getitem__(name)


@cache
def _install_audit_hook() -> None:
    """A hook cannot be removed, so it stays and does nothing while no log is recording."""
    handlers: dict[str, Any] = {
        "open": _handle_open,
        "os.rename": _handle_rename,
        "os.remove": _handle_remove,
    }

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event in handlers and _active_logs and _is_called_by_user():
            handlers[event](_active_logs[0], *arguments)

    sys.addaudithook(audit)


def _handle_open(log: AccessLog, file: Any, _mode: Any, flags: int) -> None:
    for path in _resolve_path(file):
        if flags & os.O_ACCMODE != os.O_WRONLY and not flags & (os.O_TRUNC | os.O_CREAT):
            log.note_read(path)
        if flags & os.O_ACCMODE != os.O_RDONLY:
            log.note_write(path, is_output=not flags & os.O_APPEND)


def _handle_rename(log: AccessLog, source: Any, target: Any, *_: Any) -> None:
    _handle_remove(log, source)
    for path in _resolve_path(target):
        log.note_write(path, is_output=True)


def _handle_remove(log: AccessLog, file: Any, *_: Any) -> None:
    for path in _resolve_path(file):
        log.note_write(path, is_output=False)


def _resolve_path(file: Any) -> Iterator[str]:
    """Yield the absolute path, unless `file` is a descriptor or belongs to the system."""
    with suppress(TypeError, ValueError, OSError):
        path = os.path.abspath(os.fsdecode(file))
        if not (path.startswith(_SYSTEM_DIRECTORIES) or is_library_file(path) or "\0" in path):
            yield path


def _is_called_by_user() -> bool:
    """Whether the nearest caller outside libraries is the user's code, and not mrmpi or an import.

    A module that sets `CALLS_USER_CODE` stands for the user, who may pass `np.load` as a mapper.
    """
    frame: FrameType | None = sys._getframe(2)
    if frame and frame.f_code is _RecordingEnvironment.__getitem__.__code__:
        frame = frame.f_back
    while frame:
        module_name = frame.f_globals.get("__name__") or ""
        if module_name.startswith(("importlib._bootstrap", "_frozen_importlib")):
            return False
        if is_mrmpi_module(module_name):
            if not module_name.startswith("mrmpi.io."):  # Users call it through `open_matrix`.
                return "CALLS_USER_CODE" in frame.f_globals
        elif not is_library_file(frame.f_code.co_filename):
            return True
        frame = frame.f_back
    return True  # a thread of a pool
