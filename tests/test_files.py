"""Reading and writing text, CSV, Parquet and stores of records."""

import bz2
import csv
import gzip
import io
import os
import shutil
from datetime import UTC, date, datetime, time
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mrmpi
from mrmpi.errors import BudgetError, InputError, OutputError, StoreError
from mrmpi.io import csv_quotes

BOM = b"\xef\xbb\xbf"
PACKERS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".zst": lambda d: pa.compress(d, "zstd", asbytes=True),
}
STORED = [(n, f"é{n}") for n in range(3)] + [(None, [1.5, {"a": (b"\xff", date(2020, 1, 2))}])]


@pytest.fixture
def mr():
    with mrmpi.local(2) as context:
        yield context


def put(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
    return name


def test_lines_split_at_every_offset(mr):
    put("a", b"a\r\nb\r\nc")
    for size in range(1, 9):
        assert mr.read_text("a", split_bytes=size).collect() == ["a", "b", "c"]


@given(
    st.lists(
        st.sampled_from([b"\n", b"\r\n", b"\r", b"a", b"\xe9", "é".encode(), BOM, b"x" * 700])
    ),
    st.integers(20, 900),
    st.sampled_from(["", *PACKERS]),
)
def test_any_bytes_in_any_splits(pieces, split_bytes, suffix):
    data = b"".join(pieces)
    name = put(f"a{suffix}", PACKERS.get(suffix, bytes)(data))
    raw = io.BytesIO(data).readlines()
    text = io.BytesIO(data.removeprefix(BOM)).readlines()
    offsets = np.cumsum([3 * data.startswith(BOM), *map(len, text)]).tolist()
    text = [line[:-1].removesuffix(b"\r") if line.endswith(b"\n") else line for line in text]
    with mrmpi.local(2, buffer_bytes=48 << 10) as mr:
        got = mr.read_text(name, raw=True, split_bytes=split_bytes).collect()
        assert got == [line.removesuffix(b"\n") for line in raw]
        got = mr.read_text(name, with_source=True, split_bytes=split_bytes).collect()
    assert got == [
        ((name, at), line.decode(errors="surrogateescape"))
        for at, line in zip(offsets, text, strict=False)
    ]


@pytest.mark.parametrize("suffix", PACKERS)
def test_joined_and_damaged_compressed_files(mr, suffix):
    data = PACKERS[suffix](b"a\n") + PACKERS[suffix](b"b\n")
    assert mr.read_text(put(f"x{suffix.upper()}", data)).collect() == ["a", "b"]
    for bad in data[:-3], b"plain text that is not compressed":
        with pytest.raises(InputError, match=f"cannot read bad{suffix}"):
            mr.read_text(put(f"bad{suffix}", bad)).count()


def test_folders_and_patterns_skip_hidden_names(mr):
    for name in "d/b", "d/a", "d/sub/c", "d/.h", "d/_SUCCESS", "d/_logs/x", "d/[a]":
        put(name, name)
    os.symlink("..", "d/sub/up")

    def names(paths):
        return [name for name, contents in mr.read_files(paths).collect() if name == contents]

    assert names("d") == names("d/*")[:4] == ["d/[a]", "d/a", "d/b", "d/sub/c"]
    assert names(["d/_SUCCESS", Path("d/[a]"), "d/_logs/*"]) == ["d/_SUCCESS", "d/[a]", "d/_logs/x"]
    assert names("d/*/?") == ["d/sub/c"]


def test_many_small_files_share_splits(mr):
    for number in range(300):
        put(f"d/{number:03}", f"{number}")
    lines = mr.read_text("d")
    assert lines.collect() == [str(number) for number in range(300)]
    assert lines.map_partitions(lambda _: [0]).count() < 10


def test_inputs_that_cannot_be_read(mr):
    os.mkdir("empty")
    os.mkfifo("pipe")
    put("wide.txt", "a\n".encode("utf-16"))
    put("a.xz", "")
    faults = {"*.no": "no files match", "gone": "No such file", "empty": "no files are in"}
    faults |= {"pipe": "not a file", "wide.txt": "UTF-16", "a.xz": "unpack"}
    faults[put("packed", gzip.compress(b"a"))] = "not text"
    for name, phrase in faults.items():
        with pytest.raises(InputError, match=phrase):
            mr.read_text(name).count()


def test_a_record_beyond_memory_is_refused():
    put("long", b"a\n" + b"x" * 9_000_000)
    with mrmpi.local(1, buffer_bytes=1 << 20) as mr:
        with pytest.raises(BudgetError, match="line at byte 2 of long"):
            mr.read_text("long").count()
        with pytest.raises(BudgetError, match="long is larger"):
            mr.read_files("long").count()


def test_how_records_become_lines(mr):
    long = np.arange(2000) / 3
    records = [
        "caf\udce9",
        b"\xff",
        1.5,
        ("k", 2),
        ((1, 2), None),
        ("a", long),
        [np.float64(0.1), long],
    ]
    for splits in 1, len(records):
        mr.from_items(records, splits=splits).write_text("out", overwrite=True)
        lines = mr.read_text("out", raw=True).collect()
        assert lines[:5] == [b"caf\xe9", b"\xff", b"1.5", b"k\t2", b"1\t2\tNone"]
        assert lines[5] == b"a\t" + str(long.tolist()).encode()
        assert str(long[1000]).encode() in lines[6]
    with pytest.raises(InputError, match="line break"):
        mr.from_items([("a", "b\nc")]).write_text("broken")


def test_an_output_replaces_only_an_earlier_result(mr):
    mr.range(0).write_text("out")
    assert sorted(os.listdir("out")) == ["_SUCCESS", "part-00000"]
    with pytest.raises(OutputError, match="exists"):
        mr.range(1).write_text("out")
    mr.range(3, splits=3).write_text("out", overwrite=True)
    with pytest.raises(mrmpi.MrmpiError, match="ZeroDivision"):
        mr.range(3).map(lambda n: 1 / n).write_text("out", overwrite=True)
    with pytest.raises(OutputError, match="holds an input"):
        mr.read_text("out").sort().write_text("out", overwrite=True)
    put("out/part-notes.txt", "mine")
    with pytest.raises(OutputError, match=r"notes\.txt"):
        mr.range(1).write_text("out", overwrite=True)
    assert mr.read_text("out").collect() == ["0", "1", "2", "mine"]
    assert os.listdir() == ["out"]


CLEAN = "name,count,price\nann,1,2.5\nbob,20,0.25\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").strip(),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Sales of 2020\n\n" + CLEAN,
        "Sales,,\n,,\n" + CLEAN + ",,\n \n",
        CLEAN.replace("\n", "\n\n").replace(",", ", "),
        CLEAN.upper().replace("ANN", '"ann"').replace("BOB", "bob"),
        "price|name|count\n2.5|ann|1\n0.25|bob|20\n",
    ],
)
def test_csv_as_people_save_it(mr, text):
    for name, data in ("a.csv", text), ("a.csv.gz", gzip.compress(text.encode())):
        for split_bytes in None, 7:
            rows = mr.read_csv(put(name, data), ["name", "count", "price"], split_bytes=split_bytes)
            assert rows.collect() == [("ann", 1, 2.5), ("bob", 20, 0.25)]


