"""The commands, as users type them, in this process."""

import io
import json
import os
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

from mrmpi.cli import progress


@pytest.fixture
def files():
    np.save("a", np.arange(6.0).reshape(2, 3))
    np.save("b", np.arange(12.0).reshape(3, 4))
    np.save("huge", np.array([[2**63 + 1]], np.uint64))
    np.save("old", np.ones((1, 1)))
    with h5py.File("two.h5", "w") as file:
        file["x"] = file["y"] = np.ones((2, 2))
    for name in "b.npy", "two.h5":
        Path(f"cut-{name}").write_bytes(Path(name).read_bytes()[:-9])
    Path("text.npy").write_text("1 2\n3 4\n")
    os.symlink("a.npy", "link.npy")
    os.mkdir("folder")
    Path("folder/notes").write_text("precious")


def snapshot():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize(
    ("line", "phrases"),
    [
        ("matmul b.npy a.npy -o c.npy", ["3x4", "2x3"]),
        ("matmul a.npy gone.npy -o c.npy", ["gone.npy", "No such file"]),
        ("matmul a.npy cut-b.npy -o c.npy", ["cut-b.npy", "truncated"]),
        ("matmul cut-two.h5:/x a.npy -o c.npy", ["cut-two.h5", "truncated"]),
        ("matmul text.npy a.npy -o c.npy", ["text.npy"]),
        ("matmul two.h5 a.npy -o c.npy", ["several datasets", "/x, /y"]),
        ("matmul two.h5:/z a.npy -o c.npy", ["no such dataset"]),
        ("matmul folder a.npy -o c.npy", ["not a store"]),
        ("matmul huge.npy huge.npy -o c", ["overflow", "mod:Q", "--dtype float64"]),
        ("matmul a.npy b.npy -o old.npy", ["--overwrite"]),
        ("matmul a.npy b.npy -o a.npy --overwrite", ["also an input"]),
        ("matmul a.npy b.npy -o link.npy --overwrite", ["also an input"]),
        ("matmul two.h5:/x a.npy -o two.h5:/c --overwrite", ["also an input"]),
        ("matmul a.npy b.npy -o two.h5:/x --overwrite", ["would delete /y"]),
        ("matmul a.npy b.npy -o two.h5 --overwrite", ["would delete /x"]),
        ("matmul a.npy b.npy -o folder --overwrite", ["will not be replaced"]),
        ("matmul a.npy b.npy -o nowhere/c.npy", ["no folder"]),
        ("matmul a.npy b.npy -o c.xlsx", ["format"]),
        ("matmul a.npy b.npy", ["-o"]),
        ("matmul a.npy -o c.npy", ["two matrices"]),
        ("matmul a.npy b.npy -o c.npy --random 4", ["--random"]),
        ("matmul a.npy b.npy -o c.npy --dtype text", ["not a type"]),
        ("matmul a.npy b.npy -o c.npy --memory lots", ["not a size"]),
        ("matmul a.npy b.npy -o c.npy --memory 1MiB", ["minimum"]),
        ("matmul a.npy b.npy -o c.npy --scratch nowhere", ["nowhere"]),
        ("matmul --random 100000000", ["disk"]),
        ("matmul --random 9000 --block 9000 --memory 256MiB", ["--memory"]),
        ("generate --shape 2 2 --dtype uint8 --range 0 256 -o c.npy", ["range"]),
        ("generate --shape 2 -2 -o c.npy", ["whole number"]),
        ("convert a.npy -o a.npy --overwrite", ["also an input"]),
        ("store check a.npy", ["folder"]),
        ("store check gone", ["gone"]),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(line, phrases, command):
    before, outcome = snapshot(), command(line)
    outcome.assert_refused(*phrases)
    assert outcome.err.count("\n") == 1
    assert snapshot() == before


def test_the_demo_reports_and_leaves_nothing(command):
    outcome = command("matmul --scratch .")
    assert outcome.status == 0
    assert {"ranks", "rounds", "shuffled", "time", "verified"} <= set(outcome.out.split())
    assert not os.listdir()


@pytest.mark.parametrize("semiring", ["plus-times", "min-plus", "or-and", "mod:97"])
def test_json_is_one_object(semiring, command):
    report = json.loads(command(f"matmul --random 70 --semiring {semiring} --json").out)
    assert report["ranks"] == 1
    assert report["verified"] is True
    assert report["resumed_rounds"] == report["shuffled_bytes"] == 0
    assert min(report["seconds"], report["rounds"], report["peak_memory_bytes"]) > 0


def test_a_plan_for_a_cluster_runs_nothing(command):
    line = "matmul --random 32768 -n 60 --memory 1GiB --block 512 --plan"
    plan = json.loads(command(f"{line} --json").out)
    assert plan["block"] == 512
    assert plan["reducers"] == plan["grid"][0] * plan["grid"][1] * plan["K"] <= 60
    assert plan["multiply_rounds"] == plan["passes"] * -(-64 // plan["K"])
    assert plan["disk_bytes"] == 8 << 30
    assert plan["peak_memory_bytes"] <= 1 << 30
    assert {"rounds", "memory", "traffic", "disk"} <= set(command(line).out.split())
    assert not os.listdir()


@pytest.mark.usefixtures("files")
def test_overwrite_and_quiet(command):
    assert command("matmul a.npy b.npy -o old.npy --overwrite --quiet") == (0, "", "")
    np.testing.assert_array_equal(np.load("old.npy"), np.load("a.npy") @ np.load("b.npy"))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "complex64"])
def test_generated_matrices_can_be_multiplied(dtype, command):
    command(f"generate --shape 300 300 --dtype {dtype} -o a.npy")
    assert np.load("a.npy").dtype == dtype
    assert command("matmul a.npy a.npy -o c.npy --verify").status == 0
    assert np.isfinite(np.load("c.npy")).all()


def test_a_range_includes_both_ends_and_the_seed_matters(command):
    for seed in 1, 2:
        command(f"generate --shape 40 40 --dtype int16 --range -2 3 --seed {seed} -o {seed}.npy")
    assert set(np.load("1.npy").flat) == set(range(-2, 4))
    assert (np.load("1.npy") != np.load("2.npy")).any()


@pytest.mark.parametrize(
    ("option", "absent"), [("", 0), ("--fill inf", np.inf), ("--fill -inf", -np.inf)]
)
def test_convert_fills_absent_entries(option, absent, command):
    Path("g.mtx").write_text("%%MatrixMarket matrix coordinate integer general\n1 2 1\n1 2 5\n")
    assert ("--fill inf" in command(f"convert g.mtx -o g.npy {option}").err) == (not option)
    assert np.load("g.npy").tolist() == [[absent, 5]]


@pytest.mark.parametrize("terminal", [False, True])
def test_progress(terminal, monkeypatch):
    clock, screen = [0.0], io.StringIO()
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(progress.Progress, "_on_terminal", terminal)
    with progress.Progress("working", True) as report:
        for done in range(101):
            clock[0] = done
            report(done, 100)
    text = screen.getvalue()
    assert "10%, 1:30 left" in text
    if terminal:
        assert "[############------------]" in text
        assert "\n" not in text
    else:
        assert 5 <= text.count("\n") <= 10
        assert "\r" not in text


def test_convert_keeps_the_shortest_parallel_edge_and_rounds_no_integer(command):
    banner = "%%MatrixMarket matrix coordinate integer general\n1 2 2\n"
    Path("g.mtx").write_text(f"{banner}1 2 4\n1 2 3\n")
    assert command("convert g.mtx -o g.npy --fill inf").status == 0
    assert np.load("g.npy").tolist() == [[np.inf, 3]]
    Path("g.mtx").write_text(f"{banner}1 1 4\n1 2 {2**53 + 1}\n")
    command("convert g.mtx -o h.npy --fill inf").assert_refused("would round")
