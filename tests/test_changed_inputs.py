"""An input that changes during a run gives one consistent version, or an error that names it."""

import bz2
import gzip
import os
import shutil
import time
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import scipy.sparse

import mrmpi
from mrmpi.errors import InputError
from mrmpi.io import files, lines, npy, versions
from mrmpi.io.store import records

ROW_COUNT = 20_000


def replace_file(path, new_path):
    os.replace(new_path, path)


def replace_keeping_time(path, new_path):
    shutil.copystat(path, new_path)
    os.replace(new_path, path)


def rewrite_file(path, new_path):
    with open(path, "r+b") as file:
        file.write(Path(new_path).read_bytes())


def truncate_file(path, new_path):
    os.truncate(path, os.path.getsize(path) // 2)


def append_to_file(path, new_path):
    with open(path, "ab") as file:
        file.write(Path(new_path).read_bytes())


def delete_file(path, new_path):
    os.remove(path)


CHANGES = [
    replace_file,
    replace_keeping_time,
    rewrite_file,
    truncate_file,
    append_to_file,
    delete_file,
]


def write_rows(name, letter):
    """Files of different letters have the same size, unless they are compressed."""
    rows = [f"{letter * 90}{number:09}" for number in range(ROW_COUNT)]
    if name.endswith(".parquet"):
        pq.write_table(pa.table({"row": rows}), name, row_group_size=2000, compression="none")
        return
    data = "".join(f"{row}\n" for row in rows).encode()
    Path(name).write_bytes(gzip.compress(data, 1) if name.endswith(".gz") else data)


RECORD_READERS = {
    "one-split.txt": lambda mr, name: mr.read_text(name),
    "many-splits.txt": lambda mr, name: mr.read_text(name, split_bytes=50_000),
    "text.gz": lambda mr, name: mr.read_text(name),
    "rows.csv": lambda mr, name: mr.read_csv(name, header=False),
    "rows.csv.gz": lambda mr, name: mr.read_csv(name, header=False),
    "rows.parquet": lambda mr, name: mr.read_parquet(name),
}


@pytest.fixture
def mr():
    with mrmpi.local(2, history=False, buffer_bytes=4 << 20, backups=False) as context:
        yield context


def make_mapper_that_changes(change, path, new_path):
    """The first call changes the file, as another program would."""

    def mapper(record):
        try:
            os.mkdir("changed")
        except FileExistsError:
            return record
        change(path, new_path)
        return record

    return mapper


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", RECORD_READERS)
def test_a_change_during_an_action_is_an_error(mr, name, change):
    write_rows(name, "a")
    write_rows(f"new-{name}", "b")
    dataset = RECORD_READERS[name](mr, name)
    with pytest.raises(InputError, match=f"{name} changed"):
        dataset.map(make_mapper_that_changes(change, name, f"new-{name}")).count()


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["one-split.txt", "rows.csv", "rows.parquet", "whole.txt"])
def test_a_change_between_two_actions_is_an_error(name, change):
    write_rows(name, "a")
    write_rows(f"new-{name}", "b")
    with mrmpi.local(1) as mr:
        dataset = RECORD_READERS.get(name, mrmpi.Context.read_files)(mr, name)
        assert dataset.take(1)
        change(name, f"new-{name}")
        with pytest.raises(InputError, match=f"{name} changed"):
            dataset.take(1)


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_two_reads_of_one_descriptor_is_an_error(change):
    write_rows("a.txt", "a")
    write_rows("b.txt", "b")
    [file] = files.find_files(["a.txt"])
    with files.open_file(file) as stream:
        assert stream.read(1_500_000).startswith(b"aaa")
        change("a.txt", "b.txt")
        with pytest.raises(InputError, match=r"a\.txt changed"):
            stream.read(1 << 20)


def test_a_new_read_gets_the_new_version_and_a_cache_keeps_the_old(mr):
    mr.from_items(["a"]).write_text("data")
    cached = mr.read_text("data").cache()
    assert cached.collect() == ["a"]
    mr.from_items(["b"]).write_text("data", overwrite=True)
    assert (cached.collect(), mr.read_text("data").collect()) == (["a"], ["b"])


def test_changes_of_metadata_are_not_changes_of_version(mr):
    Path("a.txt").write_text("a\n")
    dataset, description = mr.read_text("a.txt"), ascii(files.find_files(["a.txt"]))
    os.chmod("a.txt", 0o400)
    os.link("a.txt", "backup")
    os.rename("a.txt", "moved")
    os.rename("moved", "a.txt")
    assert dataset.collect() == ["a"]
    assert ascii(files.find_files(["a.txt"])) == description


def test_an_unstable_inode_is_not_a_change_of_version():
    Path("a.txt").write_text("a\n")
    file = versions.read_version("a.txt", "a.txt")
    assert file.is_same_version(file._replace(inode=file.inode + 1))