@given(st.lists(st.text('a,"\n;', min_size=1), min_size=1), st.integers(3, 60))
def test_csv_with_quoted_line_ends_in_any_splits(cells, split_bytes):
    rows = list(enumerate(cells))
    with open("a.csv", "w", newline="") as file:
        file.write('n,text\n-1,5" disk\n')
        csv.writer(file).writerows(rows)
    with mrmpi.local(2) as mr:
        assert mr.read_csv("a.csv", split_bytes=split_bytes).collect() == [(-1, '5" disk'), *rows]


@given(st.lists(st.text('a,"\r\n\ufeff', min_size=1, max_size=4), min_size=1), st.integers(16, 40))
def test_csv_in_any_blocks(cells, block_bytes):
    rows = [(f"{cell}a", "b") for cell in cells]
    with open("a.csv", "w", newline="") as file:
        csv.writer(file).writerows([("x", "y"), *rows])
    with mrmpi.local(1) as mr, pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_quotes, "_BLOCK_BYTES", block_bytes)
        assert mr.read_csv("a.csv", header=True, separator=",").collect() == rows


def test_a_row_is_empty_only_if_all_its_cells_are(mr):
    put("a.csv", "a,b\nx,1\n,2\n,\ny,3\n")
    assert mr.read_csv("a.csv", "a").collect() == [("x",), ("",), ("y",)]


