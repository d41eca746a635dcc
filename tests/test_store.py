"""The block store: its view, its checksums, and its commit."""

import json
import os
import shutil
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
import xxhash

import mrmpi
from mrmpi.engine.transport import ThreadTransport
from mrmpi.errors import JobError, OutputError, StoreError
from mrmpi.io.store.reader import Store
from mrmpi.matmul import multiply
from mrmpi.matmul.tiled import TiledProduct

FORMAT_1 = Path(__file__).with_name("stores") / "format-1"


def write(name, array, block=2, ranks=2, **options):
    with mrmpi.local(ranks) as mr:
        mr.read_blocks(array, block).write_blocks(name, array.shape, array.dtype, block, **options)
    return sorted(Path(name).glob("shard-*"))


def read(name):
    with mrmpi.local(2) as mr:
        return mr.read_blocks(name, 1000).collect()[0][1]


def view(name):
    with h5py.File(Path(name, "matrix.h5")) as file:
        return file["matrix"][:]


def test_a_moved_store_reads_the_same_from_anywhere(monkeypatch):
    array = np.arange(35.0).reshape(5, 7)
    assert len(write("first", array)) > 1
    os.makedirs("far/away")
    os.rename("first", "far/second")
    monkeypatch.chdir("far/away")
    for reader in read, view:
        np.testing.assert_array_equal(reader("../second"), array, strict=True)


def test_blocks_of_the_fill_value_are_left_out(command):
    array = np.full((6, 6), np.inf)
    array[3, 4] = -0.0
    write("s", array, fill=np.inf)
    assert json.loads(command("store info s --json").out)["absent_blocks"] == 8
    assert read("s").tobytes() == view("s").tobytes() == array.tobytes()


def test_a_store_of_format_1_still_opens(command):
    want = np.arange(35.0).reshape(5, 7)
    want[:2, :2] = np.inf
    assert command(f"store check {FORMAT_1}").status == 0
    for reader in read, view:
        np.testing.assert_array_equal(reader(FORMAT_1), want, strict=True)


def test_the_documented_format_is_enough_to_read_a_block():
    manifest = json.loads((FORMAT_1 / "manifest.json").read_text())
    stated = manifest.pop("checksum")
    compact = json.dumps(manifest, sort_keys=True, separators=(",", ":"))
    assert xxhash.xxh3_64_hexdigest(compact.encode()) == stated
    path = FORMAT_1 / manifest["shards"][0]["copies"][0]["path"]
    with h5py.File(path) as shard:
        number, offset, checksum = shard["index"][0].item()
    data = path.read_bytes()[offset : offset + 2 * 2 * 8]
    assert xxhash.xxh3_64_intdigest(data) == checksum
    i, j = divmod(number, 4)
    assert np.frombuffer(data, "<f8")[0] == 2 * i * 7 + 2 * j


@pytest.mark.parametrize("name", ["ones", "ones/matrix.h5"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: os.truncate(path, 100)])
def test_a_lost_shard_is_named_and_never_read_as_zeros(harm, name, command):
    harm(shard := write("ones", np.ones((4, 4)))[1])
    command(f"matmul {name} {name} -o c.npy").assert_refused(shard.name)
    command("store check ones").assert_refused(shard.name)
    assert os.listdir() == ["ones"]


def test_a_change_to_any_byte_of_a_shard_is_found():
    shard = write("s", np.arange(1.0, 26).reshape(5, 5), ranks=1)[0]
    whole = shard.read_bytes()
    for offset in range(0, len(whole), 7):
        shard.write_bytes(whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :])
        store = Store("s", Path("s"))
        assert shard.name in store.fault(store.shards[0], store.shards[0].copies[0])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[4, 4]", "[4, 3]", "damaged"),
        ('"version": 1', '"version": 2', "upgrade"),
        ("}", "", "damaged"),
    ],
)
def test_a_changed_manifest_is_refused(old, new, message):
    write("s", np.ones((4, 4)))
    manifest = Path("s/manifest.json")
    manifest.write_text(manifest.read_text().replace(old, new))
    with pytest.raises(StoreError, match=message):
        read("s")


