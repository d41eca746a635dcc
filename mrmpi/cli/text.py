"""`mrmpi wordcount`, `index`, `grep` and `sort`."""

import os
from argparse import Namespace

from mrmpi.apps import words
from mrmpi.cli.session import Session
from mrmpi.dataset import Dataset
from mrmpi.io.text import as_formatted_lines
from mrmpi.kernels.columns import coalesce

_FULL_BYTES = 1 << 17


def wordcount(session: Session, options: Namespace) -> None:
    _write_lines(session, words.wordcount(_in_full_batches(session.lines()), options.partitions))


def index(session: Session, options: Namespace) -> None:
    _write_lines(session, words.index(session.lines(with_source=True), options.partitions))


def sort(session: Session, options: Namespace) -> None:
    lines = session.lines(raw=True)
    _write_lines(session, lines.sort(reverse=options.reverse, partitions=options.partitions))


def grep(session: Session, options: Namespace) -> None:
    from mrmpi.apps.grep import grep
    from mrmpi.apps.patterns import Pattern

    given = os.fsencode(options.pattern)
    pattern = Pattern.parse(given, ignore_case=options.ignore_case, fixed=options.fixed_strings)
    lines = _in_full_batches(session.lines(raw=True))
    _write_lines(session, grep(lines, pattern, invert=options.invert_match))


def _write_lines(session: Session, records: Dataset) -> None:
    """The commands keep the bytes of their input, tabs and carriage returns included."""
    session.write(records.map_batches(as_formatted_lines))


def _in_full_batches(lines: Dataset) -> Dataset:
    """Each small file would be a batch of its own."""
    return lines.map_partitions(lambda batches: coalesce(batches, _FULL_BYTES), batches=True)
