"""Where a store's shards go: beside its manifest, or in a folder on each host's disks."""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mrmpi.io.store.copies import duplicate
from mrmpi.io.store.hosts import HOSTS
from mrmpi.io.store.manifest import MANIFEST_NAME, Copy

# A file of the inodes that the store's folder may have. A rename keeps them, and a copy does not.
_OWNER = "owner"
_FOLDER = re.compile(r"mrmpi-[0-9a-f]{16}")
_SHARD = re.compile(r"shard-[-\w]+\.h5")


class Placement(NamedTuple):
    copies: int
    disks: Sequence[Path]  # the same on each host
    token: str
    store: Path

    @property
    def folders(self) -> list[Path]:
        return [disk / f"mrmpi-{self.token}" for disk in self.disks]

    def write(self, room: Path, stem: str, number: int, write: Callable[[Path], Any]) -> Any:
        """`write(path)` makes a shard, or returns None. Relative paths start at `room`."""
        first, *others = places = self._places(stem, number)
        path = room / first.path
        path.parent.mkdir(parents=True, exist_ok=True)
        if (shard := write(path)) is None:
            return None
        for place in others:
            duplicate(room, first, place, shard.size)
        return shard._replace(copies=places)

    def settle(self, listed: Collection[str], draft: Path) -> list[str]:
        """On each host: delete what lost attempts wrote. Returns the listed shards found."""
        found, inodes = [], [path.stat().st_ino for path in (draft, self.store) if path.exists()]
        for folder in filter(Path.is_dir, self.folders):
            for path in folder.iterdir():
                if str(path) in listed:
                    found.append(str(path))
                else:
                    path.unlink(missing_ok=True)
            (folder / _OWNER).write_text(" ".join(map(str, inodes)))
        return found

    def discard(self) -> None:
        for folder in self.folders:
            shutil.rmtree(folder, ignore_errors=True)

    def _places(self, stem: str, number: int) -> list[Copy]:
        """Here first, then on other hosts, and when those run out on other disks."""
        marks = ["", *(f"-copy{copy}" for copy in range(2, self.copies + 1))]
        if not self.disks:
            return [Copy(None, f"{stem}{mark}.h5") for mark in marks]
        hosts, folders = HOSTS.get(), self.folders
        at = hosts.names.index(hosts.here)
        others = [*hosts.names[at + 1 :], *hosts.names[:at]]
        turn = number % max(len(others), 1)  # so that a lost host's work is shared by all
        ring, stem = [hosts.here, *others[turn:], *others[:turn]], f"{stem}-{os.urandom(3).hex()}"
        return [
            Copy(
                ring[copy % len(ring)],
                str(folders[(number + copy // len(ring)) % len(folders)] / f"{stem}{mark}.h5"),
            )
            for copy, mark in enumerate(marks)
        ]


def is_ours(copy: Copy) -> bool:
    """Whether mrmpi could have chosen this path. No manifest may lead it to change another."""
    path = Path(copy.path)
    inside = _FOLDER.fullmatch(path.parent.name) if path.is_absolute() else len(path.parts) == 1
    return bool(inside and _SHARD.fullmatch(path.name))


def folders_of(copies: Iterable[Copy]) -> set[Copy]:
    """The folders on hosts' own disks that hold these copies."""
    return {Copy(c.host, str(Path(c.path).parent)) for c in copies if c.host and is_ours(c)}


def is_listed(folder: Path, store: Path) -> bool:
    with suppress(OSError):
        return folder.name.encode() in (store / MANIFEST_NAME).read_bytes()
    return False


def delete_folder(folder: Path, store_inode: int) -> bool:
    """For a store that is gone. If that was only a copy of a manifest, the original keeps them."""
    with suppress(OSError):
        if str(store_inode) not in (folder / _OWNER).read_text().split():
            return False
    shutil.rmtree(folder, ignore_errors=True)
    return True
