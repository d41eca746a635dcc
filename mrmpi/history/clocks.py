"""Convert the times of every host's events to the clock of rank 0's host."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median_low
from typing import Any

# A smaller offset cannot be told from the delay with which the ranks leave a stage.
_MIN_OFFSET_MICROSECONDS = 100_000
# For each kind of event, the fields that hold a time. Field 1 is the rank, or else the host.
_TIME_FIELDS = {
    "stage": (3,),
    "staged": (3,),
    "began": (3,),
    "ended": (3,),
    "checkpoint": (2, 3),
    "memory": (2,),
    "host": (2,),
}


def align_clocks(events: list[list[Any]], hosts: Sequence[str]) -> None:
    """Change `events` in place. `hosts` has the host of each rank."""
    offsets = _estimate_offsets(events, hosts)
    for event in events:
        for field in _TIME_FIELDS.get(event[0], ()):
            host = event[1] if event[0] == "host" else hosts[event[1]]
            event[field] -= offsets.get(host, 0)


def _estimate_offsets(events: list[list[Any]], hosts: Sequence[str]) -> dict[str, int]:
    """All ranks end a stage in the same wave, so a difference in that time is the clocks' own."""
    stop_times = {(event[1], event[2]): event[3] for event in events if event[0] == "staged"}
    differences = defaultdict[str, list[int]](list)
    for (rank, stage), stop_time in stop_times.items():
        if hosts[rank] != hosts[0] and (0, stage) in stop_times:
            differences[hosts[rank]].append(stop_time - stop_times[0, stage])
    offsets = {host: median_low(values) for host, values in differences.items()}
    return {host: n for host, n in offsets.items() if abs(n) >= _MIN_OFFSET_MICROSECONDS}
