"""`write_text` refuses any record that would not be read back as it was written."""

from pathlib import Path

import numpy as np
import pytest
from conftest import written
from hypothesis import given
from hypothesis import strategies as st

import mrmpi
from mrmpi.errors import InputError


class MultilineValue:
    def __str__(self):
        return "a\nb"


@pytest.fixture
def mr():
    with mrmpi.local(2, history=False) as context:
        yield context


@pytest.mark.parametrize("other_records", [[], [None]], ids=["typed column", "object column"])
@pytest.mark.parametrize(
    ("record", "message"),
    [
        ("a\nb", "line break"),
        ("a\n", "line break"),
        (b"a\nb", "line break"),
        (("a\nb",), "line break"),
        ((1, ("a", b"b\r\n")), "line break"),
        (MultilineValue(), "line break"),
        ({"matrix": np.eye(2)}, "line break"),
        (("a\tb", 1), "holds a tab"),
        ((1, b"a\tb"), "holds a tab"),
        (("a\tb",), "holds a tab"),
        ((1, (2, "a\tb")), "holds a tab"),
        ((1, Path("a\tb")), "holds a tab"),
        ("a\r", "carriage return"),
        ((b"a", "b\r"), "carriage return"),
        ("\udcc3\udca9", "surrogate escapes"),
    ],
)
def test_an_ambiguous_record_is_refused(mr, record, message, other_records):
    with pytest.raises(InputError, match=message):
        mr.from_items([*other_records, record], splits=1).write_text("out")
    assert not Path("out").exists()


@pytest.mark.parametrize("other_records", [[], [None]], ids=["typed column", "object column"])
@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ("", b""),
        ("a\tb", b"a\tb"),
        ("a\rb", b"a\rb"),
        (b"a\tb\r", b"a\tb\r"),
        (("a\r", ""), b"a\r\t"),
        (("a", b"b\r"), b"a\tb\r"),
        ((1, (2, "c")), b"1\t2\tc"),
        ((1, ["a\tb\n"]), b"1\t['a\\tb\\n']"),
    ],
)
def test_an_unambiguous_record_is_written_unchanged(mr, record, expected, other_records):
    mr.from_items([record, *other_records], splits=1).write_text("out")
    assert written("out") == expected + b"\n" + b"None\n" * len(other_records)


def test_a_leading_byte_order_mark_is_read_back(mr):
    for record in "\ufeffa", b"\xef\xbb\xbfa":
        mr.from_items([record] * 4, splits=2).write_text("out", overwrite=True)
        assert mr.read_text("out", raw=isinstance(record, bytes)).collect() == [record] * 4


FIELDS = st.text("a\t\r\n é", max_size=3)


@given(records=st.lists(FIELDS, max_size=3) | st.lists(st.tuples(FIELDS, FIELDS), max_size=2))
def test_records_are_refused_exactly_if_they_would_change(mr, records):
    def parse_line(line):
        return line if isinstance(records[0], str) else tuple(line.split("\t"))

    text = "".join((r if isinstance(r, str) else "\t".join(r)) + "\n" for r in records)
    lines = text.replace("\r\n", "\n").split("\n")[:-1]
    if list(map(parse_line, lines)) == records:
        mr.from_items(records).write_text("out", overwrite=True)
        assert list(map(parse_line, mr.read_text("out").collect())) == records
    else:
        with pytest.raises(InputError):
            mr.from_items(records).write_text("out", overwrite=True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("sort", b"a\tb\r\nb\r\r\r\n"),
        ("grep b", b"b\r\r\r\na\tb\r\n"),
        ("index --partitions 1", b"a\tin/1\tin/2\nb\tin/1\tin/2\n"),
        ("streaming --mapper cat --reducer NONE", b"b\r\na\tb\n"),
    ],
)
def test_commands_keep_tabs_and_carriage_returns(command, arguments, expected):
    Path("in").mkdir()
    is_index = arguments.startswith("index")
    for name in ["1", "2"] if is_index else ["1"]:
        Path("in", name).write_bytes(b"b\r\r\r\na\tb\r\n")
    outcome = command(f"{arguments} in -o out")
    assert outcome.status == 0, outcome.err
    assert written("out") == expected


def test_every_rank_raises_for_a_record_of_one_rank(mpi):
    script = """if True:
        import mrmpi, os
        from mrmpi.errors import InputError
        with mrmpi.Context() as mr:
            for record, message in ("a\\nb", "break"), (("a\\tb", 1), "tab"), ("a\\r", "return"):
                try:
                    mr.from_items(["fine", record], splits=2).write_text("out")
                except InputError as error:
                    assert message in str(error)
                else:
                    raise AssertionError(record)
        assert not os.path.exists("out")
    """
    outcome = mpi(2, "-c", script)
    assert outcome.status == 0, outcome.err