def test_csv_types(mr):
    with pytest.raises(InputError, match="code 0xFF"):
        mr.read_csv(put("hex.csv", "a,b\n0xFF,1\n"), types={"a": int}).count()
    put("a.csv", f"zip,big,gap,text\n007,{2**64},NA,NA\n100,1,2,\n")
    assert mr.read_csv("a.csv").collect() == [("007", str(2**64), None, "NA"), ("100", "1", 2, "")]
    assert mr.read_csv(put("c.csv", f'n,t,,\n1,"{"x" * 200_000}",,\n')).take(1) == [
        (1, "x" * 200_000)
    ]
    assert mr.read_csv(put("d.csv", "Title\nn,t\n1,x\n")).collect() == [(1, "x")]
    assert mr.read_csv("a.csv", "zip", types={"zip": int}).collect() == [(7,), (100,)]
    assert mr.read_csv([put("e.csv", ""), put("b.csv", "1,2\n")], header=False).collect() == [
        (1, 2)
    ]


@pytest.mark.parametrize(
    ("texts", "phrase"),
    [
        (["1,2\n3,4\n"], "header=False"),
        (["price\n1,5\n2,5\n"], "title or the header"),
        (["name\nSmith, John\nDoe, Jane\n"], "title or the header"),
        (["2020-01-01,1.5\n2020-01-02,2.5\n"], "header=False"),
        (['a,b\n1,"x\n2,y'], "not closed"),
        (['a,b\n1,"x\n2,y\n3,"z"\n4,w\n'], "not closed, and runs on to byte 16"),
        (['a,b\n1,x\n2,"abc'], "not closed"),
        *(
            (["zip,b\n123,1\n", f"zip,b\n{code},1\n"], f"code {code}")
            for code in ("007", "-007", "0X1F")
        ),
        *((["a,b\n1,1\n", f"a,b\n{sign},1\n"], "not all int") for sign in ("+-5", "+")),
        (["a,b;c\n1,2;3\n"], "separator="),
        (["a;b\nx;1,234\n"], "decimals or thousands"),
        (["a,b\nx,1.5\n", 'a,b\nx,"1,234"\n'], "decimals or thousands"),
        (["a;b\nx;2.000\n"], "decimals or thousands"),
        (["a,b\nx,1\ny,(3)\nz,2\n"], r"numbers, but also '\(3\)'"),
        (["a,b\n1,2\n3,4,5\n6,7\n"], "3,4,5"),
        (['a,b\n1,"x\n2,y\n'], "not closed"),
        (["a,b\n1,2\n", "a,b\n1,2.5\n"], "types="),
        (["a,b\n1,2\n", "a,c\n1,2\n"], "no columns named 'b'"),
        ([b"a,b\ncaf\xe9,1\n"], r"not UTF-8, as in b'\\ncaf"),
    ],
)
def test_csv_faults_are_named(mr, texts, phrase):
    with pytest.raises(InputError, match=phrase):
        mr.read_csv([put(f"{n}.csv", text) for n, text in enumerate(texts)]).collect()


def test_parquet_in_and_out(mr):
    table = pa.table({"n": range(1000), "s": ["é", None] * 500, "d": [date(2020, 1, 1)] * 1000})
    pq.write_table(table, "a.parquet", row_group_size=70)
    assert mr.read_parquet("a.parquet", ["s", "n"]).take(2) == [("é", 0), (None, 1)]
    mr.read_parquet("a.parquet").write_parquet("out", ["n", "s", "d"])
    assert pq.read_table("out").to_pylist() == table.to_pylist()
    with pytest.raises(InputError, match="no column 'x'"):
        mr.read_parquet("out", ["x"]).count()
    with pytest.raises(InputError, match=r"cannot read bad\.parquet"):
        mr.read_parquet(put("bad.parquet", "text"))


def test_parquet_times_do_not_wrap_and_checksums_count(mr):
    far, near = datetime(9999, 12, 31), np.datetime64("2020-01-01T00:00:00.000000001")
    for column, want in ([far], far), ([[{"t": far}]], [{"t": far}]), (np.array([near]), near):
        pq.write_table(pa.table({"a": column}), "a.parquet", use_deprecated_int96_timestamps=True)
        assert mr.read_parquet("a.parquet").collect() == [(want,)]
    plain = {"compression": "none", "write_statistics": False, "write_page_checksum": True}
    pq.write_table(pa.table({"a": ["right"]}), "a.parquet", **plain)
    put("a.parquet", Path("a.parquet").read_bytes().replace(b"right", b"wrong"))
    with pytest.raises(InputError, match="checksum"):
        mr.read_parquet("a.parquet").collect()


