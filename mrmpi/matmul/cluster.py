"""The rates of a cluster, which one need not have in order to plan for it."""

import re
from contextlib import suppress
from math import inf
from typing import NamedTuple

from mrmpi.errors import InputError
from mrmpi.sizes import parse_bytes


class Cluster(NamedTuple):
    nodes: int = 1
    gflops: float = 100  # of one rank, on float64
    network: float = 1.25e9  # bytes a second into a node, and as many out
    disk: float = inf  # bytes a second of the matrices' file system, for all nodes together

    @classmethod
    def parse(cls, text: str) -> Cluster:
        """
        >>> Cluster.parse("nodes=15, network=1Gbit/s,disk=110MB")
        Cluster(nodes=15, gflops=100, network=125000000.0, disk=110000000)
        """
        given: dict[str, float] = {}
        for item in text.split(","):
            name, _, value = (part.strip().lower() for part in item.partition("="))
            if name not in cls._fields:
                raise InputError(f"a cluster has no '{name}'; give {', '.join(cls._fields)}")
            with suppress(ValueError, InputError):
                given[name] = {"nodes": int, "gflops": float}.get(name, _rate)(value)
            if not 0 < given.get(name, 0) < inf:
                example = {"nodes": "15", "gflops": "12.5"}.get(name, "10Gbit or 110MB")
                raise InputError(f"{name} cannot be '{value}'; write it like {example}")
        return cls(**given)  # type: ignore[arg-type]


def _rate(text: str) -> float:
    """It needs a unit, since bits and bytes are both usual."""
    match = re.fullmatch(r"([\d.]+ *[kmgt]i?b)(it)?(/s)?", text)
    if not match:
        raise ValueError
    return parse_bytes(match[1]) / 8 if match[2] else parse_bytes(match[1])
