"""The compiled loops over strings and keys, against Python's own."""

import platform

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mrmpi.kernels.cells import columns_of, decimals
from mrmpi.kernels.columns import compact, from_list, objects, take, to_list
from mrmpi.kernels.keys import hash_keys
from mrmpi.kernels.numbering import numbering_for
from mrmpi.kernels.ordering import count_below, sort_keys
from mrmpi.kernels.strings import Strings

blobs = st.lists(
    st.sampled_from([b"\0", b"a", b"\xff", b"\n", b" ", b"\t", b"a" * 7, b"b" * 61])
).map(b"".join)
odd_text = st.text(st.sampled_from("a\n\0é\udcc3\udca9\ud800😀"), max_size=4)
scalars = [blobs, odd_text, st.integers(-(2**63), 2**63 - 1), st.floats(allow_nan=False)]
few, wide = st.integers(-1, 1), st.sampled_from([-(2**63), 0, 2**40, 2**63 - 1])
columns = st.one_of(
    st.lists(keys, min_size=1)
    for keys in [*scalars, st.tuples(blobs, st.booleans()), st.tuples(few, wide, few, few)]
)


@given(columns)
def test_a_column_keeps_its_records_and_hashes_as_objects_do(keys):
    assert to_list(from_list(keys)) == keys
    assert hash_keys(from_list(keys)).tolist() == hash_keys(objects(keys)).tolist()


@given(st.lists(blobs, min_size=1), st.integers(0, 3000), st.randoms(use_true_random=True))
def test_sorting_is_stable_with_many_ties_and_long_prefixes(stems, count, rng):
    keys = [rng.choice(stems) + rng.randbytes(rng.choice([0, 0, 1, 9])) for _ in range(count)]
    order, first = sort_keys(Strings.of_bytes(keys))
    assert order.tolist() == sorted(range(count), key=keys.__getitem__)
    assert [keys[row] for row in order[first]] == sorted(set(keys))


@given(columns)
def test_typed_keys_sort_as_objects_do(keys):
    for got, want in zip(sort_keys(from_list(keys)), sort_keys(objects(keys)), strict=True):
        assert got.tolist() == want.tolist()


@given(st.lists(blobs, min_size=1) | st.lists(st.integers(-3, 3), min_size=1))
def test_searching_among_bounds(keys):
    bounds = sorted(set(keys[::2]))
    below, equal = count_below(from_list(bounds), from_list(keys))
    assert below.tolist() == [sum(bound < key for bound in bounds) for key in keys]
    assert equal.tolist() == [key in bounds for key in keys]


@given(columns, st.integers(1, 30))
def test_numbering_follows_first_appearance(keys, step):
    keys, known = keys + keys[::-1], {}
    column = from_list(keys)
    table = numbering_for(column)
    for start in range(0, len(keys), step):
        rows = slice(start, start + step)
        before = len(known)
        numbers, new_rows = table.add(compact(take(column, rows)))
        assert numbers.tolist() == [known.setdefault(key, len(known)) for key in keys[rows]]
        assert numbers[new_rows].tolist() == list(range(before, len(known)))


@given(st.lists(blobs), blobs)
def test_words_and_search(items, needle):
    strings = Strings.of_bytes(items)
    assert [word for batch in strings.words() for word in batch] == b" ".join(items).split()
    assert strings.find(needle[:9]).tolist() == [item.find(needle[:9]) for item in items]
    assert pa.array(strings).to_pylist() == items


def test_words_come_in_batches_that_cut_none():
    line = b" ".join(b"%d" % n for n in range(200_000))
    batches = list(Strings.of_bytes([line]).words())
    assert len(batches) > 1
    assert [word for batch in batches for word in batch] == line.split()


def test_a_long_column_sorts_and_checks_its_rows():
    items = [b"%d" % (n * 7919 % 300_007) for n in range(300_000)]
    strings = Strings.of_bytes(items)
    assert strings[sort_keys(strings)[0][::-1]].tolist() == sorted(items, reverse=True)
    assert list(strings[np.array([-1])]) == items[-1:]
    with pytest.raises(IndexError):
        strings[np.array([300_000])]


def test_numpy_takes_strings():
    strings = from_list(["été", "a"])
    assert np.strings.str_len(strings).tolist() == [3, 1]
    assert list(strings[strings == "a"]) == ["a"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it needs the oldest x86-64 processor")
def test_the_loops_are_right_with_narrow_vectors(python):
    script = """if True:
        from mrmpi.kernels import machine
        narrow = machine.this_processor()._replace(name="x86-64", features="")
        machine.this_processor = lambda: narrow
        from mrmpi.kernels.strings import Strings
        lines = [f"{n * 7919} é\\t{'x' * (n % 90)}" for n in range(999)]
        strings = Strings.of_text(lines)
        assert [word for batch in strings.words() for word in batch] == " ".join(lines).split()
        assert strings.find("19").tolist() == [line.find("19") for line in lines]
        print(strings.hashes()[-1])
    """
    outcome = python("-c", script)
    last = Strings.of_text([f"{998 * 7919} é\t{'x' * 8}"])
    assert outcome.out == f"{last.hashes()[0]}\n", outcome.err


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.sampled_from([0, 9, -10, -(2**63)])))
def test_integers_are_spelled_as_python_does(numbers):
    assert Strings.of_integers(np.array(numbers, np.int64)).tolist() == list(map(str, numbers))


NUMERALS = r" ?-?[0-9]{0,9}\.?[0-9]{0,8}([eE][-+]?[0-9]{0,2})?[e.-]?"


@given(st.lists(st.from_regex(NUMERALS, fullmatch=True), min_size=20, max_size=20))
def test_a_decimal_is_read_as_python_reads_it_or_not_at_all(cells):
    for cell in *cells, "999999999999999", "-0.0", "007", "1e23", "1e1x", "1.e2", "1e-":
        if (found := decimals(Strings.of_text([cell]))) is not None:
            kind = int if cell.strip(" -").isdigit() else float
            assert repr(found.item()) == repr(kind(cell))
    usual = ["0", " -1.25", "0.3", "6.36962E-1", "7e+22", "-123456789.12345"]
    assert decimals(Strings.of_text(usual)).tolist() == list(map(float, usual))


@given(st.text("a,\r\n", max_size=150) | st.from_regex(r"(a*,a*\r?\n+){0,30}", fullmatch=True))
def test_cells_are_those_that_python_splits(text):
    data = np.frombuffer(f"{text}\n{' ' * 64}".encode(), np.uint8)[:-64]
    rows = [tuple(line.split(",")) for line in text.splitlines() if line]
    columns = columns_of(data, ord(","), 2, [0, 1])
    want = rows if all(len(row) == 2 for row in rows) else None
    assert (columns and list(zip(*columns, strict=True))) == want
