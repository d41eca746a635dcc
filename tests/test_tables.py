"""Tables and lists of edges, as people really save them."""

import gzip
from itertools import product
from pathlib import Path

import numpy as np
import pytest

import mrmpi
from mrmpi.errors import InputError
from mrmpi.io import lines, plain
from mrmpi.io.formats import open_matrix
from mrmpi.io.matrix import Banded
from mrmpi.io.opening import one_by_one

X = np.array([[1.5, -2, 7], [4, 0.25, 1e-3], [-8, 5, 12.75], [3, 3, 0.5]])
EDGES = [("10", "2", 1.5), ("2", "7", -2), ("7", "10", 0), ("2", "10", 4.25)]


@pytest.fixture(autouse=True, params=[0, 1 << 16], ids=["plain", "numpy"])
def tiny_spans(monkeypatch, request):
    monkeypatch.setattr(lines, "_LEAST_SPAN_BYTES", 16)
    monkeypatch.setattr(plain, "_LEAST_CHARACTERS", request.param)


def read(name, text=None, **hints):
    if text is not None:
        Path(name).write_bytes(text.encode() if isinstance(text, str) else text)
    source = open_matrix(name, **hints)
    if isinstance(source, Banded):
        return np.concatenate([band.entries for part in source.parts() for band in part()])
    names = source.vertices or range(max(source.shape))
    found = (zip(*entries, strict=True) for part in source.parts(one_by_one) for entries in part())
    return [(str(names[i]), str(names[j]), value) for some in found for i, j, value in some]


def saved(rows, separator, comma, title, ending, blank):
    rows = [
        [f"{c:g}".replace(".", ",") if comma and not isinstance(c, str) else str(c) for c in row]
        for row in rows
    ]
    quoted = [
        [f'"{c}"' if (separator.strip() in c and separator.strip()) or " " in c else c for c in row]
        for row in rows
    ]
    texts = [*title, *map(separator.join, quoted)]
    if blank:
        texts.insert(-1, "")
        texts += ["", separator * 2]
    return "\ufeff" * blank + ending.join(texts)


WAYS = list(
    product(
        [",", ";", "\t", " ", "|"],
        [False, True],
        [[], ["Results of 3 May"], ["# a note", ""]],
        ["\n", "\r\n", "\r"],
        [False, True],
    )
)


@pytest.mark.parametrize("header", [None, "id", ""])
@pytest.mark.parametrize("labels", [False, True])
def test_a_table_gives_the_clean_files_result(header, labels):
    rows = [[f"row {n}x"] * labels + list(row) for n, row in enumerate(X)]
    rows = [[header] * labels + ["a", "b c", "d"]] * (header is not None) + rows
    for way in WAYS:
        np.testing.assert_array_equal(
            read("a.csv", text := saved(rows, *way)), X, text, strict=True
        )


@pytest.mark.parametrize("header", [[], [("source", "target", "weight")]])
@pytest.mark.parametrize("prefix", ["", "van "])
def test_edges_give_the_clean_files_result(header, prefix):
    edges = [(prefix + u, prefix + v, weight) for u, v, weight in EDGES]
    for way in WAYS:
        assert read("a.edges", text := saved(header + edges, *way)) == edges, text


@pytest.mark.parametrize(
    ("text", "want"),
    [
        ("1,2,3\n4,5,6", [[1, 2, 3], [4, 5, 6]]),
        ("0,1\n1,0\n", [[0, 1], [1, 0]]),
        ("1, 2\n3, 4\n", [[1, 2], [3, 4]]),
        ("1,2,\n3,4,\n", [[1, 2], [3, 4]]),
        (",0,1\n0,5,6\n1,7,8\n", [[5, 6], [7, 8]]),  # pandas
        ('"V1" "V2"\n"1" 5 6\n"2" 7 8\n', [[5, 6], [7, 8]]),  # R
        ("5 6\n7 8\n# end\n", [[5, 6], [7, 8]]),
        ("Title,,\nx,y,z\n1,5,2\n", [[1, 5, 2]]),
        ("x\n9007199254740993\n", [[2**53 + 1]]),
        ("  1   inf\n  2  -1E3\n", [[1.0, np.inf], [2, -1000]]),
        ("5\t6\r\n7\t8\r\n".encode("utf-16"), [[5, 6], [7, 8]]),
        ("Größe;x\n5;6\n".encode("latin-1"), [[5, 6]]),
    ],
)
def test_other_ordinary_tables(text, want):
    np.testing.assert_array_equal(read("a.csv", text), np.array(want), strict=True)


