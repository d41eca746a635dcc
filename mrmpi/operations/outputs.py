"""The life of an output: lock, draft, commit. A checkpoint may keep the draft for a later run."""

import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from mrmpi.engine.team import Team
from mrmpi.engine.worker import Worker
from mrmpi.errors import CheckpointError, OutputError
from mrmpi.io.disk import writing
from mrmpi.io.draft import Draft, earlier_drafts, hidden_beside, identity, is_uncommitted
from mrmpi.io.locks import Lock
from mrmpi.io.store.manifest import Copy, copies_in
from mrmpi.io.store.placement import Placement, delete_folder, folders_of, is_listed


class Output[D: Draft]:
    """Collective, except for `close`."""

    def __init__(self, team: Team, draft: D, action: str) -> None:
        self._team, self._recovery, self.draft = team, team.lead.recovery, draft
        self._lock: Lock | None = None
        self._closed = self._committing = False
        team.on_leaving(self.close)
        try:
            team.run(action, lambda worker: worker.on_first_rank(self._take_lock), logged=False)
            self.draft = team.run(action, self._create)
        except BaseException:
            self.close()
            raise
        self._recovery.paths |= {str(self.draft.folder), str(self.draft.result)}

    @property
    def placement(self) -> Placement:
        return self._placement(self.draft.token)

    def settle_shards(self, worker: Worker, shards: Sequence[Any]) -> None:
        """Tidy the hosts' disks, given all shards on rank 0. A resumed job may have lost some."""
        if not (placement := self.placement).disks:
            return
        listed = worker.on_first_rank(lambda: {c.path for shard in shards for c in shard.copies})
        with writing(self.draft.name):
            here = placement.settle(listed, self.draft.result) if worker.hosts.is_first else []
        found = {path for paths in worker.gather(here, to=[0]) for path in paths or ()}
        for shard in shards if worker.rank == 0 else ():
            if not found & {copy.path for copy in shard.copies}:
                host, path = shard.copies[0]
                raise CheckpointError(f"shard {path} was written on {host}, and is gone")

    def commit(self) -> None:
        draft, recovery = self.draft, self._recovery

        def run(worker: Worker) -> None:
            _save_if(partial(recovery.must_save_before, draft.folder, draft.target), worker)
            delete_folders(worker, *worker.on_first_rank(self._commit))
            worker.recovery.note_committed_output(draft.target)

        recovery.paths.discard(str(draft.result))
        self._committing = True
        try:
            self._team.run(f"committing {draft.name}", run)
        except OutputError:
            self._committing = any(is_listed(f, draft.target) for f in self.placement.folders)
            raise
        recovery.paths.add(str(draft.target))

    def delete(self) -> None:
        """`close`, and free the disk now."""
        self.close()
        is_saved = partial(self._recovery.is_needed, self.draft.folder)
        self._team.run(f"deleting {self.draft.name}", partial(_save_if, is_saved))

    def close(self) -> None:
        """On every rank, since any of them may be the last one running."""
        if self._closed:
            return
        self._closed = True
        self._recovery.paths.discard(str(self.draft.result))
        self._recovery.let_go(self.draft.folder, self._discard)
        if self._lock:
            self._lock.release()

    def _discard(self) -> None:
        self.draft.discard()
        if not self._committing:
            self.placement.discard()

    def _placement(self, token: str) -> Placement:
        settings = self._team.lead.settings
        return Placement(settings.copies, settings.disks, token, self.draft.target)

    def _take_lock(self) -> None:
        with writing(self.draft.name), suppress(FileNotFoundError, NotADirectoryError):
            try:
                self._lock = Lock(hidden_beside(self.draft.target, "lock"))
            except BlockingIOError:
                raise OutputError(f"another job is writing {self.draft.name}") from None

    def _create(self, worker: Worker) -> D:
        draft = self.draft

        def create() -> tuple[D, list[str]]:
            draft.overwrite |= self._team.may_replace(draft.target)
            with writing(draft.name):
                draft.check()
                dead = self._sweep() if self._lock and self._lock.held else []
                draft.allocate()
            return draft, dead

        created, dead = worker.on_first_rank(create)
        self.draft = created  # so that any rank can discard it
        for token in dead if worker.hosts.is_first else ():
            self._placement(token).discard()
        return created

    def _sweep(self) -> list[str]:
        """Delete the drafts of killed jobs. Returns the tokens of those with shards to delete."""
        target, dead = self.draft.target, []
        for token, folder in earlier_drafts(target).items():
            if not self._recovery.is_needed(folder):
                in_use = any(is_listed(f, target) for f in self._placement(token).folders)
                dead += [token] * (is_uncommitted(folder) and not in_use)
                shutil.rmtree(folder, ignore_errors=True)
        return dead

    def _commit(self) -> tuple[set[Copy], int]:
        """Returns the folders of shards that it has replaced, and the inode of their store."""
        draft = self.draft
        if self._recovery.earlier_commits.made(draft.target, draft.token):
            return set(), 0  # The job was killed just after this commit.
        before = folders_of(copies_in(draft.target))
        inode = draft.target.stat().st_ino if before else 0
        draft.overwrite |= self._team.may_replace(draft.target)
        with writing(draft.name):
            self._recovery.note_output(draft.target, draft.token, identity(draft.result))
            draft.commit()
        return before - folders_of(copies_in(draft.target)), inode


def delete_folders(worker: Worker, folders: set[Copy], store_inode: int) -> None:
    """Each host deletes its own folders of a store's shards."""
    for host, folder in folders if worker.hosts.is_first else ():
        if host == worker.hosts.here and not delete_folder(Path(folder), store_inode):
            worker.hosts.warn(f"leaving {folder} on {host}: the store was only a copy of its owner")


def _save_if(is_due: Callable[[], bool], worker: Worker) -> None:
    if worker.journal.remember(lambda: worker.on_first_rank(is_due)):
        worker.recovery.save_now()
