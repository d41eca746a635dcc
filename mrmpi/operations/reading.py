"""Files as feeds of records."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from mrmpi.engine.feeds import Feed
from mrmpi.engine.memory import Limits
from mrmpi.engine.origin import ORIGIN, Origin
from mrmpi.engine.worker import Worker
from mrmpi.io.files import File, Span
from mrmpi.io.matrix import Source
from mrmpi.io.text import Lines, read_lines, read_whole
from mrmpi.io.versions import check_same_versions, make_changed_error
from mrmpi.kernels.columns import Column, from_list, take
from mrmpi.operations.holding import spread

if TYPE_CHECKING:
    from mrmpi.io.csv_rows import CsvReader
    from mrmpi.io.store.records import RecordStore

Splits = Sequence[Sequence[Span]]
_SAMPLES_PER_PROBE, _PROBE_BYTES = 8, 1024


def text(splits: Splits, limits: Limits, raw: bool, with_source: bool) -> Feed:
    def lines_of(span: Span) -> Iterator[Lines]:
        return read_lines(span, raw, limits.batch_bytes, limits.record_bytes)

    def read(span: Span) -> Iterator[Column]:
        for lines in lines_of(span):
            batch: Column = lines.strings
            if with_source:
                names = take(from_list([span.file.name]), np.zeros(len(batch), np.intp))
                batch = (names, lines.offsets()), batch
            ORIGIN.set(Origin(span.file.name, batch, partial(_byte, lines)))
            yield batch

    def probe(wanted: int, part: int, parts: int) -> Iterator[Column]:
        ends, probes = np.cumsum([s.stop - s.start for s in spans]), wanted // _SAMPLES_PER_PROBE
        # One random place in each of some equal stretches, so that no pattern in the data misleads.
        places = np.arange(part, probes, parts)
        places = (places + np.random.default_rng(part).random(len(places))) * ends[-1] / probes
        for place in places.astype(np.int64).tolist() if ends[-1] else []:
            index = int(np.searchsorted(ends, place, "right"))
            start = spans[index].stop - int(ends[index]) + place
            file = spans[index].file
            for lines in lines_of(Span(file, start, min(start + _PROBE_BYTES, file.size))):
                yield lines.strings

    spans = [span for split in splits for span in split]
    probed = not with_source and not any(span.file.codec for span in spans)
    return _feed(splits, read)._replace(probe=probe if probed else None)


def whole_files(splits: Splits, limits: Limits, raw: bool) -> Feed:
    def read(span: Span) -> Iterator[Column]:
        batch = from_list([(span.file.name, read_whole(span.file, raw, limits.record_bytes))])
        yield _from(span.file, batch)

    return _feed(splits, read)


def csv(worker: Worker, splits: Splits, reader: CsvReader) -> Feed:
    """Collective. A file that is cut is first searched for quotes, to learn where rows begin."""
    from mrmpi.io.csv_quotes import between_rows

    parts = [span for split in splits for span in split if span.stop - span.start < span.file.size]
    scans = spread(worker, len(parts), lambda number: reader.scan(parts[number]))
    moved = between_rows(dict(zip(parts, scans, strict=True)))
    return _feed(
        splits, lambda span: map(partial(_from, span.file), reader.read(moved.get(span, span)))
    )


def parquet(splits: Splits, limits: Limits, names: Sequence[str]) -> Feed:
    from mrmpi.io.parquet import read_parquet

    def read(span: Span) -> Iterator[Column]:
        for first, batch in read_parquet(span, names, limits.batch_bytes):
            ORIGIN.set(Origin(span.file.name, batch, partial(_row, first)))
            yield batch

    return _feed(splits, read)


def stored(store: RecordStore, worker: Worker) -> Feed:
    """Collective. Each rank has read the manifest by itself, perhaps before and after a change."""
    checksums = [shard.checksum for shard in store.shards]
    if worker.on_first_rank(lambda: checksums) != checksums:
        raise make_changed_error(store.name, "the ranks have read different manifests")
    return Feed(len(store.shards), partial(store.read, worker.scratch), near=store.hosts_of)


def check_same_source(source: Source, worker: Worker) -> None:
    """Collective. Each rank has opened the matrix by itself, perhaps before and after a change."""
    check_same_versions(worker.on_first_rank(lambda: source.files), source.files)


def _feed(splits: Splits, read: Callable[[Span], Iterator[Column]]) -> Feed:
    return Feed(len(splits), lambda number: (b for span in splits[number] for b in read(span)))


def _from(file: File, batch: Column) -> Column:
    ORIGIN.set(Origin(file.name, batch))
    return batch


def _byte(lines: Lines, row: int) -> str:
    return f"byte {lines.offsets()[row]}"


def _row(first: int, row: int) -> str:
    return f"row {first + row}"
