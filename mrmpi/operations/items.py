"""The items that a script passes to `from_items` and `from_local`."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from mrmpi.engine.feeds import Feed
from mrmpi.engine.fingerprint.hashing import compute_digest
from mrmpi.engine.worker import Worker
from mrmpi.errors import InputError
from mrmpi.kernels.isolation import freeze_record
from mrmpi.kernels.objects import IMMUTABLE_TYPES


def list_items(items: Iterable[Any]) -> list[Any]:
    """A set's own order differs between processes, so it gets one that does not."""
    if not isinstance(items, set | frozenset):
        return list(items)
    if set(map(type, items)) in ({int}, {str}, {bytes}):
        return sorted(items)
    records = sorted(items, key=compute_digest)
    with suppress(TypeError):  # The order by digest settles what a partial order leaves open.
        return sorted(records)
    return records


def freeze_items(records: list[Any]) -> list[Any]:
    """A snapshot, which later changes to the script's objects do not reach."""
    if IMMUTABLE_TYPES.issuperset(map(type, records)):
        return records
    return [freeze_record(record)[0] for record in records]


def require_same_items(feed: Feed, digest: int | None) -> Callable[[Worker], list[Feed]]:
    """Return a plan's step that compares the ranks' `digest`, if there is one, and gives `feed`."""

    def compare(worker: Worker) -> list[Feed]:
        if digest is not None and len(set(worker.gather(digest))) > 1:
            raise InputError(
                "the items of from_items differ between ranks, in value or in order, so some "
                "would be lost and others repeated. Compute them with mr.once(function), which "
                "gives every rank the same list; or use from_local if each rank has its own"
            )
        return [feed]

    return compare
