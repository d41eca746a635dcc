"""`verify` must fail a result with an injected fault, and pass every correct one."""

import json
import os
from math import inf, nan
from pathlib import Path

import numpy as np
import pytest
from faulty_products import FAULTS, SEMIRINGS, create_operands, inject_fault
from hypothesis import given
from hypothesis import strategies as st
from test_strassen import steps  # noqa: F401 (a fixture)

import mrmpi
from mrmpi.errors import VerificationError
from mrmpi.kernels.arithmetic import Arithmetic
from mrmpi.matmul import Variant, multiply
from mrmpi.matmul.verification import driver

PLUS_DISTANCE = mrmpi.Semiring(np.add, lambda x, y: (x - y) * (x - y), 0)  # It does not distribute.


def assert_detects_faults(a, b, faults=FAULTS, **options):
    """The correct result passes, and each fault in it fails."""
    multiply(a, b, "c.npy", verify=True, **options)
    correct = np.load("c.npy")
    os.remove("c.npy")
    for fault in faults:
        with inject_fault(fault, correct), pytest.raises(VerificationError):
            multiply(a, b, "c.npy", verify=True, **options)
        assert not os.listdir()
    return correct


@pytest.mark.parametrize(("name", "dtype"), [(n, t) for n in SEMIRINGS for t in SEMIRINGS[n][1]])
def test_a_wrong_block_is_found_in_every_semiring_and_dtype(name, dtype):
    a, b = create_operands(name, dtype, (150, 40, 170))
    assert_detects_faults(a, b, semiring=SEMIRINGS[name][0], block=40)


def test_a_wrong_block_is_found_under_mpi(mpi):
    outcome = mpi(3, Path(__file__).with_name("faulty_products.py"))
    assert outcome.out == f"found {len(SEMIRINGS) * len(FAULTS)} faults\n", outcome.err


@pytest.mark.parametrize(
    ("dtype", "low", "semiring"),
    [
        ("float32", -1, "plus-times"),
        ("float32", 0, "plus-times"),  # All entries are within 0.3% of one another.
        ("float16", -1, "plus-times"),
        ("complex64", -1, "plus-times"),
        ("float32", 0, PLUS_DISTANCE),
    ],
)
def test_faults_are_found_at_an_inner_dimension_of_a_million(dtype, low, semiring):
    a, b = np.random.default_rng(0).random((2, 6, 10**6), np.float32) * (1 - low) + low
    a, b = a.astype(dtype), b.T.astype(dtype, order="C")
    assert_detects_faults(a, b, ["all-zero", "rows-swapped"], semiring=semiring)


@pytest.mark.parametrize("semiring", ["plus-times", mrmpi.Semiring(np.add, np.minimum, 0)])
@pytest.mark.parametrize("pattern", ["constant", "absorbed", "cancelled"])
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (2, 2)])
def test_rounding_errors_of_one_sign_are_no_fault(semiring, pattern, shape):
    row = np.full(300_000, 5e-8 if pattern == "absorbed" else 0.1, np.float32)
    row[0] = 1
    if pattern == "cancelled":
        row[200_000:] = -0.2
    b = np.ones((len(row), shape[1]), np.float32)
    result = multiply(np.tile(row, (shape[0], 1)), b, semiring=semiring, verify=True)
    assert np.abs(result - row.sum(dtype=float)).max() < 1e-4 * np.abs(row).sum()


@pytest.mark.parametrize("name", ["plus-times", "mod:2", "min-plus", "or-and", "custom-min-max"])
def test_a_block_with_two_entries_is_not_missed(name):
    """Sampling would miss them, and so would their sum modulo 2."""
    semiring = SEMIRINGS[name][0]
    zero = inf if "min" in name else 0
    a = np.where(np.eye(200, dtype=bool), 1, zero)
    b = np.full((200, 200), zero, a.dtype)
    b[110, 150] = b[111, 150] = 1
    faults = ["block-emptied", "block-zeroed", "blocks-swapped"]
    assert_detects_faults(a, b, faults, semiring=semiring, block=100)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_a_block_of_tiny_entries_is_not_hidden_by_the_others(dtype):
    a, b = create_operands("plus-times", dtype, (700, 20, 90))
    a[-7:] *= 1e-25  # One block, where 64 even bands would have 11 rows.
    assert_detects_faults(a, b, ["block-zeroed"], block=7)