def test_a_stale_attribute_cache_neither_hides_nor_invents_a_change(mr, monkeypatch):
    """On NFS, only `open` refreshes the attributes that `stat` and older descriptors give."""
    write_rows("a.txt", "a")
    write_rows("b.txt", "b")
    stale_status, real_stat = os.stat("a.txt"), os.stat

    def get_cached_status(path, **options):
        return stale_status if str(path).endswith("a.txt") else real_stat(path, **options)

    monkeypatch.setattr(os, "stat", get_cached_status)
    dataset = mr.read_text("a.txt")
    append_to_file("a.txt", "b.txt")
    with pytest.raises(InputError, match=r"a\.txt changed"):
        dataset.count()
    assert mr.read_text("a.txt").count() == 2 * ROW_COUNT


def test_pinning_outlasts_a_timestamp_of_whole_seconds():
    Path("a.txt").write_text("a\n")
    second = int(time.time())
    os.utime("a.txt", (second, second))
    versions.pin_version("a.txt", "a.txt")
    assert time.time() >= second + 1


def save_hdf5(name, array, **options):
    with h5py.File(name, "w") as file:
        file.create_dataset("x", data=array, **options)


def save_matlab_73(name, array):
    with h5py.File(name, "w") as file:
        file.create_dataset("x", data=array.T).attrs["MATLAB_class"] = np.bytes_("double")


def save_entries(name, array):
    text = "".join(f"{i} {j} {value:.0f}\n" for (i, j), value in np.ndenumerate(array)).encode()
    Path(name).write_bytes(bz2.compress(text) if name.endswith(".bz2") else text)


