"""The part of a job's fingerprint that can be checked before the job runs: its files and code."""

import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from mrmpi.engine.fingerprint.ownership import is_library_file
from mrmpi.engine.fingerprint.reads import Access, AccessLog, compute_file_version
from mrmpi.errors import InputError
from mrmpi.io.files import find_files


class Provenance:
    """Rank 0 keeps it. Each version is taken when the job first meets the file."""

    def __init__(self, arguments: Sequence[str] | None, access_log: AccessLog) -> None:
        if arguments is None:
            arguments = sys.orig_argv[1:] if sys.argv[:1] == ["-c"] else sys.argv
        self.job = [sys.modules["mrmpi"].__version__, sys.version, os.getcwd(), *arguments]
        # Versions by name, in the tables "sources" and "inputs" and in those of an `Access`.
        self._tables = defaultdict[str, dict[str, str | None]](dict)
        self._access_log = access_log
        self._module_count = 0
        self.note_code()

    def note_code(self) -> None:
        """The user's own files by their contents, and installed packages by their times."""
        if self._module_count == len(sys.modules):
            return
        self._module_count, sources = len(sys.modules), self._tables["sources"]
        for name, module in list(sys.modules.items()):
            file = getattr(module, "__dict__", {}).get("__file__")
            top, dot, _ = name.partition(".")
            if not isinstance(file, str) or top in sys.stdlib_module_names or file in sources:
                continue
            if not (dot and (top == "mrmpi" or is_library_file(file))):
                sources[file] = _compute_source_version(file)

    def note_input(self, name: str) -> None:
        if name not in self._tables["inputs"]:
            self._tables["inputs"][name] = compute_files_signature(name)

    def note_accesses(self, accesses: Iterable[Access]) -> None:
        for table, name, version in accesses:
            self._tables[table].setdefault(name, version)

    def inputs_in(self, output: Path) -> list[str]:
        """The inputs that would change if this were replaced."""
        return find_inputs_inside(self._tables["inputs"], output)

    def document(self) -> dict[str, Any]:
        return {"job": self.job, **{name: dict(table) for name, table in self._tables.items()}}

    def difference(self, earlier: dict[str, Any], own: Collection[str] = ()) -> str | None:
        """Why an earlier `document` is not of this job. The job itself changed its `own` inputs."""
        if earlier["job"] != self.job:
            return "it is from other arguments, another working folder or another version"
        ignored = {*own, *earlier.get("rewritten_files", ())}
        for table, compute_version in [
            ("sources", _compute_source_version),
            ("inputs", compute_files_signature),
            ("files", compute_file_version),
            ("new_files", compute_file_version),
        ]:
            for name, version in earlier.get(table, {}).items():
                if table == "new_files" and not os.path.exists(name):
                    continue
                if name not in ignored and compute_version(name) != version:
                    return f"{name} has changed since"
        for name, version in earlier.get("environment", {}).items():
            if self._access_log.get_environment_version(name) != version:
                return f"the environment variable {name} has changed since"
        return None

    def inherit(self, earlier: dict[str, Any]) -> None:
        for name in earlier.keys() - {"job"}:
            self._tables[name] |= earlier[name]


def find_missing_task_output(document: dict[str, Any]) -> str | None:
    """A file that a finished task wrote, and that a resumed job would not write again."""
    for path in document.get("task_outputs", ()):
        if path not in document.get("rewritten_files", ()) and not os.path.exists(path):
            return str(path)
    return None


def find_inputs_inside(names: Iterable[str], output: Path) -> list[str]:
    inputs = []
    for name in names if output.exists() else ():
        with suppress(InputError):
            if any(Path(file.path).is_relative_to(output) for file in find_files([name])):
                inputs.append(name)
    return inputs


def compute_files_signature(name: str) -> str | None:
    """A digest of the names and versions of the files that a name or a pattern stands for."""
    with suppress(InputError):
        return xxhash.xxh3_64_hexdigest(ascii(find_files([name])).encode())
    return None


def _compute_source_version(file: str) -> str | None:
    with suppress(OSError):
        if is_library_file(file):
            return str(os.stat(file).st_mtime_ns)
        return xxhash.xxh3_64_hexdigest(Path(file).read_bytes())
    return None
