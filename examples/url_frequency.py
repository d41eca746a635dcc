"""Count the requests for each URL in web server logs, and list the most frequent first.

mrmpi run -n 4 url_frequency.py 'logs/*.gz' counts

Lines that hold no request go to a second folder, here counts-unreadable.
"""

import re
import sys
from collections.abc import Iterator

import mrmpi

REQUEST = re.compile(r'"[A-Z]+ (\S+) HTTP/')
logs, output = sys.argv[1:]

with mrmpi.Context() as mr:
    unreadable = mr.side_output("unreadable")

    def requests(record: tuple[tuple[str, int], str]) -> Iterator[tuple[str, int]]:
        source, line = record
        if match := REQUEST.search(line):
            yield match[1], 1
        else:
            unreadable.add((source, line))

    counts = mr.read_text(logs, with_source=True).flat_map(requests).reduce_by_key("sum")
    counts.sort(key=lambda pair: (-pair[1], pair[0])).write_text(output)
    unreadable.records().write_text(f"{output.rstrip('/')}-unreadable")