@pytest.mark.parametrize("value", [inf, nan, "overflow"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_non_finite_entries_hide_no_fault(dtype, value):
    a, b = create_operands("plus-times", dtype, (150, 20, 150))
    if value == "overflow":
        a[::2, 3], b[3] = np.finfo(dtype).max / 2, 9
    else:
        a[::2, 3] = value
    assert_detects_faults(a, b, block=50)


def test_every_window_is_checked(monkeypatch):
    monkeypatch.setattr(driver, "_MAX_BLOCKS_PER_SIDE", 2)
    a, b = create_operands("min-plus", "float32", (100, 9, 110))
    assert_detects_faults(a, b, semiring="min-plus", block=20)


@pytest.mark.parametrize("m", [4, 64])
def test_a_variant_is_checked(m):
    a, b = create_operands("max-plus", "int32", (70, 9, 66))
    assert_detects_faults(a, b, ["all-zero"], semiring="max-plus", variant=Variant("f-prime", m))


@pytest.mark.parametrize(
    ("semiring", "dtype"),
    [
        ("plus-times", "float64"),
        ("plus-times", "complex128"),
        ("plus-times", "int64"),
        ("mod:4294967296", "int64"),
        ("mod:15", "int64"),
    ],
)
@pytest.mark.parametrize(("row", "column"), [(0, 0), (137, 201), (299, 269)])
def test_in_a_ring_one_wrong_entry_is_located(semiring, dtype, row, column):
    a, b = create_operands("plus-times", dtype, (300, 200, 270))
    correct = multiply(a, b, semiring=semiring)

    def change_entry(result, _):
        result[row, column] += 1

    is_located = pytest.raises(VerificationError, match=f"row {row} and column {column},")
    with inject_fault(change_entry, correct), mrmpi.local(2) as mr, is_located:
        multiply(a, b, "c.npy", semiring, verify=True, context=mr)
    assert not os.listdir()


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("semiring", ["plus-times", "min-plus", "max-min", "max-times", "mod:7"])
def test_one_lost_block_product_is_found(semiring, dtype, monkeypatch):
    accumulate, calls = Arithmetic.accumulate, []

    def skip_first_block(self, tile, a, b, threads):
        calls.append(1)
        accumulate(self, tile[64 * (len(calls) == 1) :], a[64 * (len(calls) == 1) :], b)

    monkeypatch.setattr(Arithmetic, "accumulate", skip_first_block)
    a, b = np.random.default_rng(0).integers(1000, size=(2, 200, 200)).astype(dtype)
    with pytest.raises(VerificationError):
        multiply(a, b, semiring=semiring, block=64, verify=True)


def create_ill_scaled_operands(dtype, spread, seed):
    """Rows, columns, inner indices or single entries that range over `spread` of the exponents."""
    random, limits = np.random.default_rng(seed), np.finfo(dtype)
    operands = create_operands("plus-times", dtype, (70, 80, 67))
    for matrix in operands:
        shape = [extent if random.random() < 0.5 else 1 for extent in matrix.shape]
        exponents = random.uniform(limits.minexp - limits.nmant, limits.maxexp - 6, shape)
        matrix *= (2.0 ** (exponents * spread)).astype(limits.dtype)
        if random.random() < 0.2:
            matrix[random.integers(60), random.integers(60)] = random.choice([inf, -inf, nan])
    if random.random() < 0.3:  # Every term has its opposite.
        operands[0][:, 40:], operands[1][40:] = operands[0][:, :40], -operands[1][:40]
    return operands


@pytest.mark.parametrize("strassen", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@given(spread=st.sampled_from([0, 0.05, 0.5, 1]), seed=st.integers(0, 10**6))
def test_ill_scaled_operands_are_no_fault(dtype, strassen, spread, seed, steps, monkeypatch):  # noqa: F811
    monkeypatch.setattr("mrmpi.matmul.pacing._CUBES", (128,))  # Fewer cubes take less time.
    a, b = create_ill_scaled_operands(dtype, spread, seed)
    assert multiply(a, b, verify=True, strassen=strassen).shape == (70, 67)


@pytest.mark.parametrize("semiring", [PLUS_DISTANCE, SEMIRINGS["custom-log"][0], "max-times"])
@given(spread=st.sampled_from([0, 0.05, 0.5, 1]), seed=st.integers(0, 10**6))
def test_ill_scaled_operands_are_no_fault_in_other_semirings(semiring, spread, seed):
    a, b = create_ill_scaled_operands("float32", spread, seed)
    if semiring == "max-times":
        a, b = np.fmax(a, 0), np.fmax(b, 0)
    assert multiply(a, b, semiring=semiring, block=32, verify=True).shape == (70, 67)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_faults_are_found_after_strassens_steps(dtype, steps):  # noqa: F811
    a, b = create_operands("plus-times", dtype, (96, 96, 96))
    assert_detects_faults(a, b, ["all-zero", "rows-swapped"], strassen=True)
    assert steps
    a[5, 7] = 1e20  # It sets the tolerance of every entry.
    assert_detects_faults(a, b, ["all-zero"], strassen=True)


@pytest.mark.parametrize(
    ("semiring", "expected"),
    [
        ("mod:7", "every entry, by exact checksums"),
        ("plus-times", "checksums of every block and 1"),
        ("min-plus", "the best entry of every block and 1"),
    ],
)
def test_the_summary_says_what_was_checked(semiring, expected, command):
    np.save("a.npy", np.arange(90_000.0).reshape(300, 300))
    outcome = command(f"matmul a.npy a.npy -o c.npy --verify --json --semiring {semiring}")
    assert json.loads(outcome.out)["verification"].startswith(expected)
    assert f"checked {expected}" in outcome.err
