"""A store of records: a shard for each part, with a group of typed datasets for each batch."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from datetime import date, datetime
from functools import partial
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

import h5py
import numpy as np
import xxhash

from mrmpi.errors import InputError, StoreError
from mrmpi.io.disk import flush
from mrmpi.io.store.copies import Shards, pieces
from mrmpi.io.store.hosts import HOSTS
from mrmpi.io.store.manifest import Copy, read_document, shards_as_json, shards_in, write_document
from mrmpi.io.versions import iterate_unchanged, pin_version
from mrmpi.kernels.columns import Column, from_list, length, objects, to_list
from mrmpi.kernels.keys import MAX_NESTING
from mrmpi.kernels.strings import Strings, padded

_CONTAINERS = {kind.__name__: kind for kind in (tuple, list, set, frozenset, dict)}
_FOLD_SUFFIX = " fold"


def _format_datetime(value: datetime) -> str:
    """With no zone, only `fold` tells the two passes of an hour that the clock repeats."""
    return value.isoformat() + (_FOLD_SUFFIX if value.fold and value.tzinfo is None else "")


def _parse_datetime(text: str) -> datetime:
    value = datetime.fromisoformat(text.removesuffix(_FOLD_SUFFIX))
    return value.replace(fold=1) if text.endswith(_FOLD_SUFFIX) else value


_AS_TEXT: dict[str, Any] = {
    "int": (hex, lambda text: int(text, 16)),  # beyond 64 bits
    "complex": (repr, complex),
    "str": (lambda s: s.encode(errors="surrogatepass"), lambda b: b.decode(errors="surrogatepass")),
    "date": (date.isoformat, date.fromisoformat),
    "datetime": (_format_datetime, _parse_datetime),
    "NoneType": (lambda _: "", lambda _: None),
}


class RecordShard(NamedTuple):
    copies: list[Copy]
    size: int
    checksum: str  # of the whole file
    records: int


def write_shard(path: Path, batches: Iterable[Column]) -> RecordShard:
    records = 0
    with h5py.File(path, "x", libver=("v108", "v110"), locking=False) as file:
        for number, batch in enumerate(batches):
            _write(file, str(number), batch)
            records += length(batch)
    flush(path)
    size = path.stat().st_size
    return RecordShard([], size, _checksum(path.parent, Copy(None, path.name), size), records)


def write_manifest(folder: Path, shards: Sequence[RecordShard]) -> None:
    write_document(folder, {"kind": "records", "shards": shards_as_json(shards)})


class RecordStore(Shards):
    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder, self.bad_copies = name, folder, set()
        self.shards = read_document(name, folder, {"records": partial(shards_in, kind=RecordShard)})

    def verify(self, shard: RecordShard, copy: Copy, also_to: IO[bytes] | None = None) -> None:
        if _checksum(self.folder, copy, shard.size, also_to) != shard.checksum:
            raise OSError("it does not match its checksum")

    def hosts_of(self, number: int) -> list[str]:
        return [copy.host for copy in self.shards[number].copies if copy.host]

    def read(self, scratch: Path | None, number: int) -> Iterator[Column]:
        """A shard on another host is fetched whole, into the folder `scratch`."""
        shard = self.shards[number]
        with ExitStack() as fetched:

            def checked(copy: Copy) -> Iterator[Column]:  # so that HDF5 never sees a damaged file
                if HOSTS.get().distance(copy.host) == 1:
                    file = fetched.enter_context(TemporaryFile(dir=scratch))
                    self.verify(shard, copy, file)
                    return _read_batches(file)
                path = self.folder / copy.path
                version = pin_version(str(Path(self.name, copy.path)), path)
                self.verify(shard, copy)
                return iterate_unchanged([version], _read_batches(path))

            yield from self.from_any(shard, checked)


def _read_batches(shard: Path | IO[bytes]) -> Iterator[Column]:
    with h5py.File(shard, locking=False) as file:
        for batch in range(len(file)):
            yield _read(file[str(batch)])


def _checksum(folder: Path, copy: Copy, size: int, also_to: IO[bytes] | None = None) -> str:
    digest = xxhash.xxh3_64()
    for _, piece in pieces(folder, copy, size):
        digest.update(piece.data)
        if also_to:
            also_to.write(piece.data)
    return digest.hexdigest()


def _write(parent: Any, name: str, column: Column) -> None:
    if parent.name.count("/") > 2 * MAX_NESTING:
        raise InputError(f"a store takes records that nest at most {MAX_NESTING} deep")
    column = column if length(column) else np.empty(0)
    if isinstance(column, np.ndarray) and _is_numeric(column.dtype):
        parent[name] = column
        return
    kind, parts = _taken_apart(column)
    group = parent.create_group(name)
    group.attrs["kind"] = kind
    for number, part in enumerate(parts):
        _write(group, str(number), part)


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    return all(_is_numeric(dtype[n]) for n in dtype.names) if dtype.names else dtype.kind in "biufc"


def _taken_apart(column: Column) -> tuple[str, Sequence[Column]]:
    """A name for the column's kind, and simpler columns that `_read` can rebuild it from."""
    if isinstance(column, tuple):
        return "fields", column
    if isinstance(column, Strings):
        return "text" if column.text else "bytes", [column.as_lines(), column.sizes]
    if column.dtype.kind in "Mm":
        return "times", [column.view(np.int64), from_list([column.dtype.str])]
    values, rows = list(map(_plain, to_list(column))), defaultdict(list)
    for row, value in enumerate(values):
        dtype = value.dtype if isinstance(value, np.ndarray | np.generic) else ""
        rows[type(value), str(dtype)].append(row)
    if len(rows) > 1:
        tags = np.empty(len(values), np.int64)
        for tag, some in enumerate(rows.values()):
            tags[some] = tag
        return "mixed", [
            tags,
            *(from_list([values[row] for row in some]) for some in rows.values()),
        ]
    kind = type(values[0])
    if (typed := from_list(values)).__class__ is not np.ndarray or typed.dtype != object:
        return "mixed", [np.zeros(len(values), np.int64), typed]
    if kind is np.ndarray and values[0].dtype.kind in "biufcMm":
        shapes = objects([list(value.shape) for value in values])
        return "arrays", [shapes, np.concatenate([value.reshape(-1) for value in values])]
    if issubclass(kind, np.number | np.bool | np.datetime64):
        return "scalars", [np.array(values)]
    if kind in _CONTAINERS.values():
        items = chain.from_iterable(map(dict.items, values) if kind is dict else values)
        return kind.__name__, [np.array(list(map(len, values)), np.int64), from_list(list(items))]
    if kind.__name__ in _AS_TEXT and kind.__module__ in ("builtins", "datetime"):
        return kind.__name__, [from_list(list(map(_AS_TEXT[kind.__name__][0], values)))]
    raise InputError(
        f"a store cannot hold a value of type {kind.__name__}; it takes None, numbers, strings, "
        "bytes, dates, numeric arrays, and tuples, lists, sets and dicts of these"
    )


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray) and np.ma.is_masked(value):
        raise InputError("a store cannot hold a masked array; fill it first")
    if isinstance(value, np.str_ | np.bytes_):
        return value.item()
    return tuple(value) if isinstance(value, tuple) else value


def _read(node: Any) -> Column:
    if isinstance(node, h5py.Dataset):
        return node[...]
    kind, parts = node.attrs["kind"], [_read(node[str(number)]) for number in range(len(node))]
    if kind == "fields":
        return tuple(parts)
    if kind in ("text", "bytes"):
        data, sizes = parts
        if (sizes < 0).any() or sum(sizes.tolist()) + len(sizes) != len(data):
            raise StoreError(f"{node.file.filename} is damaged: its strings do not fit their sizes")
        buffer = padded(len(data))
        buffer[: len(data)] = data
        return Strings.end_to_end(buffer, sizes, kind == "text")
    if kind == "times":
        return parts[0].view(parts[1][0])
    if kind == "scalars":
        return objects(list(parts[0]))
    if kind == "arrays":
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in parts[0]])
        return objects(list(map(np.reshape, np.split(parts[1], ends[:-1]), parts[0], strict=True)))
    head, *rest = (iter(to_list(part)) for part in parts)
    if kind == "mixed":
        return objects([next(rest[tag]) for tag in head])
    if kind in _CONTAINERS:
        return objects([_CONTAINERS[kind](islice(rest[0], size)) for size in head])
    return objects(list(map(_AS_TEXT[kind][1], head)))