@pytest.mark.parametrize("name", ["s", "s.npy"])
def test_an_overwrite_that_fails_keeps_the_old_matrix(name):
    write(name, np.ones((4, 4)))
    with mrmpi.local(2) as mr:
        failure = mr.range(1).map_batches(lambda _: 1 / 0)
        blocks = mr.read_blocks(np.zeros((4, 4)), 2).union(failure)
        with pytest.raises(JobError):
            blocks.write_blocks(name, (4, 4), float, 2, overwrite=True)
    assert read(name).tolist() == np.ones((4, 4)).tolist()
    assert os.listdir() == [name]


def test_an_overwrite_leaves_only_the_new_store():
    old = write("s", np.ones((4, 4)))
    new = write("s", np.eye(3), ranks=1, overwrite=True)
    assert not set(old) & set(new)
    assert read("s").tolist() == view("s").tolist() == np.eye(3).tolist()
    assert os.listdir() == ["s"]


@pytest.mark.parametrize("keys", [[(0, 0)], [(0, 0), (0, 0), (0, 1)]])
def test_a_missing_or_repeated_block_is_refused(keys):
    with mrmpi.local(2) as mr, pytest.raises(OutputError, match="exactly once"):
        mr.from_items([(key, np.ones((1, 1))) for key in keys]).write_blocks("s", (1, 2), float, 1)
    assert not os.listdir()


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
@pytest.mark.parametrize("errno", [37, 524])
def test_a_file_system_without_locks(errno, python):
    under = ["strace", "-f", "-o", os.devnull, "-e", "flock", "-e", f"inject=flock:error={errno}"]
    write("ones", np.ones((4, 4)))
    assert python("-m", "mrmpi.matmul", "ones", "ones", "-o", "c", under=under).status == 0
    assert python("-m", "mrmpi", "convert", "c", "-o", "c.h5", under=under).status == 0
    assert (view("c") == 4).all()
    reading = "-m", "mrmpi", "convert", "c.h5", "-o", "c.npy"
    python(*reading, under=under).assert_refused("HDF5_USE_FILE_LOCKING")
    assert python(*reading, under=under, env={"HDF5_USE_FILE_LOCKING": "FALSE"}).status == 0


@pytest.mark.parametrize(("block", "buffer_bytes"), [(None, None), (16, None), (16, 100_000)])
def test_on_four_ranks_each_pass_reads_a_block_once_and_shuffles_it(
    block, buffer_bytes, monkeypatch
):
    a, b = np.random.default_rng(0).integers(1, 9, (2, 192, 192)).astype(float)
    write("a", a, 16)
    write("b", b, 16)
    reads, carried = [], []
    read_block, alltoallv = Store.block, ThreadTransport.alltoallv

    def counting_read(self, i, j):
        reads.append((mr.stats.rounds // rounds_per_pass(), self.name, i, j))
        return read_block(self, i, j)

    def counting_alltoallv(self, send, sent, receive, received):
        carried.append(0 if sent is None else sent.sum() - sent[self.rank])
        return alltoallv(self, send, sent, receive, received)

    def rounds_per_pass():
        schedule = product.plan.schedule
        return schedule.rounds_per_pass + schedule.sum_rounds // schedule.passes

    with mrmpi.local(4, buffer_bytes=buffer_bytes) as mr:
        product = TiledProduct(mr, "a", "b", "c", "plus-times", block=block)
        monkeypatch.setattr(Store, "block", counting_read)
        monkeypatch.setattr(ThreadTransport, "alltoallv", counting_alltoallv)
        product.run()
    schedule = product.plan.schedule
    np.testing.assert_array_equal(view("c"), a @ b)
    assert schedule.reducers == 4
    assert (schedule.passes > 1) == bool(buffer_bytes)
    assert set(Counter(reads).values()) == {1}
    assert len(reads) == 12 * 12 * sum(schedule.pass_counts)
    assert sum(carried) >= mr.stats.shuffled_bytes >= product.plan.shuffled_bytes >= a.nbytes


def test_a_product_is_stored_with_the_semirings_zero_as_its_fill(command):
    graph = np.where(np.eye(4), 1.0, np.inf)
    multiply(graph, graph, "c", "min-plus", block=2)
    assert "2 blocks, filled with inf" in command("store info c").out
    np.testing.assert_array_equal(view("c"), graph + 1)
