"""List the pages that link to each address, as a classic mapper and reducer.

mrmpi run -n 4 reverse_links.py pages/ sources
"""

import re
import sys
from collections.abc import Iterator

import mrmpi


def mapper(page: str, html: str) -> Iterator[tuple[str, str]]:
    for target in set(re.findall(r'href="([^"\s]+)"', html)):
        yield target, page


def reducer(target: str, pages: Iterator[str]) -> Iterator[tuple[str, str]]:
    yield target, " ".join(pages)


with mrmpi.Context() as mr:
    mr.read_files(sys.argv[1]).map_reduce(mapper, reducer, sort_values=True).write_text(sys.argv[2])