@pytest.mark.parametrize(
    "values",
    [
        [date(2020, 1, 1), datetime(2020, 1, 1, 5)],
        [datetime(2020, 1, 1), datetime(2020, 1, 1, tzinfo=UTC)],
        [date(2020, 1, 1), 5],
        [time(12, tzinfo=UTC)],
        ["a", b"b"],
        [["a"], "abc"],
        [np.float16(1.5), 2],
        [np.uint64(2**64 - 1), 0.5],
    ],
)
def test_parquet_changes_no_value_to_fit_a_column(mr, values):
    for records in values, [values], [{"a": value} for value in values]:
        with pytest.raises(InputError, match="Parquet"):
            mr.from_items(records, splits=1).write_parquet("bad")


def test_all_parts_of_a_parquet_output_share_one_schema(mr):
    mr.from_items([("a", 1), (None, 2.5), ("c", None)], splits=5).write_parquet("out")
    assert len({pq.read_schema(part) for part in Path("out").glob("part-*")}) == 1
    assert mr.read_parquet("out").collect() == [("a", 1), (None, 2.5), ("c", None)]
    mr.from_items([{"a": 1}, {"b": "x", "a": 2}]).write_parquet("dicts")
    assert pq.read_table("dicts").to_pylist() == [{"a": 1, "b": None}, {"a": 2, "b": "x"}]
    mr.from_items([{"a": 1}, {"b": "x", "a": 2}]).write_parquet("named", "b")
    mr.range(1).write_parquet("one", "id")
    assert pq.read_table("one").column_names == ["id"]
    assert mr.read_parquet("named").collect() == [(None,), ("x",)]
    times = [date(2020, 1, 1), datetime(2020, 1, 1, 5)]
    for records in (
        [1, "a"],
        [2**53 + 1, 0.5],
        ["caf\udce9"],
        times,
        ["a", b"b"],
        [(1, 2), (1, 2, 3)],
    ):
        for splits in 1, 2:
            with pytest.raises(InputError, match="Parquet"):
                mr.from_items(records, splits=splits).write_parquet("bad")


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.binary() | st.dates()
leaves |= st.text(st.characters(exclude_categories=())) | st.datetimes(
    timezones=st.none() | st.just(UTC)
).map(lambda time: time.replace(fold=0))
leaves |= st.sampled_from([1j, {1}, np.float32(2), np.eye(2, dtype="u1"), np.ones(0), np.array(3)])
nested = st.recursive(
    leaves, lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(st.text(), x), max_leaves=6
)


@given(st.lists(nested, max_size=8))
def test_a_store_returns_the_same_records(records):
    shutil.rmtree("s", ignore_errors=True)
    with mrmpi.local(2) as mr:
        mr.from_items(records, splits=2).write_store("s")
        assert repr(mr.read_store("s").collect()) == repr(records)


def test_a_store_is_plain_hdf5_and_is_checked(mr, command):
    mr.range(10, splits=2).map_batches(lambda n: (n, n.astype("M8[s]"))).write_store("s")
    assert mr.read_store("s").take(1) == [(0, datetime(1970, 1, 1))]
    with h5py.File("s/shard-00001.h5") as file:
        assert file["0/0"][:].tolist() == [5, 6, 7, 8, 9]
    assert "records  10" in command("store info s").out
    assert command("store check s").status == 0
    command("matmul s s -o c.npy").assert_refused("records store")
    data = bytearray(Path("s/shard-00001.h5").read_bytes())
    data[-1] ^= 1
    put("s/shard-00001.h5", bytes(data))
    command("store check s").assert_refused("shard-00001.h5")
    with pytest.raises(StoreError, match="shard-00001"):
        mr.read_store("s").count()
    with pytest.raises(InputError, match="type object"):
        mr.from_items([object()]).write_store("t")


def test_a_released_store_of_records_still_opens(mr):
    assert (
        mr.read_store(Path(__file__).with_name("stores") / "format-1-records").collect() == STORED
    )
