"""Run by test_mpi.py on every rank: seeded products against the oracle, in kilobyte waves."""

import numpy as np
import oracle

import mrmpi

random = np.random.default_rng(0)
with mrmpi.Context(buffer_bytes=48 << 10) as mr:
    for semiring in [*oracle.DEFINITIONS, "mod:2147483647", "mod:4294967296"]:
        for dtype in "bool", "int32", "float64":
            m, k, n = random.integers(0, 24, 3)
            a, b = (oracle.small_entries(random, s, dtype, semiring) for s in ((m, k), (k, n)))
            block = int(random.integers(2, 8))
            got = mrmpi.matmul.multiply(a, b, None, semiring, block=block, context=mr)
            oracle.assert_same(got, oracle.product(a, b, semiring))
    assert mrmpi.matmul.multiply([[2]], [[3]], context=mr).tolist() == [[6]]
    if mr.rank == 0:
        print(f"all right on {mr.size}")
