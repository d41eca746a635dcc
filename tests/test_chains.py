"""Transposes, chains, powers, and the blocks of zeros that a product leaves out."""

import json
import os
from functools import reduce

import numpy as np
import pytest
import scipy.sparse

import mrmpi
from mrmpi.errors import InputError, IntegerOverflowError
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.matmul import Variant, multiply, panels

RANDOM = np.random.default_rng(0)
A, B = RANDOM.integers(-9, 9, (2, 13, 13))


def min_plus(a, b):
    return (a[:, :, None] + b[None]).min(axis=1)


@pytest.fixture
def terms(monkeypatch):
    counts, accumulate = [], Arithmetic.accumulate

    def counting(self, tile, a, b, threads=1):
        counts.append(tile.size * len(b))
        accumulate(self, tile, a, b, threads)

    monkeypatch.setattr(Arithmetic, "accumulate", counting)
    return counts


@pytest.mark.parametrize("name", ["a.npy", "a.mtx", "a"])
@pytest.mark.parametrize("flags", ["a", "b", "ab"])
def test_transposes(name, flags, command):
    np.save("x", x := A[:, : 13 if flags == "ab" else 6])
    command(f"convert x.npy -o {name} --block 4")
    options = " ".join(f"--transpose-{flag}" for flag in flags)
    assert command(f"matmul {name} {name} -o c.npy --verify {options}").status == 0
    np.testing.assert_array_equal(
        np.load("c.npy"), (x.T if "a" in flags else x) @ (x.T if "b" in flags else x)
    )


@pytest.mark.parametrize(("ranks", "inner"), [(1, 9), (4, 9), (3, 2000)])
def test_a_gram_matrix_takes_about_half_the_terms(ranks, inner, terms):
    x = RANDOM.integers(-9, 9, (35, inner))
    with mrmpi.local(ranks) as mr:
        multiply(x, x, "c", transpose_b=True, block=4 if inner < 99 else 7, context=mr, verify=True)
    np.testing.assert_array_equal(mrmpi.open_matrix("c"), x @ x.T)
    assert sum(terms) <= 0.6 * x.size * len(x)


def test_a_semiring_of_ones_own_is_not_taken_to_commute():
    lopsided = mrmpi.Semiring(add=max, multiply=lambda x, y: x - 2 * y, zero=-999)
    got = multiply(A, A, semiring=lopsided, transpose_b=True, block=4)
    np.testing.assert_array_equal(got, (A[:, None] - 2 * A[None]).max(axis=2))


@pytest.mark.parametrize("semiring", ["plus-times", "min-plus"])
def test_blocks_of_zeros_are_neither_sent_nor_multiplied(semiring, terms, monkeypatch):
    monkeypatch.setattr(panels, "_BAND", 32)
    zero, oracle = {"plus-times": (0, np.matmul), "min-plus": (np.inf, min_plus)}[semiring]
    full = RANDOM.integers(1, 9, (128, 128)).astype(float)
    diagonal, work = np.where(np.kron(np.eye(4), np.ones((32, 32))), full, zero), []
    for x in full, diagonal:
        terms.clear()
        with mrmpi.local(4) as mr:
            multiply(x, x.copy(), "c.npy", semiring, block=32, context=mr, overwrite=True)
        np.testing.assert_array_equal(np.load("c.npy"), oracle(x, x))
        work.append((sum(terms), mr.stats.shuffled_bytes))
    assert work[1][0] == work[0][0] // 16
    assert work[0][1] - work[1][1] > 0.7 * full.nbytes  # The sums of layers are still sent.


def test_zero_times_infinity_is_still_nan(monkeypatch):
    monkeypatch.setattr(panels, "_BAND", 2)
    a, b = np.zeros((2, 6, 6))
    a[0, 0], b[1, 5], b[4, 0] = np.inf, np.nan, 3
    with np.errstate(invalid="ignore"), mrmpi.local(2) as mr:
        np.testing.assert_array_equal(multiply(a, b, block=2, context=mr), a @ b)


def test_a_chain_goes_in_the_cheapest_order(terms, command):
    chain = [RANDOM.integers(-9, 9, shape) for shape in [(40, 2), (2, 40), (40, 30), (30, 1)]]
    for number, x in enumerate(chain):
        np.save(f"{number}", x)
    line = "matmul 0.npy 1.npy 2.npy 3.npy -o c.npy"
    assert (
        json.loads(command(f"{line} --plan --json").out)["products"][0]["of"] == "2.npy times 3.npy"
    )
    assert command(f"{line} --verify").status == 0
    np.testing.assert_array_equal(np.load("c.npy"), reduce(np.matmul, chain))
    assert sum(terms) == 40 * 30 + 2 * 40 + 40 * 2
    assert len(os.listdir()) == 5
    command("matmul 0.npy 1.npy 3.npy -o d.npy").assert_refused("1.npy", "3.npy", "40 columns")


@pytest.mark.parametrize("power", [2, 3, 6, 7])
def test_powers(power):
    with mrmpi.local(2) as mr:
        np.testing.assert_array_equal(
            multiply(A, power=power, context=mr), np.linalg.matrix_power(A, power)
        )


def test_powers_stay_exact_or_stop():
    fibonacci = [[1, 1], [1, 0]]
    assert multiply(fibonacci, power=90)[0, 1] == 2880067194370816120
    with pytest.raises(IntegerOverflowError):
        multiply(fibonacci, power=200)
    step = scipy.sparse.coo_array(([2**51 + 1], ([0], [0])), shape=(2, 2))
    assert multiply(step, power=3, semiring="min-plus").tolist() == [
        [3 * 2**51 + 3, np.inf],
        [np.inf] * 2,
    ]
    with pytest.raises(InputError, match="rounded"):
        multiply(step, power=5, semiring="min-plus")
    for bad in {"power": 0}, {"power": 1}, {"power": 2.5}:
        with pytest.raises(InputError, match="power"):
            multiply(A, **bad)


def test_a_variant_takes_a_chain():
    got = multiply([A, B, A], transpose_a=True, variant=Variant("d", 16, 400))
    np.testing.assert_array_equal(got, A.T @ B @ A)


def test_a_lone_process_starts_its_own_ranks():
    offset = 2
    semiring = mrmpi.Semiring(add=max, multiply=lambda x, y: x + y + offset, zero=-999)
    got = multiply(A, scipy.sparse.csr_array(B + 10), semiring=semiring, ranks=2)
    np.testing.assert_array_equal(got, 12 - min_plus(-A, -B))
    with pytest.raises(InputError, match="13 columns against 2 rows"):
        multiply(A, B[:2], ranks=2)
    assert not os.listdir()


def test_groups_of_ranks_multiply_side_by_side(mpi):
    code = """if True:
        import mrmpi, numpy as np
        from mpi4py import MPI
        from mrmpi.matmul import multiply
        group = MPI.COMM_WORLD.rank % 2
        a = np.random.default_rng(group).integers(9, size=(30, 30))
        with mrmpi.Context(MPI.COMM_WORLD.Split(group)) as mr:
            is_right = (multiply(a, a, context=mr, block=8) == a @ a).all()
        assert MPI.COMM_WORLD.allreduce(int(is_right) * mr.size) == 5
    """
    outcome = mpi(3, "-c", code, own_mpi4py=True)
    assert outcome.status == 0, outcome.err