MATRIX_WRITERS = {
    "m.npy": np.save,
    "plain.h5": save_hdf5,
    "chunked.h5": lambda name, array: save_hdf5(name, array, chunks=(2, 2)),
    "m.nc": save_hdf5,
    "m.mtx": scipy.io.mmwrite,
    "stored.npz": np.savez,
    "deflated.npz": np.savez_compressed,
    "sparse.npz": lambda name, array: scipy.sparse.save_npz(name, scipy.sparse.csr_array(array)),
    "dense.mat": lambda name, array: scipy.io.savemat(name, {"x": array}),
    "sparse.mat": lambda name, array: scipy.io.savemat(name, {"x": scipy.sparse.csc_array(array)}),
    "hdf5.mat": save_matlab_73,
    "m.csv": lambda name, array: np.savetxt(name, array, "%.1f", ","),
    "m.ijv": save_entries,
    "m.edges": save_entries,
    "m.edges.bz2": save_entries,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", MATRIX_WRITERS)
def test_a_matrix_that_changes_after_it_was_opened_is_an_error(mr, name, change):
    MATRIX_WRITERS[name](name, np.full((4, 4), 1.0))
    MATRIX_WRITERS[name](f"new-{name}", np.full((4, 4), 2.0))
    blocks = mr.read_blocks(name, 2)
    assert sum(block.sum() for _, block in blocks.collect()) == 16
    change(name, f"new-{name}")
    with pytest.raises(InputError, match=f"{name} changed"):
        blocks.collect()


def test_a_header_of_another_version_is_an_error(monkeypatch):
    np.save("m.npy", np.ones((2, 8)))
    read_layout = npy.read_layout

    def read_layout_then_rewrite(*arguments):
        layout = read_layout(*arguments)
        np.save("m.npy", np.ones((8, 2)))
        return layout

    monkeypatch.setattr(npy, "read_layout", read_layout_then_rewrite)
    with pytest.raises(InputError, match=r"m\.npy changed"):
        mrmpi.open_matrix("m.npy")


def test_a_vertex_file_that_changes_while_it_is_read_is_an_error(monkeypatch):
    Path("g.edges").write_text("a b 1\nb c 1\n")
    Path("names").write_text("a\nb\nc\n")
    first_lines = lines.TextFile.first_lines

    def read_lines_then_rewrite(file):
        yield from first_lines(file)
        if file.name == "names":
            Path("names").write_text("c\nb\na\n")

    monkeypatch.setattr(lines.TextFile, "first_lines", read_lines_then_rewrite)
    with pytest.raises(InputError, match="names changed"):
        mrmpi.open_matrix("g.edges", vertices="names")


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("kind", ["link", "virtual"])
def test_a_file_behind_an_hdf5_dataset_is_checked(kind, change):
    save_hdf5("part.h5", np.full((4, 4), 1.0))
    save_hdf5("new.h5", np.full((4, 4), 2.0))
    with h5py.File("m.h5", "w") as file:
        if kind == "link":
            file["x"] = h5py.ExternalLink("part.h5", "x")
        else:
            layout = h5py.VirtualLayout((4, 4), float)
            layout[:] = h5py.VirtualSource("part.h5", "x", (4, 4))
            file.create_virtual_dataset("x", layout)
    matrix = mrmpi.open_matrix("m.h5:x")
    assert matrix[0, 0] == 1
    change("part.h5", "new.h5")
    with pytest.raises(InputError, match=r"part\.h5.* changed"):
        matrix[3, 3]


@pytest.mark.parametrize("options", [{"zarr_format": 2}, {}, {"shards": (2, 4)}])
@pytest.mark.parametrize(
    ("old_value", "new_value"), [(1, 2), (1, 0), (0, 1)], ids=["rewritten", "deleted", "created"]
)
def test_a_zarr_chunk_that_changes_is_an_error(old_value, new_value, options):
    zarr = pytest.importorskip("zarr")
    array = zarr.create_array("m.zarr", name="x", shape=(4, 4), dtype=int, chunks=(2, 2), **options)
    array[:2], array[2:] = 5, old_value
    matrix = mrmpi.open_matrix("m.zarr")
    array[2:] = new_value  # Zarr stores no chunk that holds only the fill value, 0.
    assert matrix[0, 0] == 5
    with pytest.raises(InputError, match=r"m\.zarr changed"):
        matrix[3, 3]


def test_a_store_that_is_overwritten_between_two_actions_is_an_error(mr):
    for name, write in {
        "records": lambda value: mr.from_items([value]).write_store("records", overwrite=True),
        "matrix": lambda value: mr.read_blocks(np.full((2, 2), value)).write_blocks(
            "matrix", (2, 2), int, overwrite=True
        ),
    }.items():
        write(1)
        dataset = mr.read_store(name)
        assert dataset.count() == 1
        write(2)
        with pytest.raises(InputError, match=f"{name}/shard"):
            dataset.count()


def test_a_shard_that_changes_after_its_checksum_is_an_error(mr, monkeypatch):
    mr.from_items([1]).write_store("old")
    mr.from_items([2]).write_store("new")
    verify = records.RecordStore.verify

    def verify_then_rewrite(*arguments):
        verify(*arguments)
        rewrite_file("old/shard-00000.h5", "new/shard-00000.h5")

    monkeypatch.setattr(records.RecordStore, "verify", verify_then_rewrite)
    with pytest.raises(InputError, match=r"old/shard-00000\.h5"):
        mr.read_store("old").collect()


MPI_PRELUDE = f"""if True:
    import os, sys
    import numpy as np
    import mrmpi
    sys.path.insert(0, {str(Path(__file__).parent)!r})
    from test_changed_inputs import *

    def assert_error_names(name, action):
        try:
            action()
        except InputError as error:
            assert name in str(error), error
        else:
            raise AssertionError(name)

    mr = mrmpi.Context(buffer_bytes=4 << 20, backups=False)
"""


def test_every_rank_raises_under_mpi(mpi):
    script = """
    for (name, read), change in zip(RECORD_READERS.items(), CHANGES):
        mr.once(lambda: (write_rows(name, "a"), write_rows(f"new-{name}", "b")))
        changing = read(mr, name).map(make_mapper_that_changes(change, name, f"new-{name}"))
        assert_error_names(name, changing.count)
        mr.once(lambda: os.rmdir("changed"))
    for name, write in MATRIX_WRITERS.items():
        mr.once(lambda: write(name, np.full((4, 4), 1.0)))
        blocks = mr.read_blocks(name, 2)
        mr.once(lambda: write(name, np.full((4, 4), 2.0)))
        assert_error_names(name, blocks.count)

    # Rank 0 opens the store before its link is moved, and rank 1 after.
    mr.from_items([1, 1]).write_store("first")
    mr.from_items([2, 2]).write_store("second")
    mr.once(lambda: os.symlink("first", "store"))
    early = mr.read_store("store")
    mr.once(lambda: (os.remove("store"), os.symlink("second", "store")))
    late = mr.read_store("store")
    assert_error_names("store changed", (late if mr.rank else early).count)
    """
    outcome = mpi(2, "-c", MPI_PRELUDE + script)
    assert outcome.status == 0, outcome.err


def test_ranks_that_opened_different_versions_of_a_matrix_raise(mpi):
    script = """
    from mrmpi.matmul import multiply

    for name, write in MATRIX_WRITERS.items():
        mr.once(lambda: write(name, np.full((4, 4), 1.0)))
        early = mrmpi.open_matrix(name)
        mr.once(lambda: write(name, np.full((4, 4), 2.0)))
        matrix = mrmpi.open_matrix(name) if mr.rank else early
        assert_error_names(f"{name} changed", lambda: mr.read_blocks(matrix))
        assert_error_names(f"{name} changed", lambda: multiply(matrix, matrix, context=mr))
    """
    outcome = mpi(2, "-c", MPI_PRELUDE + script)
    assert outcome.status == 0, outcome.err
