"""Beyond the documented limits of the file formats there is an error, never another result."""

import bz2
import gzip
import io
import lzma
import tarfile
from collections import namedtuple
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mrmpi
from mrmpi.errors import InputError

Point, SwappedPoint = namedtuple("Point", "x y"), namedtuple("SwappedPoint", "y x")


@pytest.fixture
def mr():
    with mrmpi.local(2, history=False) as context:
        yield context


def make_tar():
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        archive.addfile(tarfile.TarInfo("empty"))
    return buffer.getvalue()


def make_parquet():
    pq.write_table(pa.table({"a": [1]}), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("reader", ["read_text", "read_files", "read_csv"])
@pytest.mark.parametrize(
    ("name", "make_data", "message"),
    [
        ("a.tbz2", lambda: bz2.compress(make_tar()), "unpack"),
        ("a.lzma", lambda: lzma.compress(b"a\n", lzma.FORMAT_ALONE), "unpack"),
        ("a.gz", lambda: gzip.compress(make_tar()), "tar data"),
        ("a", lambda: bz2.compress(b"a\n"), "bzip2 data"),
        ("a", lambda: lzma.compress(b"a\n"), "xz data"),
        ("a", make_parquet, "Parquet data"),
        ("a", lambda: "\ufeffa\n".encode("utf-32-be"), "UTF-32"),
    ],
)
def test_binary_data_is_not_read_as_text(mr, reader, name, make_data, message):
    Path(name).write_bytes(make_data())
    with pytest.raises(InputError, match=message):
        getattr(mr, reader)(name).count()


@pytest.mark.parametrize("line", ["PAR1", "BZh9", "x" * 257 + "ustar"])
def test_text_that_resembles_a_signature_is_read(mr, line):
    Path("a").write_text(f"{line}\n")
    assert mr.read_text("a").collect() == [line]


@pytest.mark.skipif(not Path("/proc/version").exists(), reason="there is no /proc")
def test_a_file_that_reports_no_size_is_not_read_as_empty(mr):
    with pytest.raises(InputError, match="/proc/version"):
        mr.read_text("/proc/version").count()


@pytest.mark.parametrize("split_count", [1, 2])
@pytest.mark.parametrize(
    "records",
    [
        [["a"], [b"b"]],
        [{"a": "x"}, {"a": b"y"}],
        [Decimal("1.1"), 0.5],
        [Point(1, 2), SwappedPoint(3, 4)],
        [Point(1, 2), (3, 4)],
        [(3, 4), Point(1, 2)],
        [{}, {}],
    ],
)
def test_parquet_refuses_unlike_records_in_any_parts(mr, records, split_count):
    with pytest.raises(InputError, match="Parquet"):
        mr.from_items(records, splits=split_count).write_parquet("out")


@pytest.mark.parametrize("split_count", [1, 3])
def test_parquet_keeps_empty_dicts_as_rows_of_nulls(mr, split_count):
    mr.from_items([{}, {"a": 1}, {}], splits=split_count).write_parquet("out")
    assert mr.read_parquet("out").collect() == [(None,), (1,), (None,)]


def test_parquet_names_columns_after_named_tuples(mr):
    mr.from_items([Point(1, 2), Point(3, 4)]).write_parquet("out")
    assert pq.read_table("out").to_pydict() == {"x": [1, 3], "y": [2, 4]}


def test_a_store_keeps_the_fold_of_a_local_time(mr):
    times = [datetime(2020, 11, 1, 1, 30, fold=fold) for fold in (0, 1)]
    mr.from_items(times).write_store("out")
    assert list(map(repr, mr.read_store("out").collect())) == list(map(repr, times))


def test_a_bool_is_not_a_row_index():
    np.save("m.npy", np.eye(2))
    with pytest.raises(IndexError, match="integers and slices"):
        mrmpi.open_matrix("m.npy")[True]
