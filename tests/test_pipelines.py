"""Random pipelines against plain Python, with buffers so small that every wave and spill runs."""

from pathlib import Path

import pipelines
from hypothesis import given
from hypothesis import strategies as st

import mrmpi


@given(st.integers(0, 10**9), st.sampled_from([1, 2, 3, 5]))
def test_in_process(seed, ranks):
    with mrmpi.local(ranks, **pipelines.settings(seed)) as mr:
        pipelines.check(mr, seed)


def test_under_mpi(mpi):
    outcome = mpi(3, Path(pipelines.__file__), 0, 8)
    assert outcome.status == 0, outcome.err