@pytest.mark.parametrize(
    ("text", "phrase", "hints", "want"),
    [
        ("0,1,2\n5,6,8\n", "--skip-rows 1", {"skip_rows": 1}, [[5, 6, 8]]),
        ("who,2020,2021\na,5,6\n", "--skip-rows 1", {"skip_rows": 1}, [[5, 6]]),
        ("n,x\n1,5\n2,6\n3,9\n", "--row-labels", {"row_labels": True}, [[5], [6], [9]]),
        ("1,250;2\n3;4\n", "--decimal", {"decimal": ","}, [[1.25, 2], [3, 4]]),
        ("1,05\n2,5\n", "--decimal", {"decimal": ","}, [[1.05], [2.5]]),
        ("Day 1,5\nDay 2,7\n", "--separator", {"separator": ","}, [[5], [7]]),
        (
            "Distances, km\n0,2,3\n4,0,6\n",
            "--no-row-labels",
            {"row_labels": False},
            [[0, 2, 3], [4, 0, 6]],
        ),
        (
            "A =\n\n 1 2 4\n 2 5 6\n",
            "--no-row-labels",
            {"row_labels": False},
            [[1, 2, 4], [2, 5, 6]],
        ),
        ("t,x\n,m\n0.5,2\n", "--no-row-labels", {"row_labels": False}, [[0.5, 2]]),
        ("0,1.5\n1,3.5\n2,5.5\n", "--row-labels", {"row_labels": True}, [[1.5], [3.5], [5.5]]),
        ("2019,2021\n1,2\n", "--skip-rows 1", {"skip_rows": 1}, [[1, 2]]),
        ("0,1\n5,6\n7,8\n", "--skip-rows 1", {"skip_rows": 1}, [[5, 6], [7, 8]]),
        ("% growth,5\ncost,7\n", "--skip-rows 0", {"skip_rows": 0}, [[5], [7]]),
        ("a,5\nb,7\nTotal,12\n", "'Total'", {"row_labels": True}, [[5], [7], [12]]),
        ("a,b,Sum\n5,7,12\n", "--no-row-labels", {"row_labels": False}, [[5, 7, 12]]),
        ("value\n1,5\n2,25\n", "--decimal", {"decimal": ","}, [[1.5], [2.25]]),
        ("Table 1\n5 6\n7 8\n9 9\n", "--skip-rows", {"skip_rows": 1}, [[5, 6], [7, 8], [9, 9]]),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(text, phrase, hints, want):
    with pytest.raises(InputError, match=phrase):
        read("a.csv", text)
    assert read("a.csv", **hints).tolist() == want


@pytest.mark.parametrize(
    ("name", "text", "phrase"),
    [
        ("a.csv", "1,2,5\n" * 99 + "\n4,5\n", "line 101: it has 2 cells"),
        ("a.csv", "1,2,5\n4,,6\n", "line 2: cell 2 is empty"),
        ("a.csv", ",2,5\n4,5,6\n", "line 1: cell 1 is empty"),
        ("a.csv", "NA,NA\n4,5\n", "line 1: cell 1 holds 'NA'"),
        ("a.csv", "1,2x,3\n4,5,6\n", "line 1: cell 2"),
        ("a.csv", "1,5;2\n" * 99 + "1.000;3", "line 100: cell 1"),
        ("a.csv", "1,99999999999999999999\n", "beyond int64"),
        ("a.csv", "a,b\nc,d\n", "--format edges"),
        ("a.csv", "a;b\n1.234,5;2\n2.345,6;4\n", "line 2: cell 1"),
        ("a.csv", "$1.50,2\n$2,4\n", "line 1: cell 1"),
        ("a.csv", "1/2,1/2,0\n0,1,0\n", "line 1: cell 1"),
        ("a.csv", "0,∞,∞\n1,0,2\n", "line 1: cell 2"),
        ("a.csv", "1 000\t2 000\n3 000\t4 000\n", "line 1: cell 1"),
        ("a.csv", "id;a\nx;1,5\ny;1\xa0900,5\n", "line 3: cell 2"),
        ("a.edges", '"a\nb",c,5\nc,d,6\n', "line 2: a name cannot hold"),
        ("a.csv", "a,b,c\n1,2,\n3,4,\n", "line 2: cell 3 is empty"),
        ("a.edges", "A B 5km\nB C 4\n", "line 1"),
        ("a.edges", "# c\nperson friend\na b\nb c\n", "--skip-rows 2"),
        ("a.edges", "Roads in 2024\na b 5\nb c 6\n", "--skip-rows 1"),
        ("a.edges", "1 2 3\n2 3 0x1F\n", "line 2"),
        ("a.edges", "a.b c 3\nc d 99999999999999999999\n", "line 2"),
        ("a.ijv", "0 0 1.5\n1 2 nan(7)\n", "line 2"),
        ("a.edges", "0,1,2\na,b,5\nb,c,6\n", "--skip-rows 1"),
        ("a.edges", "1 2\n2 3\n3 4\nEnd file\n", "'End'"),
        ("a.edges", "weight,from,to\n5,1,2\n", "in that order"),
        ("a.csv", "\n", "no rows"),
        ("a.txt", "1 2", "--format table"),
        ("a.edges", "1 2 3\n" * 99 + "4 5\n", "line 100: it has 2 cells"),
        ("a.edges", "1,2,3\n2,,4\n", "line 2: a cell is empty"),
        ("a.edges", "1 2 3x\n2 3 4\n", "line 1"),
        ("a.edges", "person,friend\nann,bo\nbo,cy\n", "--skip-rows 1"),
        ("a.ijv", "0 0 1\n-1 2 3\n", "line 2: '-1' is not an index"),
    ],
)
def test_a_fault_is_named_by_its_line(name, text, phrase):
    with pytest.raises(InputError, match=phrase):
        read(name, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.edges", "0 1 {}\n1 2 {}\n"),
        ("a.edges", "0 1 {'weight': 1}\n1 2 {'weight': 1} # note\n"),
        ("a.edges", ",source,target\n0,0,1\n1,1,2\n"),
        ("a.edges", '"from" "to"\n"1" 0 1\n"2" 1 2\n'),
        ("a.edges", "# Nodes: 3\n#FromNodeId\tToNodeId\n0\t1\n1\t2\n"),
        ("a.adj", "0: 1\n1: 2 # note\n2:\n"),
        ("a.adj", "0,1\n1,2\n2\n3\n4\n5\n"),
    ],
)
def test_other_programs_graphs(name, text):
    assert read(name, text) == [("0", "1", 1), ("1", "2", 1)]


def test_a_link_is_unpacked_by_its_own_name():
    Path("blob").write_bytes(gzip.compress(b"1,2\n3,4\n"))
    Path("a.csv.gz").symlink_to("blob")
    assert read("a.csv.gz").tolist() == [[1, 2], [3, 4]]


def test_no_edge_is_taken_for_a_header_or_a_comment():
    assert len(read("a.edges", "I J 5\nA B 2\nB C 3\n")) == 3
    assert len(read("a.edges", "al #py\n#py bo\nbo cy\n")) == 3


def test_names_that_look_like_numbers_stay_apart():
    edges = [("7", "07", 1.0), ("07", "+7", 2.0), ("+7", "7", 3.0)]
    assert read("a.edges", "".join(f"{u} {v} {weight}\n" for u, v, weight in edges)) == edges
    assert open_matrix("a.edges").dtype == "float64"


def test_entries_and_neighbours():
    assert read("a.ijv", "i j value\n0 3 5\n2 0 -1\n") == [("0", "3", 5), ("2", "0", -1)]
    assert open_matrix("a.ijv").shape == (3, 4)
    assert read("a.adj", "b a c\nd\n") == [("b", "a", 1), ("b", "c", 1)]
    assert open_matrix("a.adj").vertices == list("abcd")


def test_ranks_share_a_table(command):
    x = np.random.default_rng(0).random((40, 9))
    np.savetxt("a.tsv", x, delimiter="\t")
    Path("a.tsv.gz").write_bytes(gzip.compress(Path("a.tsv").read_bytes()))
    with mrmpi.local(3) as mr:
        got = mrmpi.matmul.multiply("a.tsv", "a.tsv.gz", transpose_a=True, context=mr)
    np.testing.assert_allclose(got, x.T @ x)


@pytest.mark.parametrize("weight", ["2.5E-1", "1e30", "0.12345678901234567", "-0.0", "7"])
def test_weights_in_any_notation(weight):
    edges = read("a.edges", f"0 1 {weight}\n1 0 3\n0 0 4\n")
    assert edges == [("0", "1", float(weight)), ("1", "0", 3), ("0", "0", 4)]
