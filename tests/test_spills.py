"""Spills leave the disk once their round is over."""

import gc
import os
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest

import mrmpi
from mrmpi.engine.timer import CheckpointTimer


def spilling_rounds(mr, look):
    """Each round spills about 800 KB, and calls `look` as it reduces."""

    def shift(groups):
        look()
        return np.repeat(groups.keys, groups.sizes) + 1, groups.values

    pairs = mr.range(50_000).map_batches(lambda numbers: (numbers, numbers))
    for _ in range(6):
        pairs = pairs.reduce_batches(shift, partitions=4)
    assert pairs.count() == 50_000
    assert mr.stats.spilled_bytes > 6 * 700_000


def test_the_spills_of_past_rounds_go_without_the_garbage_collector():
    Path("scratch").mkdir()
    counts = []

    def count_spills():
        links = map(os.path.realpath, Path("/proc/self/fd").iterdir())
        counts.append(sum(link.startswith(os.path.abspath("scratch/#")) for link in links))

    gc.disable()
    try:
        with mrmpi.local(1, buffer_bytes=400_000, scratch="scratch") as mr:
            spilling_rounds(mr, count_spills)
    finally:
        gc.enable()
    assert 1 <= max(counts) <= 3


@pytest.mark.parametrize("free_bytes", [0, 1 << 40])
def test_a_checkpoint_gives_up_old_spills_when_the_disk_is_short(free_bytes, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: Namespace(free=free_bytes))
    monkeypatch.setattr("mrmpi.engine.leftovers._LOOK_EVERY_SECONDS", 0)
    seen = []
    monkeypatch.setattr(CheckpointTimer, "is_due", lambda *_: len(seen) > 0 and not any(seen))

    def look():
        seen.append({path.name for path in Path("saved").glob("*/data-*")})

    with mrmpi.local(1, buffer_bytes=400_000, checkpoint="saved", scratch=".") as mr:
        spilling_rounds(mr, look)
    assert seen[-1]
    assert bool(next(filter(None, seen)) & seen[-1]) == bool(free_bytes)
