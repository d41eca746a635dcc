"""PageRank of a graph with a line `source target` for each link. The rounds stay in memory.

mrmpi run -n 4 pagerank.py links.txt ranks
"""

import sys
from collections.abc import Iterator

import mrmpi

DAMPING, ROUNDS = 0.85, 30


def ends(line: str) -> Iterator[tuple[str, list[str]]]:
    """A page with no links of its own must get a record too."""
    if line.strip():
        source, target = line.split()
        yield source, [target]
        yield target, []


def shares(record: tuple[str, tuple[list[str], float]]) -> Iterator[tuple[str | None, float]]:
    """The key None collects the rank of pages without links, which goes to all."""
    page, (targets, rank) = record
    yield page, 0.0
    for target in targets or [None]:
        yield target, rank / max(len(targets), 1)


def next_ranks(links: mrmpi.Dataset, ranks: mrmpi.Dataset, pages: int) -> mrmpi.Dataset:
    received = links.join(ranks).flat_map(shares).reduce_by_key("sum").cache()
    unclaimed = sum(rank for _, rank in received.filter(lambda pair: pair[0] is None).collect())
    base = (1 - DAMPING + DAMPING * unclaimed) / pages
    claimed = received.filter(lambda pair: pair[0] is not None)
    return claimed.map(lambda pair: (pair[0], base + DAMPING * pair[1]))


with mrmpi.Context() as mr:
    links = mr.read_text(sys.argv[1]).flat_map(ends)
    links = links.reduce_groups(
        lambda page, lists: [(page, [t for ts in lists for t in ts])]
    ).cache()
    pages = links.count()
    ranks = links.map(lambda pair: (pair[0], 1 / pages))
    for _ in range(ROUNDS):
        ranks = next_ranks(links, ranks, pages)
    ranks.sort(key=lambda pair: -pair[1]).write_text(sys.argv[2])
