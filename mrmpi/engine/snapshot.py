"""Turn what a rank holds into bytes and back. Of a batch, only its place is pickled."""

import io
import pickle
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mrmpi.engine.journal import Holder, Name
from mrmpi.engine.spill import FrameFile, InMemory, Kept, Spilled, lasting_claim
from mrmpi.io.disk import WriteBehind
from mrmpi.kernels.columns import size_bytes

if TYPE_CHECKING:
    from mrmpi.engine.worker import Worker

Parts = dict[Name, dict[int, bytes]]


class Snapshot:
    """Batches that are in a file already, from a spill or an earlier checkpoint, stay there."""

    def __init__(self, worker: Worker, folder: Path) -> None:
        self._encode = worker.encode
        self._new = FrameFile(path := folder / FrameFile().name)
        self._behind = WriteBehind(path)
        self.files: dict[FrameFile, int] = {}  # with the bytes that are needed of each

    def of_holders(self, holders: Mapping[Name, Holder]) -> Parts:
        return {
            name: {part: self.dumps(value) for part, value in holder.saved().items()}
            for name, holder in list(holders.items())
        }

    def dumps(self, value: Any) -> bytes:
        pickler = pickle.Pickler(stream := io.BytesIO(), 5)
        pickler.persistent_id = self._place_of  # type: ignore[method-assign]
        pickler.dump(value)
        return stream.getvalue()

    def _place_of(self, value: Any) -> tuple[Any, ...] | None:
        if not isinstance(value, InMemory | Spilled):
            return None
        lasting = 0  # the memory that it claims, if it should be brought back there
        if isinstance(value, InMemory):
            value.saved = value.saved or self._new.write(self._encode(value.batch), self._behind)
            value, lasting = value.saved, size_bytes(value.batch) + 1 if value.claim else 0
        file, offset, size, checksum = value
        self.files[file] = max(self.files.get(file, 0), offset + size)
        return file.name, offset, size, checksum, lasting


class Restorer:
    """Gives each holder its parts, from all the ranks that saved any."""

    def __init__(self, worker: Worker, folder: Path, ranks: Iterable[Parts]) -> None:
        self._worker, self._folder = worker, folder
        self._files = weakref.WeakValueDictionary[str, FrameFile]()  # An open file keeps its disk.
        self._parts: Parts = defaultdict(dict)
        for parts in ranks:
            for name, some in parts.items():
                self._parts[name] |= some

    def __call__(self, name: Name, everywhere: bool) -> dict[int, Any]:
        rank, size = self._worker.rank, self._worker.size
        parts = sorted(self._parts.pop(name, {}).items())
        return {n: self.loads(data) for n, data in parts if everywhere or n % size == rank}

    def loads(self, data: bytes) -> Any:
        unpickler = pickle.Unpickler(io.BytesIO(data))
        unpickler.persistent_load = self._batch_at  # type: ignore[method-assign]
        return unpickler.load()

    def _batch_at(self, place: tuple[Any, ...]) -> Kept:
        name, offset, size, checksum, lasting = place
        file = self._files.setdefault(name, FrameFile(self._folder / name))
        spilled = Spilled(file, offset, size, checksum)
        if lasting and (claim := lasting_claim(self._worker.budget, lasting)):
            return InMemory(spilled.load(), claim, spilled)
        return spilled
