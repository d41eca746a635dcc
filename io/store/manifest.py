"""The manifest: what a store holds and where. A store exists once its manifest does."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash

from mrmpi.errors import InputError, StoreError
from mrmpi.io.disk import flush
from mrmpi.io.grid import Grid
from mrmpi.io.versions import File, read_version
from mrmpi.kernels.arrays import DType
from mrmpi.kernels.casting import numeric_type

FORMAT, VERSION, KINDS = "mrmpi-store", 1, ("matrix", "records")
MANIFEST_NAME, VIEW_NAME, VIEW_ATTRIBUTE = "manifest.json", "matrix.h5", "mrmpi_store"
Runs = list[tuple[int, int]]  # block numbers, as ranges from a start up to but without a stop


class Copy(NamedTuple):
    host: str | None  # None: on the file system that holds the manifest
    path: str  # relative to the store's folder, unless it is absolute


class Shard(NamedTuple):
    copies: list[Copy]
    size: int
    index_offset: int
    checksum: str  # of every byte that is not in a block, the index included
    blocks: Runs


class Manifest(NamedTuple):
    grid: Grid
    dtype: DType
    fill: Any  # a NumPy scalar: every entry of an absent block
    shards: list[Shard]
    absent: Runs

    @property
    def block_bytes(self) -> int:
        return self.grid.block[0] * self.grid.block[1] * self.dtype.itemsize

    @property
    def stored_dtype(self) -> DType:
        return self.dtype.newbyteorder("<")

    def write(self, folder: Path) -> None:
        document = {
            "kind": "matrix",
            "shape": self.grid.shape,
            "block": self.grid.block,
            "dtype": self.dtype.name,
            "fill": np.array(self.fill, self.stored_dtype).tobytes().hex(),
            "absent": self.absent,
            "shards": shards_as_json(self.shards),
        }
        write_document(folder, document)

    @classmethod
    def read(cls, name: str, folder: Path) -> Manifest:
        return read_document(name, folder, {"matrix": cls._parse})

    @classmethod
    def _parse(cls, document: dict[str, Any]) -> Manifest:
        dtype = numeric_type(document["dtype"])
        fill = np.frombuffer(bytes.fromhex(document["fill"]), dtype.newbyteorder("<"))[0]
        shards = shards_in(document, Shard)
        grid = Grid.of(tuple(document["shape"]), tuple(document["block"]))
        if not covers([*document["absent"], *(r for s in shards for r in s.blocks)], grid.blocks):
            raise ValueError("it does not list every block once")
        return cls(grid, dtype, fill, shards, document["absent"])


def shards_as_json(shards: Sequence[Any]) -> list[dict[str, Any]]:
    return [s._asdict() | {"copies": [copy._asdict() for copy in s.copies]} for s in shards]


def shards_in[T](document: dict[str, Any], kind: Callable[..., T]) -> list[T]:
    listed = document["shards"]
    return [kind(**s | {"copies": [Copy(**copy) for copy in s["copies"]]}) for s in listed]


def write_document(folder: Path, contents: dict[str, Any]) -> None:
    document = {"format": FORMAT, "version": VERSION, **contents}
    text = json.dumps(document | {"checksum": _checksum(document)})
    (new := folder / f"new-{MANIFEST_NAME}").write_text(text + "\n", encoding="ascii")
    flush(new)
    new.replace(folder / MANIFEST_NAME)


def copies_in(folder: Path) -> list[Copy]:
    """Every copy that a store of either kind lists; none if there is no such store."""
    with suppress(StoreError, OSError):
        return read_document("", folder, dict.fromkeys(KINDS, _copies))
    return []


def rewrite_copies(name: str, folder: Path, copies: Mapping[int, list[Copy]]) -> None:
    """Record the new places of some shards."""
    document = read_document(name, folder, dict.fromkeys(KINDS, dict))
    for number, places in copies.items():
        document["shards"][number]["copies"] = [copy._asdict() for copy in places]
    write_document(folder, document)
    flush(folder)


def _copies(document: dict[str, Any]) -> list[Copy]:
    return [Copy(**copy) for shard in document["shards"] for copy in shard["copies"]]


def read_document[T](name: str, folder: Path, parsers: Mapping[str, Callable[[Any], T]]) -> T:
    """Check a manifest, and pass it to the parser for its kind."""
    try:
        document = json.loads((folder / MANIFEST_NAME).read_bytes())
        if document["format"] != FORMAT:
            raise ValueError("it belongs to another program")
        if document["version"] > VERSION or document["kind"] not in KINDS:
            raise StoreError(
                f"{name} is a {document['kind']} store of format {document['version']}, but this "
                f"mrmpi reads {' and '.join(KINDS)} stores up to format {VERSION}; upgrade mrmpi"
            )
        if document.pop("checksum") != _checksum(document):
            raise ValueError("its checksum does not match")
        if document["kind"] not in parsers:
            raise StoreError(f"{name} is a {document['kind']} store, not a {min(parsers)} store")
        return parsers[document["kind"]](document)
    except FileNotFoundError:
        raise _make_missing_manifest_error(name) from None
    except StoreError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError, InputError) as error:
        raise StoreError(f"{Path(name, MANIFEST_NAME)} is damaged: {error}") from None


def pin_manifest(name: str, directory: Path) -> File:
    """Ranks that have pinned the same version of a manifest read the same store."""
    try:
        return read_version(name, directory / MANIFEST_NAME)
    except FileNotFoundError:
        raise _make_missing_manifest_error(name) from None


def _make_missing_manifest_error(name: str) -> StoreError:
    return StoreError(f"{name} is not a store: it has no {MANIFEST_NAME}")


def kind_of(name: str, folder: Path) -> str:
    kind: str = read_document(name, folder, dict.fromkeys(KINDS, itemgetter("kind")))
    return kind


def as_runs(numbers: Iterable[int]) -> Runs:
    """
    >>> as_runs([5, 0, 1, 2])
    [(0, 3), (5, 6)]
    """
    runs: Runs = []
    for number in sorted(numbers):
        start = runs.pop()[0] if runs and runs[-1][1] == number else number
        runs.append((start, number + 1))
    return runs


def count_blocks(runs: Runs) -> int:
    return sum(stop - start for start, stop in runs)


def covers(runs: Runs, blocks: int) -> bool:
    """Whether the runs hold each number below `blocks` exactly once."""
    ordered = sorted(runs)
    return [0, *(stop for _, stop in ordered)] == [*(start for start, _ in ordered), blocks]


def _checksum(document: dict[str, Any]) -> str:
    text = json.dumps(document, sort_keys=True, separators=(",", ":"))
    return xxhash.xxh3_64_hexdigest(text.encode())
