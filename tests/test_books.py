"""Two public books. They are not in this repository; MRMPI_BOOKS names their folder."""

import os
import re
from pathlib import Path

import pytest
from conftest import written

import mrmpi

FOLDER = Path(os.environ.get("MRMPI_BOOKS", Path(__file__).parents[2] / "shared/data/text"))
FOLDER = FOLDER.absolute()
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the public books are not here")


def words(line):
    return [(word.lower(), 1) for word in re.findall("[A-Za-z]+", line)]


@pytest.mark.parametrize(
    ("book", "lines", "total", "distinct", "top"),
    [
        ("alice.txt", 3344, 27341, 2572, [("the", 1644), ("and", 872), ("to", 729)]),
        ("yellow_wallpaper.txt", 847, 6235, 1221, [("i", 316), ("and", 288), ("the", 241)]),
    ],
)
def test_the_api(book, lines, total, distinct, top):
    with mrmpi.local(3) as mr:
        text = mr.read_text(FOLDER / book, split_bytes=10_000)
        counts = text.flat_map(words).reduce_by_key("sum").sort(lambda r: -r[1]).collect()
        assert text.count() == lines
    assert (sum(count for _, count in counts), len(counts), counts[:3]) == (total, distinct, top)


@pytest.mark.parametrize(
    ("book", "total", "distinct", "name", "hits"),
    [("alice.txt", 26449, 5298, "Alice", 393), ("yellow_wallpaper.txt", 6067, 1752, "John", 45)],
)
def test_the_commands(command, book, total, distinct, name, hits):
    command(f"wordcount {FOLDER / book} -o counts")
    counts = [int(line.split()[1]) for line in written("counts").splitlines()]
    assert (sum(counts), len(counts)) == (total, distinct)
    command(f"grep {name} {FOLDER / book} -o hits")
    assert written("hits").count(b"\n") == hits


def test_the_words_that_both_books_use():
    with mrmpi.local(2) as mr:
        pairs = mr.read_files(FOLDER).flat_map(lambda file: set(words(file[1])))
        books = [count for _, count in pairs.reduce_by_key("sum").collect()]
    assert (len(books), books.count(2)) == (3149, 644)
