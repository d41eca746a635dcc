"""`mrmpi store info`, `check`, `repair` and `delete`."""

from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

from mrmpi.cli import preview
from mrmpi.cli.operands import open_operand
from mrmpi.cli.session import Session, counted
from mrmpi.errors import InputError, OutputError, StoreError
from mrmpi.io.formats import Format, Location
from mrmpi.io.matrix import Source
from mrmpi.io.store.manifest import VERSION, VIEW_NAME, count_blocks
from mrmpi.io.store.opening import open_store
from mrmpi.io.store.reader import Store
from mrmpi.io.store.records import RecordStore
from mrmpi.operations import upkeep
from mrmpi.sizes import format_bytes


def info(session: Session, options: Namespace) -> None:
    if picture := options.heat_map:
        session.once(lambda: _check_picture(picture, options.overwrite))
    location = Location.parse(options.store)
    source: Source | RecordStore
    if location.format is Format.STORE and location.path.is_dir():
        source = open_store(options.store)
        rows, data = _of_store(source)
    else:
        source = open_operand(session, options, options.store)
        rows = {"matrix": f"{source.shape[0]}x{source.shape[1]} {source.dtype}"}
        data = {"shape": source.shape, "dtype": source.dtype.name}
    if isinstance(source, RecordStore):
        if picture:
            raise InputError(f"{source.name} holds records, so it has no heat map")
        session.report(rows, data)
        return
    if picture:
        preview.heat_map(session, source, picture)
    try:
        entries = preview.corner(session, source)
    except StoreError as error:  # Its shards may be on other hosts.
        rows["corner"] = f"not shown: {error}"
    else:
        indent = "\n" + " " * (max(map(len, rows)) + 2)
        rows["corner"] = preview.as_text(entries, source.shape).replace("\n", indent)
        data["corner"] = [list(map(str, row)) for row in entries.tolist()]
    session.report(rows, data)


def _check_picture(path: Path, overwrite: bool) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise OutputError(f"a heat map is a .png, .svg or .pdf file, unlike {path}")
    if path.exists() and not overwrite:
        raise OutputError(f"{path} exists; pass --overwrite to replace it")


def _of_store(store: Store | RecordStore) -> tuple[dict[str, Any], dict[str, Any]]:
    store.require_shards()
    size = sum(shard.size for shard in store.shards)
    rows, data = _of_matrix(store) if isinstance(store, Store) else _of_records(store)
    copies = min((len(shard.copies) for shard in store.shards), default=1)
    hosts = sorted({copy.host for shard in store.shards for copy in shard.copies if copy.host})
    rows["shards"] = f"{len(store.shards)}, {format_bytes(size)} in all"
    rows["copies"] = f"{copies}, {'on ' + ' '.join(hosts) if hosts else 'beside the manifest'}"
    data |= {"shards": len(store.shards), "bytes": size, "copies": copies, "hosts": hosts}
    return rows | {"format": VERSION}, data | {"format": VERSION}


def _of_records(store: RecordStore) -> tuple[dict[str, Any], dict[str, Any]]:
    rows = {"records": sum(shard.records for shard in store.shards)}
    return rows, rows.copy()


def _of_matrix(store: Store) -> tuple[dict[str, Any], dict[str, Any]]:
    manifest = store.manifest
    grid, absent = manifest.grid, count_blocks(manifest.absent)
    rows = {
        "matrix": f"{grid.shape[0]}x{grid.shape[1]} {manifest.dtype}",
        "blocks": f"{grid.blocks} of {grid.block[0]}x{grid.block[1]}",
        "absent": f"{counted(absent, 'block')}, filled with {manifest.fill}",
    }
    data = {
        "shape": grid.shape,
        "dtype": manifest.dtype.name,
        "block": grid.block,
        "blocks": grid.blocks,
        "absent_blocks": absent,
        "fill": str(manifest.fill),
    }
    return rows, data


def check(session: Session, options: Namespace) -> None:
    store = open_store(options.store)
    faults = list(session.act("check", partial(upkeep.faults, store=store)).values())
    beside = not any(copy.host for shard in store.shards for copy in shard.copies)
    if isinstance(store, Store) and beside and not (store.folder / VIEW_NAME).is_file():
        faults.append(f"{store.name} has lost its view, {VIEW_NAME}; converting it makes a new one")
    if faults:
        raise StoreError(upkeep.summary(faults))
    checked = counted(len(store.shards), "shard")
    session.finish(f"{store.name} is whole. Checked {checked}", whole=True)


def repair(session: Session, options: Namespace) -> None:
    store = open_store(options.store)
    count = session.act("repair", partial(upkeep.repair, store=store))
    copies = f"{count} bad {'copy' if count == 1 else 'copies'}"
    session.finish(f"{store.name} is whole. Replaced {copies}", whole=True, repaired=count)


def delete(session: Session, options: Namespace) -> None:
    store = open_store(options.store)
    session.act("delete", partial(upkeep.delete, store=store))
    session.finish(f"Deleted {store.name}")
