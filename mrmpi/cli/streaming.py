"""`mrmpi streaming`: Hadoop's options and settings, as a job."""

import os
import re
import shutil
import stat
import tempfile
from argparse import Namespace
from itertools import chain
from pathlib import Path

from mrmpi.apps.pipes import Shell
from mrmpi.apps.streaming import Streaming
from mrmpi.cli.session import Session
from mrmpi.errors import InputError
from mrmpi.io.disk import reading

MAX_KEY_FIELDS = 100
# Settings that would change a result. Any other only reaches the commands' environment.
_UNSUPPORTED = re.compile(
    r"separator|comparator|^stream\.(num\.reduce|map\.|reduce\.)|(format|mapred\.output)\.compress$"
)
_DEFAULTS = ("false", "\t", "\\t", "text")
_IDENTITY = re.compile(r"org\.apache\.hadoop\.mapred\.lib\.Identity(Mapper|Reducer)")


def run(session: Session, options: Namespace) -> None:
    options.inputs += [
        name.removeprefix("file://") for names in options.more_inputs for name in names.split(",")
    ]
    settings = dict(options.settings)
    if "" in (options.mapper, options.reducer, options.combiner):
        raise InputError("a command is empty; leave its option out, or give cat")
    if refused := [n for n in settings if _UNSUPPORTED.search(n) and settings[n] not in _DEFAULTS]:
        raise InputError(
            f"the setting {refused[0]} is not supported; do that in the mapper or reducer"
        )
    files = [entry for names in chain(*options.files) for entry in names.split(",")]
    folder = _working_folder(session, files) if files else None
    commands = " ".join(filter(None, (options.mapper, options.reducer, options.combiner)))
    scripts = filter(os.path.isfile, re.findall(r"(?<![>\w./-])(?<!> )[\w./-]+", commands))
    session.depends_on(*scripts, *(entry.partition("#")[0] for entry in files))
    # As in Hadoop, a script in the working folder runs by its bare name.
    path = os.pathsep.join([folder, *os.get_exec_path()] if folder else [*os.get_exec_path(), "."])
    environment = {re.sub(r"\W", "_", name): value for name, value in settings.items()}
    lenient = settings.get("stream.non.zero.exit.is.failure", "").lower() == "false"
    shell = Shell(
        folder,
        os.environ | {"PATH": path} | environment | dict(options.variables),
        range(126) if lenient else options.accept_status,
        session.limits.record_bytes,
        lambda name, amount: session.counter(name).add(amount),
        session.say,
    )
    session.on_leaving(shell.end_all)
    tasks = _number(settings, r"(\d+)", "mapreduce.job.reduces", "mapred.reduce.tasks")
    partitions = next(n for n in (options.partitions, tasks, 1) if n is not None)
    key_fields = _number(settings, r"(\d+)", "stream.num.map.output.key.fields") or 1
    partition_fields = _number(
        settings,
        r"(?:-k1,)?(\d+)",
        "mapreduce.partition.keypartitioner.options",
        "mapred.text.key.partitioner.options",
        "num.key.fields.for.partition",
    )
    if max(key_fields, partition_fields or 0) > MAX_KEY_FIELDS:
        raise InputError(f"a key has at most {MAX_KEY_FIELDS} fields")
    job = Streaming(
        shell,
        _IDENTITY.sub("cat", options.mapper),
        options.reducer and _IDENTITY.sub("cat", options.reducer),
        options.combiner,
        0 if options.reducer == "NONE" else partitions,
        key_fields,
        partition_fields if options.partitioner else None,
    )
    session.write(job.run(session.lines(with_source=True)))


def _number(settings: dict[str, str], form: str, *names: str) -> int | None:
    for name in filter(settings.__contains__, names):
        if not (match := re.fullmatch(form, settings[name][:18])):
            raise InputError(f"the setting {name}={settings[name]} is not supported")
        return int(match[1])
    return None


def _working_folder(session: Session, given: list[str]) -> str:
    """A scratch folder that holds the files that were named, as in Hadoop."""
    folder = tempfile.mkdtemp(prefix="mrmpi-", dir=session.scratch)
    session.on_leaving(lambda: shutil.rmtree(folder, ignore_errors=True))
    for name, _, alias in (entry.partition("#") for entry in given):
        source, target = Path(name).absolute(), Path(folder, Path(alias or name).name)
        with reading(name):
            if source.is_file() and not os.access(source, os.X_OK):
                shutil.copyfile(source, target)
                target.chmod(stat.S_IRWXU)  # Hadoop runs a script whatever its mode.
            else:
                target.symlink_to(source.resolve(strict=True))
    return folder
