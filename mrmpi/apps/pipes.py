"""Pass lines through a shell command."""

import fcntl
import os
import re
import selectors
import signal
import subprocess
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mrmpi.errors import BudgetError, JobError
from mrmpi.kernels.scanning import PADDING
from mrmpi.kernels.strings import Strings
from mrmpi.sizes import format_bytes

_PIPE_BYTES = 1 << 20
_SHOWN_LINES, _SHOWN_BYTES = 20, 4096
_COUNTER = re.compile(rb"reporter:counter:([^,]*),(.*), *([+-]?[0-9]{1,19})\s*")


@dataclass
class Shell:
    """Runs commands, several at a time if need be."""

    folder: str | None
    environment: Mapping[str, str]
    accepted: Collection[int]  # exit statuses besides 0
    line_bytes: int  # the longest line that a command may write
    count: Callable[[str, int], None]
    say: Callable[[str], None]
    _heard: set[str] = field(default_factory=set)
    _running: set[int] = field(default_factory=set)

    def pipe(
        self, role: str, command: str, batches: Iterator[Strings], variables: Mapping[str, str]
    ) -> Iterator[Strings]:
        """The lines that `command` writes, as bytes. It need not read all of its input."""
        messages = _Messages(self.count)
        with subprocess.Popen(
            command,
            bufsize=0,
            shell=True,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=self.folder,
            env={**self.environment, **variables},
            process_group=0,  # so that all of a pipeline can be ended
        ) as process:
            self._running.add(process.pid)
            try:
                yield from _lines(_exchange(process, batches, messages), self.line_bytes)
                status = process.wait()
            finally:
                self._end(process.pid)
        if status and status not in self.accepted:
            error = JobError(f"the {role} `{command}` {_ending(status)}{messages.last()}")
            raise error from subprocess.CalledProcessError(status, command)
        if messages.last() and role not in self._heard:  # `sh` hides a failure inside a pipeline.
            self._heard.add(role)
            self.say(f"The {role} succeeded{messages.last()}")

    def end_all(self) -> None:
        for group in list(self._running):
            self._end(group)

    def _end(self, group: int) -> None:
        self._running.discard(group)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)


class _Messages:
    """A command's standard error: counters are counted, and the last other lines are kept."""

    def __init__(self, count: Callable[[str, int], None]) -> None:
        self._count, self._rest = count, b""
        self._lines: deque[bytes] = deque(maxlen=_SHOWN_LINES)

    def feed(self, data: bytes) -> None:
        *lines, rest = (self._rest + data).split(b"\n")
        self._rest = rest[-_SHOWN_BYTES:]
        for line in lines:
            if match := _COUNTER.fullmatch(line):
                self._count(b".".join(match.group(1, 2)).decode(errors="replace"), int(match[3]))
            elif line and not line.startswith(b"reporter:status:"):
                self._lines.append(line[:_SHOWN_BYTES])

    def last(self) -> str:
        text = b"\n  ".join(self._lines).decode(errors="replace")
        return f". Its standard error ended:\n  {text}" if text else ""


def _exchange(
    process: subprocess.Popen[bytes], batches: Iterator[Strings], messages: _Messages
) -> Iterator[bytes]:
    """Serve all three pipes at once, since a command may block on any of them."""
    pipes: list[Any] = [process.stdin, process.stdout, process.stderr]
    unsent = memoryview(b"")
    with selectors.DefaultSelector() as selector:
        for pipe in pipes:
            os.set_blocking(pipe.fileno(), False)
            with suppress(OSError):  # Past a quota, pipes stay small.
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            event = selectors.EVENT_WRITE if pipe is process.stdin else selectors.EVENT_READ
            selector.register(pipe, event, pipe)
        while selector.get_map():
            for key, _ in selector.select():
                if key.data is process.stdin:
                    unsent = unsent or next((b.as_lines().data for b in batches if len(b)), unsent)
                    with suppress(BrokenPipeError):
                        if unsent:
                            unsent = unsent[os.write(key.fd, unsent) :]
                            continue
                elif data := os.read(key.fd, _PIPE_BYTES):
                    if key.data is process.stdout:
                        yield data
                    else:
                        messages.feed(data)
                    continue
                selector.unregister(key.data)
                key.data.close()
    messages.feed(b"\n")


def _lines(chunks: Iterator[bytes], line_bytes: int) -> Iterator[Strings]:
    pending = bytearray()
    for chunk in chunks:
        pending += chunk
        if len(pending) >= _PIPE_BYTES and (end := chunk.rfind(b"\n")) >= 0:
            end += len(pending) - len(chunk) + 1
            yield from _split(pending[:end])
            del pending[:end]
        if len(pending) > max(line_bytes, _PIPE_BYTES):
            raise BudgetError(
                f"a command wrote a line longer than the {format_bytes(line_bytes)} that a rank "
                "has for one; raise --memory"
            )
    if pending:
        yield from _split(pending.removesuffix(b"\n") + b"\n")


def _split(data: bytearray) -> Iterator[Strings]:
    buffer = np.frombuffer(data + bytes(PADDING), np.uint8)
    for lines in Strings.batches_of_lines(buffer, 0, len(data), _PIPE_BYTES // 32, text=False):
        yield lines.without_last(ord("\r"))  # as Hadoop does


def _ending(status: int) -> str:
    if status < 0:
        return f"was ended by signal {-status} ({signal.strsignal(-status)})"
    if status == 1:
        return "exited with status 1 (if that is no failure, as for grep, pass --accept-status 1)"
    return f"exited with status {status}"
