"""Open a store of either kind."""

from mrmpi.errors import StoreError
from mrmpi.io.disk import reading
from mrmpi.io.formats import Location, PathName
from mrmpi.io.store.manifest import kind_of
from mrmpi.io.store.reader import Store
from mrmpi.io.store.records import RecordStore


def open_store(given: PathName) -> Store | RecordStore:
    name, path, *_ = Location.parse(given)
    with reading(name):
        path.stat()
        if not path.is_dir():
            raise StoreError(f"{name} is a file, but a store is a folder")
        return (Store if kind_of(name, path) == "matrix" else RecordStore)(name, path)
