"""Check, repair and delete a store, whose shards may be on several hosts."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from mrmpi.engine.worker import Worker
from mrmpi.errors import StoreError
from mrmpi.io.disk import writing
from mrmpi.io.draft import SUCCESS_NAME
from mrmpi.io.store.copies import Shards, duplicate
from mrmpi.io.store.manifest import MANIFEST_NAME, VIEW_NAME, Copy, rewrite_copies
from mrmpi.io.store.placement import folders_of, is_ours
from mrmpi.operations.holding import spread
from mrmpi.operations.outputs import delete_folders


def faults(worker: Worker, store: Shards) -> dict[Copy, str]:
    """Collective. Read every copy, on its own host, and describe the bad ones."""
    copies = [(shard, copy) for shard in store.shards for copy in shard.copies]
    found = _each(worker, [copy.host for _, copy in copies], lambda n: store.fault(*copies[n]))
    return {copy: fault for (_, copy), fault in zip(copies, found, strict=True) if fault}


def repair(worker: Worker, store: Shards) -> int:
    """Collective. Replace each bad copy by a good one. Returns how many there were."""
    bad, load = faults(worker, store), Counter[str | None]()
    jobs, moved, lost = [], {}, []
    for number, shard in enumerate(store.shards):
        good = [copy for copy in shard.copies if copy not in bad]
        places = list(shard.copies)
        for index, copy in enumerate(shard.copies):
            if copy not in bad:
                continue
            if good and is_ours(copy) and (place := _place(worker, copy, places, load)):
                places[index] = place
                jobs.append((good[0], place, shard.size))
            else:
                lack = "no other host can take it" if good else "it has no good copy"
                lost.append(f"{bad[copy]}, and {lack}")
        if places != shard.copies:
            moved[number] = places

    def copy_one(number: int) -> None:
        with writing(store.name):
            duplicate(store.folder, *jobs[number])

    def record() -> None:
        with writing(store.name):
            rewrite_copies(store.name, store.folder, moved)

    _each(worker, [place.host for _, place, _ in jobs], copy_one)
    if moved:
        worker.on_first_rank(record)
    if lost:
        raise StoreError(summary(lost))
    return len(jobs)


def delete(worker: Worker, store: Shards) -> None:
    """Collective."""
    copies = [copy for shard in store.shards for copy in shard.copies]
    folders = folders_of(copies)
    if absent := sorted({str(host) for host, _ in folders} - set(worker.hosts.names)):
        raise StoreError(f"{store.name} has shards on {absent[0]}, where the job has no rank")

    def delete_shared() -> int:
        inode = store.folder.stat().st_ino
        shards = [copy.path for copy in copies if not copy.host and is_ours(copy)]
        with writing(store.name):
            for name in SUCCESS_NAME, MANIFEST_NAME, VIEW_NAME, *shards:
                Path(store.folder, name).unlink(missing_ok=True)
            if not any(store.folder.iterdir()):
                store.folder.rmdir()
        return inode

    delete_folders(worker, folders, worker.on_first_rank(delete_shared))


def summary(faults: Sequence[str]) -> str:
    return "; ".join(faults[:10]) + f"; and {len(faults) - 10} more" * (len(faults) > 10)


def _place(
    worker: Worker, copy: Copy, places: list[Copy], load: Counter[str | None]
) -> Copy | None:
    """Its old place, or if that host is gone the same path on one that has no copy."""
    if worker.hosts.distance(copy.host) < 2:
        return copy
    free = [host for host in worker.hosts.names if host not in [place.host for place in places]]
    if not free:
        return None
    load[host := min(free, key=load.__getitem__)] += 1
    return Copy(host, copy.path)


def _each[T](worker: Worker, hosts: Sequence[str | None], function: Callable[[int], T]) -> list[T]:
    """Collective. `function(n)` on the host `hosts[n]`, or on any if that is not in the job."""

    def home(number: int) -> int:
        ranks = worker.hosts.ranks.get(hosts[number] or "") or range(worker.size)
        return ranks[number % len(ranks)]

    return spread(worker, len(hosts), function, home)
